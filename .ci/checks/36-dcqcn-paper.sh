#!/usr/bin/env bash
# The simulator's figures in docs/congestion.md, at full length. `--all` prints every size of incast.
set -euo pipefail

# figure CONDITION SCENARIO SETTING...: prints a run's figures, and fails unless the awk condition holds for them.
figure() {
  local condition=$1 scenario=$2
  shift 2
  "$ROCEDRILL" simulate "$scenario" "${@/#/--set=}" | awk -v run="$scenario $*" '
    /^whole run/ { pauses = $7; drops = $9 }
    /^second half/ { gbps = $3 + 0; fairness = $NF }
    /^  queue/ { queue = $6 }
    END {
      print run ": " gbps " Gb/s, fairness " fairness ", queue " queue " " pauses " pauses, " drops " drops"
      exit !('"$condition"')
    }'
}

figure 'fairness > 0.99' convergence
figure 'fairness < 0.6' convergence dcqcn.profile=strawman
sizes=(2 8 19)
if [[ ${1:-} == --all ]]; then sizes=({2..20} 32 100); fi
for senders in "${sizes[@]}"; do
  figure 'fairness > 0.98 && gbps > 38 && drops == 0' incast "hosts.sender.count=$senders"
done
figure 'pauses > 10000 && drops == 0' incast hosts.sender.count=10 switches.xoff=24.47KB switches.ecn=false
figure 'pauses < 1000 && drops == 0' incast hosts.sender.count=10
