#!/bin/sh
# A RUSTC_WORKSPACE_WRAPPER that gives this workspace's crates the coverage counters that libFuzzer steers by.
# Other crates stay as they are, so an earlier build's are used again.
[ "${CARGO_CRATE_NAME-}" != build_script_build ] || exec "$@"
exec "$@" --cfg fuzzing -Cdebug-assertions -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares
