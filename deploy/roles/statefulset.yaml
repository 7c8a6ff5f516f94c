# What `holystone controller --controllers=statefulset` needs, apart from its lease.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: holystone-statefulset
rules:
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [statefulsets/status]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]

  # The rest is never used for a request. With the admission plugin OwnerReferencesPermissionEnforcement, changing a
  # claim's owners takes the right to delete it, and a blocking owner reference takes the owner's finalizers.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [delete]
  - apiGroups: [apps]
    resources: [statefulsets/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods/finalizers]
    verbs: [update]
