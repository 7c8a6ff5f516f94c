# Values as someone would have them for the static provisioner's chart, with only the image changed.
image: team/holystone:v{{ .Chart.AppVersion }}
imagePullPolicy: Always
imagePullSecrets:
  - name: pull
fullnameOverride: disks
classes:
  - name: nvme
    hostDir: /mnt/nvme
    volumeMode: Block
    namePattern: "nvme*"
    blockCleanerCommand:
      - /scripts/shred.sh
      - "2"
    allowedTopologies:
      - matchLabelExpressions:
          - key: topology.kubernetes.io/zone
            values: [east]
    storageClass:
      reclaimPolicy: Retain
      isDefaultClass: true
  - name: hdd
    hostDir: /mnt/hdd/
    mountDir: /hdd
    fsType: xfs
    allowedTopologies:
useJobForCleaning: yes
useNodeNameOnly: true
setPVOwnerRef: true
minResyncPeriod: 10m0s
nodeLabels:
  - topology.kubernetes.io/zone
labelsForPV:
  tier: local
removeNodeNotReadyTaint: true
provisionerNotReadyNodeTaintKey: example.com/disks-not-ready
tolerations:
  - key: storage
    operator: Exists
nodeSelector:
  disks: local
priorityClassName: system-node-critical
livenessProbe:
  tcpSocket:
    port: metrics
initContainers:
  - name: prepare
    image: tools
    volumeMounts:
      - {name: nvme, mountPath: /mnt/nvme}
      - {name: provisioner-dev, mountPath: /dev}
      - {name: cleaners, mountPath: /cleaners}
additionalVolumes:
  - name: cleaners
    emptyDir: {}
additionalVolumeMounts:
  - name: cleaners
    mountPath: /cleaners
serviceAccount:
  create: false
  name: provisioner
rbac:
  extraRules:
    - {apiGroups: [""], resources: [configmaps], verbs: [get]}
serviceMonitor:
  enabled: true
  namespace:
  additionalLabels:
    release: prometheus
enableWindows: false
nodeSelectorWindows: {}
nodeCleanupController:
  enabled: true
  storageClassNames: [nvme, hdd]
  pvcDeletionDelay: 60s
