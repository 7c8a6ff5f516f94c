# k3s, in place of its local-path-provisioner. Stop that one first, as docs/local-path.md says.
localPath:
  enabled: true
  namespace: kube-system
  paths: [/var/lib/rancher/k3s/storage]
