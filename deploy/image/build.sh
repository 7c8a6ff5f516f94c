#!/bin/sh
# The Dockerfile's build step. Arguments: the architecture, in Debian's spelling; where the binary goes.
set -eu
architecture=${1:-$(dpkg --print-architecture)}
case $architecture in
amd64) machine=x86_64 ;;
arm64) machine=aarch64 ;;
*)
    echo "cannot build for $architecture; amd64 and arm64 are supported" >&2
    exit 1
    ;;
esac
target=$machine-unknown-linux-gnu

if [ "$architecture" != "$(dpkg --print-architecture)" ]; then
    apt-get update
    apt-get install --yes --no-install-recommends "crossbuild-essential-$architecture"
    rustup target add "$target"
fi
cargo build --release --locked --bin holystone --target "$target" \
    --config "target.$target.linker='$machine-linux-gnu-gcc'"
cp "target/$target/release/holystone" "$2"
