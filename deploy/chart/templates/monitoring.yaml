{{- include "holystone.upgradeValues" . }}
{{- $fullname := include "holystone.fullname" . }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: v1
kind: Service
{{ include "holystone.metadata" (list . "metrics") }}
spec:
  clusterIP: None
  selector: {{- include "holystone.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $fullname }}
  namespace: {{ .Values.serviceMonitor.namespace | default .Release.Namespace | quote }}
  labels: {{- mergeOverwrite (include "holystone.labels" . | fromYaml) (.Values.serviceMonitor.additionalLabels | default dict) | toYaml | nindent 4 }}
spec:
  namespaceSelector:
    matchNames: [{{ quote .Release.Namespace }}]
  selector:
    matchLabels: {{- include "holystone.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      {{- with .Values.serviceMonitor.interval }}
      interval: {{ quote . }}
      {{- end }}
      # The alerts and the dashboard go by these two labels.
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node, action: replace}
        - {replacement: holystone, targetLabel: job, action: replace}
        {{- with .Values.serviceMonitor.relabelings }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $fullname }}
  namespace: {{ .Values.prometheusRule.namespace | default .Release.Namespace | quote }}
  labels: {{- mergeOverwrite (include "holystone.labels" . | fromYaml) (.Values.prometheusRule.additionalLabels | default dict) | toYaml | nindent 4 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $fullname }}-dashboard
  namespace: {{ .Values.dashboard.namespace | default .Release.Namespace | quote }}
  labels: {{- mergeOverwrite (include "holystone.labels" . | fromYaml) (.Values.dashboard.labels | default dict) | toYaml | nindent 4 }}
data:
  holystone.json: | {{- .Files.Get "monitoring/dashboard.json" | trim | nindent 4 }}
{{- end }}
