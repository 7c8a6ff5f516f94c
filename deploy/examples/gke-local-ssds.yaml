# GKE node pools made with --local-ssd-count, which mounts each SSD under /mnt/disks. The rest of /mnt is read-only.
nodeSelector:
  cloud.google.com/gke-local-ssd: "true"
classes:
  - name: local-ssd
    hostDir: /mnt/disks
    namePattern: "ssd*"
    storageClass:
      annotations:
        holystone.dev/undo-period: 1d
