# What an agent needs for moves. The own-node admission policy narrows its writes.
cluster:
  - apiGroups: [holystone.dev]
    resources: [volumemoves]
    verbs: [get, list, watch, patch]
