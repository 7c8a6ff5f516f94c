# EKS nodes with NVMe instance stores. The agent links each blank one; the node must not have put them in an array.
classes:
  - name: instance-store
    hostDir: /mnt/instance-stores
    volumeMode: Filesystem
    fsType: xfs
    devices:
      model: Amazon EC2 NVMe Instance Storage
    storageClass:
      annotations:
        holystone.dev/undo-period: 1d
        # A stop wipes these disks. Replicas then start on empty ones, so remove this unless they can rebuild their data.
        holystone.dev/replace-lost-after: 10m
