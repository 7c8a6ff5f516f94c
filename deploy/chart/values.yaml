# The values of the static provisioner's chart keep their names and meanings, and those about a pod apply to the
# agent's. docs/install.md lists the differences.

# Your build, from `cargo image` or the Dockerfile. Cleanup Jobs and recycler pods use it too. It is rendered as a template.
image: "holystone:{{ .Chart.AppVersion }}"
imagePullPolicy: IfNotPresent
imagePullSecrets: []
nameOverride: ""
fullnameOverride: ""
# text or json
logFormat: text
# The kubelet's --root-dir. Nothing is erased until that folder shows that no pod has the volume.
kubeletDir: /var/lib/kubelet
# A folder on each node for a small file per disk, by which its agent notices a restore of etcd.
stateDir: /var/lib/holystone

# A folder of disks for each StorageClass. With none, the agent touches nothing.
classes: []
#  - name: fast-disks
#    hostDir: /mnt/fast-disks
#    volumeMode: Filesystem
#    devices:               # optional: the agent links the blank, unused disks that match into hostDir
#      model: "Samsung*"    # also vendor, path, maxSize and rotational
#      minSize: 500Gi
#    storageClass:          # or `true`; leave it out if you make the class yourself
#      reclaimPolicy: Delete
#      annotations:
#        holystone.dev/undo-period: 24h

# Space from which volumes of the asked size are made. See docs/pools.md.
pools: []
#  - name: fast
#    hostDir: /mnt/pool     # or volumeGroup: data, to which `devices` can add blank disks
#    storageClass: true     # or a map as above, which also takes `name` and `parameters`
# Whether the scheduler looks at the pools' free space. An autoscaler cannot add nodes for claims while it does.
storageCapacity: true

# Serve local-path-provisioner's classes in its place, and take over its volumes. See docs/local-path.md.
localPath:
  enabled: false
  # The provisioner that its StorageClasses name. Its own chart uses cluster.local/RELEASE-NAME.
  provisioner: rancher.io/local-path
  # Where its ConfigMap is. k3s has it in kube-system.
  namespace: local-path-storage
  configMap: local-path-config
  # Every base folder in its config.json. The agent touches nothing outside these. k3s has /var/lib/rancher/k3s/storage.
  paths: [/opt/local-path-provisioner]
  # A teardown script of your own finds its folder empty, so it cannot archive or keep the data. This accepts that.
  eraseBeforeTeardown: false
  # Let helperPod.yaml ask for privileges, volumes and the node's namespaces.
  allowUnsafeHelperPod: false

# New PVs: labels copied from the node, fixed labels, and whether the Node owns them.
nodeLabels: []
labelsForPV: {}
setPVOwnerRef: false
useNodeNameOnly: false

# Erase in Jobs rather than in the agent.
useJobForCleaning: false
# Left empty, each of these has the agent's default.
jobBackoffLimit:
maxConcurrentErasures:
# Bytes per second for a whole node, such as 200Mi.
eraseBandwidth:
recordMaxAge:
recordMaxCount:
minResyncPeriod:

# Remove this taint from a node once its disks have been found.
removeNodeNotReadyTaint: false
provisionerNotReadyNodeTaintKey: sig-storage-local-static-provisioner/agent-not-ready

agent:
  enabled: true
  extraArgs: []

# The agent's pod. Block devices need `privileged` and `mountDevVolume`.
privileged: true
mountDevVolume: true
hostPID: false
securityContext: {}
nodeSelector: {}
affinity: {}
tolerations: []
resources: {}
priorityClassName: ""
podLabels: {}
podAnnotations: {}
initContainers: []
additionalVolumes: []
additionalVolumeMounts: []
kubeConfigEnv: ""
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxUnavailable: 1
# A probe that is set here replaces the chart's whole: /healthz for liveness, /ready for readiness.
livenessProbe: {}
readinessProbe: {}
startupProbe: {}

controller:
  enabled: true
  # With pools, provision runs too, and with localPath.enabled, local-path.
  # rebind carries out holystone.dev/rebind, and may delete and create claims and delete pods in every namespace.
  # move carries out `holystone move` and `drain`, and may do the same. With it the agents take part too.
  # Each brings its own ClusterRole. statefulset, pv-protection and pvc-protection stand in for the stock ones.
  controllers: [reclaim, recovery, growth, unstick]
  replicas: 1
  extraArgs: []
  resources: {}
  nodeSelector: {}
  affinity: {}
  tolerations: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  # Set it to null where the cluster assigns user IDs.
  runAsUser: 65532
  serviceAccountName: ""
  # A Pod manifest with tolerations, resources or a security context for recycler pods.
  recyclerPodTemplate: {}

serviceAccount:
  create: true
  # The agent's.
  name: ""
rbac:
  create: true
  # Added to the agent's ClusterRole, for init containers.
  extraRules: []

admissionPolicies:
  # An agent can change only what belongs to its own node.
  ownNode: true
  # Nobody clears a dirty PV's claimRef by hand.
  claimRef: true
  # Nobody edits an ErasureRecord.
  records: true
  # A StatefulSet's new claim is never smaller than its holystone.dev/claim-size. Such a set then needs `growth` to be up.
  claimSize: false

# These two need the Prometheus operator.
serviceMonitor:
  enabled: false
  interval: 10s
  namespace: ""
  additionalLabels: {}
  relabelings: []
prometheusRule:
  enabled: false
  namespace: ""
  additionalLabels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  namespace: ""
  labels:
    grafana_dashboard: "1"
