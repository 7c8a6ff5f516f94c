{{- include "holystone.upgradeValues" . }}
{{- if and .Values.rbac.create .Values.controller.enabled (.Values.localPath).enabled }}
{{- $name := "local-path-config" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "holystone.clusterMetadata" (list . $name) }}
  namespace: {{ quote .Values.localPath.namespace }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ quote .Values.localPath.configMap }}]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "holystone.clusterMetadata" (list . $name) }}
  namespace: {{ quote .Values.localPath.namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "holystone.fullname" . }}-{{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "holystone.controllerAccount" . | quote }}
    namespace: {{ quote .Release.Namespace }}
{{- end }}
