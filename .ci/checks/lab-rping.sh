#!/usr/bin/env bash
# With no agent, the harness pings a stock rping, connects to it by RDMA CM, and judges it from the wire.
set -euo pipefail
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT
command -v rping >/dev/null || apt-get install -qq -y --no-install-recommends rdmacm-utils

# Status 0 means that no case failed or was inconclusive. Soft-RoCE draws a warning with every CM message.
"$ROCEDRILL" run cm/passive responder/no-memory --target .ci/targets/rping.toml --json "$out/run.json" >"$out/log" 2>&1 ||
    { cat "$out/log"; exit 1; }
for rule in cm.accept cm.starting-psn cm.disconnect drop.icrc rc.responder.one-nak-per-gap; do
    python3 - "$out/run.json" "$rule" <<'END'
import json, sys

runs = [run for case in json.load(open(sys.argv[1]))["cases"] for run in case["runs"]]
assert any(sys.argv[2] in run["exercised"] for run in runs), f"{sys.argv[2]} was never put to the test"
END
done
