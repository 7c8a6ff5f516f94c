#!/bin/sh
# Adds the chart and a krew manifest to a release's folder, which has a holystone-OS-ARCH.tar.gz for each platform.
# Arguments: that folder, the image's name, and the project's address. HELM names the program, if it is not on the PATH.
set -eu
release=$1 image=$2 project=$3
version=${image##*:}
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

cp -R "$(dirname "$0")/chart" "$work"
sed -i "s|^image: .*|image: \"$image\"|" "$work/chart/values.yaml"
# The default image is also named where older layouts of the values are read.
sed -i "s|holystone:{{ .Chart.AppVersion }}|$image|" "$work/chart/templates/_older-values.tpl"
"${HELM:-helm}" package "$work/chart" --destination "$release"

exec >"$release/krew.yaml"
cat <<MANIFEST
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: holystone
spec:
  version: v$version
  homepage: $project
  shortDescription: Inspect, restore and erase local volumes
  description: The command line of the Holystone operator, which looks after persistent volumes on local disks.
  platforms:
MANIFEST
for archive in "$release"/holystone-*-*.tar.gz; do
    platform=$(basename "$archive" .tar.gz | cut -d- -f2-)
    digest=$(sha256sum <"$archive")
    program=$(tar -tzf "$archive" | grep -o 'holystone.*')
    cat <<PLATFORM
    - selector:
        matchLabels: {os: ${platform%-*}, arch: ${platform#*-}}
      uri: $project/releases/download/v$version/holystone-$platform.tar.gz
      sha256: "${digest%% *}"
      bin: $program
PLATFORM
done
