#!/usr/bin/env bash
# Behind the simulator protocol, the reference endpoint gets the verdicts that it gets in process.
set -euo pipefail
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT
"$ROCEDRILL" run --json "$out/direct.json" >/dev/null
"$ROCEDRILL" run --target docs/targets/simulator.toml --json "$out/simulated.json"
.ci/same-verdicts "$out/direct.json" "$out/simulated.json"
