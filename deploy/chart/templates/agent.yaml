{{- include "holystone.upgradeValues" . }}
{{- if .Values.agent.enabled }}
{{- $folders := include "holystone.folders" . | fromJson }}
{{- $kubeletPods := printf "%s/pods" .Values.kubeletDir | clean }}
{{- $tolerations := .Values.tolerations | default list }}
{{- if .Values.removeNodeNotReadyTaint }}
{{- $tolerations = append $tolerations (dict "key" .Values.provisionerNotReadyNodeTaintKey "operator" "Exists") }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
{{ include "holystone.metadata" (list . "agent") }}
spec:
  selector:
    matchLabels: {{- include "holystone.selector" . | nindent 6 }}
      app.kubernetes.io/component: agent
  {{- with .Values.updateStrategy }}
  updateStrategy: {{- toYaml (ternary (pick . "type") . (eq (.type | default "") "OnDelete")) | nindent 4 }}
  {{- end }}
  template:
    metadata:
      labels: {{- merge (dict "app.kubernetes.io/component" "agent") (include "holystone.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "holystone.agentAccount" . | quote }}
      nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") (.Values.nodeSelector | default dict) | toYaml | nindent 8 }}
      {{- with include "holystone.present" (set (pick .Values "hostPID" "affinity" "priorityClassName" "imagePullSecrets" "initContainers") "tolerations" $tolerations) }}
      {{- trim . | nindent 6 }}
      {{- end }}
      containers:
        - name: agent
          image: {{ include "holystone.image" . | quote }}
          command: [holystone, agent]
          args:
            - {{ printf "--kubelet-dir=%s" (clean .Values.kubeletDir) | quote }}
            - --node-proc=/node/proc
            - {{ printf "--installation=%s:%s/%s" .Release.Namespace (include "holystone.agentAccount" .) (include "holystone.fullname" .) | quote }}
            - --log-format={{ .Values.logFormat }}
            {{- if has "move" .Values.controller.controllers }}
            - --move-address=$(MY_POD_IP)
            {{- end }}
            {{- range include "holystone.localPaths" . | fromJsonArray }}
            - {{ printf "--local-path-dir=%s" . | quote }}
            {{- end }}
            {{- range .Values.agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: MY_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: MY_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: MY_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- if has "move" .Values.controller.controllers }}
            - name: MY_POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- end }}
            - name: JOB_CONTAINER_IMAGE
              value: {{ include "holystone.image" . | quote }}
            {{- with .Values.kubeConfigEnv }}
            - name: KUBECONFIG
              value: {{ quote . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
          securityContext: {{- mergeOverwrite (dict "privileged" (not (not .Values.privileged))) (.Values.securityContext | default dict) | toYaml | nindent 12 }}
          livenessProbe: {{- .Values.livenessProbe | default (include "holystone.livenessProbe" . | fromYaml) | toYaml | nindent 12 }}
          readinessProbe: {{- .Values.readinessProbe | default (include "holystone.readinessProbe" . | fromYaml) | toYaml | nindent 12 }}
          {{- with include "holystone.present" (pick .Values "imagePullPolicy" "resources" "startupProbe") }}
          {{- trim . | nindent 10 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: provisioner-config
              mountPath: /etc/provisioner/config
              readOnly: true
            {{- if .Values.pools }}
            # The agent mounts pools' volumes for the kubelet.
            {{- range list "pods" "plugins" }}
            - name: kubelet-{{ . }}
              mountPath: {{ printf "%s/%s" $.Values.kubeletDir . | clean | quote }}
              mountPropagation: Bidirectional
            {{- end }}
            - name: kubelet-plugins-registry
              mountPath: {{ printf "%s/plugins_registry" .Values.kubeletDir | clean | quote }}
            # cryptsetup needs it, also where the image has no /run or is read-only.
            - name: cryptsetup-locks
              mountPath: /run/cryptsetup
            # For its loop devices' settings. A container's own /sys can be read-only, even if it is privileged.
            - name: node-sys
              mountPath: /sys
            {{- else }}
            # Only names are read here. The agent unmounts the copies of pods' volumes that come with it.
            - name: kubelet-pods
              mountPath: {{ quote $kubeletPods }}
              mountPropagation: None
              readOnly: true
              recursiveReadOnly: IfPossible
            {{- end }}
            - name: node-proc
              mountPath: /node/proc
              readOnly: true
            - name: state
              mountPath: /var/lib/holystone
            # Without propagation the pod would miss new disks, and keep the node from unmounting old ones.
            {{- range $inside, $_ := $folders }}
            - name: {{ include "holystone.volumeName" (list $ $inside) }}
              mountPath: {{ quote $inside }}
              {{- if ne $inside "/dev" }}
              mountPropagation: HostToContainer
              {{- end }}
            {{- end }}
            {{- with .Values.additionalVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: provisioner-config
          configMap:
            name: {{ include "holystone.fullname" . }}-{{ include "holystone.configName" . }}
        - name: kubelet-pods
          hostPath: {path: {{ quote $kubeletPods }}, type: Directory}
        {{- range ternary (list "plugins" "plugins_registry") list (not (empty .Values.pools)) }}
        - name: kubelet-{{ replace "_" "-" . }}
          hostPath: {path: {{ printf "%s/%s" $.Values.kubeletDir . | clean | quote }}, type: Directory}
        {{- end }}
        {{- if .Values.pools }}
        - name: cryptsetup-locks
          emptyDir: {medium: Memory}
        - name: node-sys
          hostPath: {path: /sys, type: Directory}
        {{- end }}
        - name: node-proc
          hostPath: {path: /proc, type: Directory}
        - name: state
          hostPath: {path: {{ .Values.stateDir | default "/var/lib/holystone" | quote }}, type: DirectoryOrCreate}
        {{- range $inside, $outside := $folders }}
        - name: {{ include "holystone.volumeName" (list $ $inside) }}
          hostPath: {path: {{ quote $outside }}, type: DirectoryOrCreate}
        {{- end }}
        {{- with .Values.additionalVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
