{{- include "holystone.upgradeValues" . }}
{{- if .Values.agent.enabled }}
{{- $classes := dict }}
{{- range .Values.classes }}
{{- $class := dict "mountDir" .hostDir }}
{{- range $key, $value := omit . "name" "storageClass" "allowedTopologies" }}
{{- if $value }}{{ $_ := set $class $key $value }}{{ end }}
{{- end }}
{{- $_ := set $classes .name $class }}
{{- end }}
{{- $config := pick .Values "labelsForPV" "setPVOwnerRef" "useNodeNameOnly" "useAlphaAPI" "useJobForCleaning" "minResyncPeriod" "recordMaxAge" "removeNodeNotReadyTaint" }}
{{- $_ := set $config "nodeLabelsForPV" .Values.nodeLabels }}
{{- $_ := set $config "jobTolerations" .Values.tolerations }}
{{- if .Values.removeNodeNotReadyTaint }}
{{- $_ := set $config "provisionerNotReadyNodeTaintKey" .Values.provisionerNotReadyNodeTaintKey }}
{{- end }}
apiVersion: v1
kind: ConfigMap
{{ include "holystone.metadata" (list . (include "holystone.configName" .)) }}
data:
  storageClassMap: | {{- toYaml $classes | nindent 4 }}
  {{- with .Values.pools }}
  {{- $pools := list }}
  {{- range . }}{{ $pools = append $pools (omit . "storageClass" "allowedTopologies") }}{{ end }}
  pools: | {{- toYaml $pools | nindent 4 }}
  {{- end }}
  {{- range $key, $value := $config }}
  {{- if $value }}
  {{ $key }}: | {{- toYaml $value | nindent 4 }}
  {{- end }}
  {{- end }}
  {{- /* Zero means something for these, and toYaml would write a large number with an exponent. */}}
  {{- range $key, $value := pick .Values "jobBackoffLimit" "maxConcurrentErasures" "eraseBandwidth" "recordMaxCount" }}
  {{- if not (kindIs "invalid" $value) }}
  {{ $key }}: {{ toJson $value | trimAll "\"" | quote }}
  {{- end }}
  {{- end }}
{{- end }}
