{{- include "holystone.upgradeValues" . }}
{{- if .Values.controller.enabled }}
{{- $own := .Values.controller }}
{{- $annotations := deepCopy ($own.podAnnotations | default dict) }}
{{- $recycler := deepCopy ($own.recyclerPodTemplate | default dict) }}
{{- /* Recycler pods run the same image. What the template says wins. */}}
{{- with .Values.imagePullSecrets }}
{{- $_ := set $recycler "spec" (merge ($recycler.spec | default dict) (dict "imagePullSecrets" .)) }}
{{- end }}
{{- with $recycler }}
{{- /* It is read at start, so a change has to replace the pod. */}}
{{- $_ := set $annotations "checksum/recycler" (toJson . | sha256sum) }}
apiVersion: v1
kind: ConfigMap
{{ include "holystone.metadata" (list $ "recycler") }}
data:
  pod.json: {{ toJson . | quote }}
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ include "holystone.metadata" (list . "controller") }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels: {{- include "holystone.selector" . | nindent 6 }}
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels: {{- merge (dict "app.kubernetes.io/component" "controller") (include "holystone.selector" . | fromYaml) ($own.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "holystone.controllerAccount" . | quote }}
      nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") ($own.nodeSelector | default dict) | toYaml | nindent 8 }}
      {{- with include "holystone.present" (set (pick $own "affinity" "tolerations" "priorityClassName") "imagePullSecrets" .Values.imagePullSecrets) }}
      {{- trim . | nindent 6 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        {{- with $own.runAsUser }}
        runAsUser: {{ int64 . }}
        runAsGroup: {{ int64 . }}
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: {{ include "holystone.image" . | quote }}
          command: [holystone, controller]
          args:
            - --controllers={{ include "holystone.controllers" . | fromJsonArray | join "," }}
            - --leader-elect-resource-name={{ include "holystone.fullname" . }}-controller
            - --log-format={{ .Values.logFormat }}
            - {{ printf "--kubelet-dir=%s" (clean .Values.kubeletDir) | quote }}
            {{- if $recycler }}
            - --recycler-pod-template=/etc/holystone/recycler/pod.json
            {{- end }}
            {{- if (.Values.nodeCleanupController).enabled }}
            {{- with .Values.nodeCleanupController }}
            {{- $flags := dict "storageclass-names" (join "," .storageClassNames) "pvc-deletion-delay" .pvcDeletionDelay "stale-pv-discovery-interval" .stalePVDiscoveryInterval "worker-threads" .workerThreads }}
            {{- range $flag, $value := $flags }}
            {{- if $value }}
            - {{ printf "--%s=%v" $flag $value | quote }}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- if (.Values.localPath).enabled }}
            {{- with .Values.localPath }}
            - {{ printf "--local-path-provisioner=%s" .provisioner | quote }}
            - --local-path-namespace={{ .namespace }}
            - --local-path-config-map={{ .configMap }}
            {{- if .eraseBeforeTeardown }}
            - --local-path-erase-before-teardown
            {{- end }}
            {{- if .allowUnsafeHelperPod }}
            - --local-path-allow-unsafe-helper-pod
            {{- end }}
            {{- end }}
            {{- end }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: MY_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: HOLYSTONE_IMAGE
              value: {{ include "holystone.image" . | quote }}
          ports:
            - {name: metrics, containerPort: 8080}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          livenessProbe: {{- include "holystone.livenessProbe" . | nindent 12 }}
          readinessProbe: {{- include "holystone.readinessProbe" . | nindent 12 }}
          {{- with include "holystone.present" (dict "imagePullPolicy" .Values.imagePullPolicy "resources" $own.resources) }}
          {{- trim . | nindent 10 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- if $recycler }}
          volumeMounts:
            - {name: recycler, mountPath: /etc/holystone/recycler, readOnly: true}
      volumes:
        - name: recycler
          configMap:
            name: {{ include "holystone.fullname" . }}-recycler
          {{- end }}
{{- end }}
