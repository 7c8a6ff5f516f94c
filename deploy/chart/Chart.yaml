apiVersion: v2
name: holystone
description: Looks after a Kubernetes volume from its first claim to its next
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [storage, local volumes, StatefulSet]
