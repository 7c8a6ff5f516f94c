{{- include "holystone.upgradeValues" . }}
{{- $entries := .Values.classes | default list }}
{{- range .Values.pools }}{{ $entries = append $entries (set (deepCopy .) "isPool" true) }}{{ end }}
{{- range $entries }}
{{- if or .storageClass (kindIs "map" .storageClass) }}
{{- $class := ternary .storageClass dict (kindIs "map" .storageClass) }}
{{- /* Volumes outlive an uninstall, and their class holds their undo period. */}}
{{- $annotations := merge (dict "helm.sh/resource-policy" "keep") ($class.annotations | default dict) }}
{{- if $class.isDefaultClass }}
{{- $_ := set $annotations "storageclass.kubernetes.io/is-default-class" "true" }}
{{- end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ ternary ($class.name | default .name) .name (not (empty .isPool)) | quote }}
  labels: {{- include "holystone.labels" $ | nindent 4 }}
  annotations: {{- toYaml $annotations | nindent 4 }}
{{- if .isPool }}
provisioner: csi.holystone.dev
parameters:
  {{- range $key, $value := merge (dict "pool" .name) ($class.parameters | default dict) }}
  {{ quote $key }}: {{ quote $value }}
  {{- end }}
{{- $class = ternary $class (set $class "allowVolumeExpansion" true) (hasKey $class "allowVolumeExpansion") }}
{{- else }}
provisioner: {{ $class.provisioner | default "kubernetes.io/no-provisioner" | quote }}
{{- end }}
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: {{ $class.reclaimPolicy | default "Delete" }}
{{- include "holystone.present" (set (pick $class "allowVolumeExpansion" "mountOptions") "allowedTopologies" .allowedTopologies) }}
{{- end }}
{{- end }}
