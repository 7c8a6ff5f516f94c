#!/bin/sh
# Writes the generated files, chart/crds/crds.yaml and holystone.yaml, under this folder or the one given.
# HOLYSTONE and HELM name the programs, if they are not on the PATH.
set -eu
deploy=$(dirname "$0")
output=${1:-$deploy}

crds=$("${HOLYSTONE:-holystone}" crds)
objects=$("${HELM:-helm}" template holystone "$deploy/chart" --namespace holystone --kube-version 1.34.0 \
    --set-json 'classes=[{"name": "holystone-disks", "hostDir": "/mnt/holystone", "storageClass": true}]')

mkdir -p "$output/chart/crds"
printf '%s\n' "# Written by deploy/render.sh." "$crds" >"$output/chart/crds/crds.yaml"
cat >"$output/holystone.yaml" <<MANIFEST
# Written by deploy/render.sh from the chart, for disks under /mnt/holystone. Set the image to your build, then:
#   kubectl apply -f deploy/chart/crds -f deploy/holystone.yaml
# The CRDs are apart so that deleting this file's objects keeps what is known of each disk.
apiVersion: v1
kind: Namespace
metadata:
  name: holystone
  labels:
    pod-security.kubernetes.io/enforce: privileged
$objects
MANIFEST
