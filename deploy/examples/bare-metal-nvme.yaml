# Servers whose blank NVMe drives join one volume group, from which encrypted volumes of any size are made.
# The nodes need lvm2. Back up stateDir on each: it has the volumes' keys.
pools:
  - name: nvme
    volumeGroup: holystone
    devices:
      path: /dev/nvme*
      minSize: 500Gi
    storageClass:
      parameters:
        encrypted: "true"
      annotations:
        holystone.dev/undo-period: 3d
