{{- range .Values.classes }}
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
  name: {{ quote .name }}
  labels: {{- include "holystone.labels" $ | nindent 4 }}
  annotations: {{- toYaml $annotations | nindent 4 }}
provisioner: {{ $class.provisioner | default "kubernetes.io/no-provisioner" | quote }}
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: {{ $class.reclaimPolicy | default "Delete" }}
{{- include "holystone.present" (set (pick $class "allowVolumeExpansion" "mountOptions") "allowedTopologies" .allowedTopologies) }}
{{- end }}
{{- end }}
