{{- include "holystone.upgradeValues" . }}
{{- if .Values.pools }}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.holystone.dev
  labels: {{- include "holystone.labels" . | nindent 4 }}
  annotations:
    # Without it, the kubelet waits for an attacher before it mounts a volume that outlives an uninstall.
    helm.sh/resource-policy: keep
spec:
  attachRequired: false
  fsGroupPolicy: File
  storageCapacity: {{ ne (toString .Values.storageCapacity) "false" }}
  volumeLifecycleModes: [Persistent]
{{- end }}
