#!/bin/sh
# Usage: fuzz/run.sh [SECONDS [TARGET...]]
# Fuzzes each target, or those named, for a minute or the time given. It needs stable Rust and a C++ compiler.
set -eu
cd "$(dirname "$0")"
seconds=${1:-60}
if [ $# -gt 1 ]; then shift; else set -- seeds/*; fi

# The same versions as the product has. With a target named, build scripts are spared the instrumentation.
cp ../Cargo.lock .
host=$(rustc --print host-tuple)
RUSTFLAGS="-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares" cargo build --examples --target "$host" --target-dir target

for target; do
    target=${target##*/}
    mkdir -p "corpus/$target" artifacts
    "target/$host/debug/examples/$target" -max_total_time="$seconds" -timeout=10 -artifact_prefix=artifacts/ \
        "corpus/$target" "seeds/$target"
done
