{{- include "holystone.upgradeValues" . }}
{{- if .Values.admissionPolicies.claimSize }}
{{ .Files.Get "policies/claim-size.yaml" }}
{{- end }}
