#!/usr/bin/env bash
# Over real sockets, in every framing, with and without a tag, the reference endpoint passes as it does in process.
set -euo pipefail
unshare --net "$ROCEDRILL" doctor --target .ci/targets/veth.toml
unshare --net "$ROCEDRILL" run --target .ci/targets/veth.toml
