# What the pv-protection controller needs.
cluster:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list, watch, patch]
