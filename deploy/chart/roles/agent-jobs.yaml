# Added by useJobForCleaning. Pods and events tell how a Job ended, or why it cannot start.
namespace:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
