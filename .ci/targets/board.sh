#!/bin/sh
# A board with no verbs, played by the reference endpoint. This script sets it up; the harness sees only its frames.
# It keeps two pipes in the folder $BOARD.
set -eu
ask() {
    echo "$1" >"$BOARD/requests"
    read -r reply <"$BOARD/replies"
    case $reply in *'"error"'*) echo "$reply" >&2 && exit 1 ;; esac
}
case $1 in
start)
    mkfifo "$BOARD/requests" "$BOARD/replies"
    "$ROCEDRILL" serve --interface far --address 192.0.2.2 <>"$BOARD/requests" 1<>"$BOARD/replies" &
    echo $! >"$BOARD/pid"
    ask '{"request":"create-region","pd":0,"size":65536,"access":["read","write","atomic"]}'
    echo "$reply" | sed -E 's/.*"address":([0-9]+),"rkey":([0-9]+).*/address = \1\nrkey = \2/' >"$BOARD/region"
    ask '{"request":"create-qp","pd":0}'
    echo "$reply" | tr -dc 0-9 >"$BOARD/qpn"
    ;;
reset)
    path='"framing":"ipv4","local":"192.0.2.2","remote":"192.0.2.1","remote_mac":"02:72:6f:63:65:01"'
    path=$path',"priority":0,"traffic_class":0,"hop_limit":64'
    settings='"remote_qpn":18,"mtu":1024,"receive_psn":5,"send_psn":0,"access":["read","write","atomic"],"pkey":65535'
    settings=$settings',"rnr_timer":12,"timeout":0,"retry":7,"rnr_retry":7,"max_rd_atomic":1,"max_dest_rd_atomic":1'
    ask '{"request":"connect","qpn":'"$(cat "$BOARD/qpn")"',"state":"rts","path":{'"$path"'},"settings":{'"$settings"'}}'
    ;;
esac
