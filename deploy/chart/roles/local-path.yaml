# templates/rbac-local-path.yaml adds the one ConfigMap, which is in another namespace.
cluster:
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get, list, watch]
  - apiGroups: [holystone.dev]
    resources: [localdisks]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # The switch of `holystone pause`.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [localdisks.holystone.dev]
    verbs: [get, list, watch]
namespace:
  # The pods of setup and teardown scripts.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
