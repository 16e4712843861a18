#!/usr/bin/env bash
# A target with fixed QP values and no control passes the cases that it can play, and the rest are unsupported.
set -euo pipefail
[ "${1-}" = inside ] || exec unshare --net bash "$0" inside
BOARD=$(mktemp -d)
export BOARD
trap 'kill "$(cat "$BOARD/pid")"; rm -rf "$BOARD"' EXIT
ip link add near mtu 9000 up type veth peer name far mtu 9000
ip link set far up
sh .ci/targets/board.sh start
cat >"$BOARD/board.toml" <<END
kind = "wire-only"
interface = "near"
reset = "sh '$PWD/.ci/targets/board.sh' reset"
route = [{ harness = "192.0.2.1", target = "192.0.2.2" }]
qp = { qpn = $(cat "$BOARD/qpn"), harness-qpn = 18, psn = 5, mtu = 1024 }

[region]
$(cat "$BOARD/region")
size = 65536
access = ["read", "write", "atomic"]
END
"$ROCEDRILL" run --target "$BOARD/board.toml"
