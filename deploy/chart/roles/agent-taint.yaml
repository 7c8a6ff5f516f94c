# Added by removeNodeNotReadyTaint.
cluster:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
