{{- if .Values.controller.enabled }}
{{- $own := .Values.controller }}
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
      {{- with $own.podAnnotations }}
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
            - --controllers={{ join "," $own.controllers }}
            - --leader-elect-resource-name={{ include "holystone.fullname" . }}-controller
            - --log-format={{ .Values.logFormat }}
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
{{- end }}
