{{- include "holystone.upgradeValues" . }}
{{- $agent := include "holystone.agentAccount" . }}
{{- $controller := include "holystone.controllerAccount" . }}
{{- $accounts := list }}
{{- if and .Values.agent.enabled .Values.serviceAccount.create }}
{{- $accounts = append $accounts $agent }}
{{- end }}
{{- if and .Values.controller.enabled (or .Values.serviceAccount.create (not .Values.controller.serviceAccountName)) }}
{{- $accounts = append $accounts $controller }}
{{- end }}
{{- range $accounts }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote . }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "holystone.labels" $ | nindent 4 }}
{{- end }}

{{- if and .Values.rbac.create .Values.agent.enabled }}
{{- $files := list "agent" }}
{{- if .Values.useJobForCleaning }}{{ $files = append $files "agent-jobs" }}{{ end }}
{{- if has "move" .Values.controller.controllers }}{{ $files = append $files "agent-moves" }}{{ end }}
{{- if .Values.removeNodeNotReadyTaint }}{{ $files = append $files "agent-taint" }}{{ end }}
{{- include "holystone.grants" (dict "root" . "name" "agent" "account" $agent "files" $files "extraRules" .Values.rbac.extraRules) }}
{{- end }}

{{- if and .Values.rbac.create .Values.controller.enabled }}
{{- $leases := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") }}
{{- $own := dict "verbs" (list "get" "patch") "resourceNames" (list (printf "%s-controller" (include "holystone.fullname" .))) }}
{{- $rules := list (merge (dict "verbs" (list "create")) $leases) (merge $own $leases) }}
{{- include "holystone.grant" (dict "root" . "kind" "Role" "name" "lease" "account" $controller "rules" $rules) }}
{{- range include "holystone.controllers" . | fromJsonArray }}
{{- include "holystone.grants" (dict "root" $ "name" . "account" $controller "files" (list .)) }}
{{- end }}
{{- end }}
