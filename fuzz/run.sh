#!/usr/bin/env bash
# Builds the fuzz targets with plain cargo, and runs each: fuzz/run.sh SECONDS [TARGET...]
# It needs a C++ compiler. $ROCEDRILL may name a built rocedrill, which writes the seeds. PROFILE=dev builds sooner.
set -euo pipefail
cd "$(dirname "$0")/.."
seconds=${1:?usage: fuzz/run.sh SECONDS [TARGET...]}
shift
profile=${PROFILE:-release}
[ $# -gt 0 ] || set -- $(basename -s .rs fuzz/fuzz_targets/*.rs)

${ROCEDRILL:-cargo run --locked --release --} corpus --out fuzz/corpus >/dev/null
RUSTC_WORKSPACE_WRAPPER=$PWD/fuzz/instrument.sh cargo build --locked --profile "$profile" -p rocedrill-fuzz
for target; do
    mkdir -p "fuzz/corpus/$target" "fuzz/artifacts/$target"
    dictionary=fuzz/corpus/$target.dict
    [ -f "$dictionary" ] || dictionary=fuzz/corpus/frame.dict
    log=fuzz/artifacts/$target/log
    if ! "${CARGO_TARGET_DIR:-target}/${profile/dev/debug}/$target" "fuzz/corpus/$target" -dict="$dictionary" -seed=1 \
        -max_total_time="$seconds" -timeout=60 -artifact_prefix="fuzz/artifacts/$target/" 2>"$log"; then
        tail -n 100 "$log"
        exit 1
    fi
    echo "$target: $(tail -n 1 "$log")"
done
