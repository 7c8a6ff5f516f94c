# Added by useJobForCleaning. A Job takes its pull secrets and priority from the agent's pod.
namespace:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
