//! The rules for what one message holds.

use crate::control::Path;
use crate::oracle::Report;
use crate::rules::cm;
use crate::wire::cm::{IpHeader, Mad, Message, QP1_QKEY, Req, ServiceId};
use crate::wire::{Opcode, Packet, Qpn, Route};

/// Judges the carrier and the header of a packet to QP 1, and gives the CM message in it.
pub(super) fn judge_format(packet: &Packet<'_>, report: &mut Report) -> Option<(Mad, Message)> {
    let mad = Mad::in_packet(packet);
    report.require(&cm::FORMAT, mad.is_some(), || {
        (
            format!("{} with 256 bytes", Opcode::UD_SEND_ONLY),
            format!("{} with {}", packet.bth.opcode, packet.payload.len()),
        )
    });
    // Other management classes share QP 1.
    let mad = mad.filter(Mad::is_cm)?;
    let qkey = packet.headers.deth?.qkey;
    report.require(&cm::FORMAT, qkey == QP1_QKEY, || (format!("Q_Key {QP1_QKEY:#x}"), format!("Q_Key {qkey:#x}")));
    for (name, field, wanted) in Mad::CM_HEADER {
        let found = mad.get(field);
        report.require(&cm::FORMAT, found == wanted, || (format!("{name} {wanted}"), format!("{name} {found}")));
    }
    let message = Message::parse(&mad).ok()?;
    Some((mad, message))
}

/// Judges the carrier and the header of a captured CM message.
pub fn judge_cm_message(packet: &Packet<'_>, report: &mut Report) {
    judge_format(packet, report);
}

pub(super) fn judge_route(route: &Route, path: &Path, report: &mut Report) {
    report.require(&cm::FORMAT, route.framing == path.framing, || {
        (format!("a message in {} framing", path.framing), format!("one in {}", route.framing))
    });
}

/// Judges the REQ of a target that was told to connect `qpn` along `path` to `port`.
pub(super) fn judge_request(
    req: &Req,
    ip: Option<IpHeader>,
    (qpn, path, port): (Qpn, &Path, u16),
    report: &mut Report,
) {
    let addresses = (path.local, path.remote);
    let fields = [
        ("service id", req.service == ServiceId::tcp(port)),
        ("transport service", req.transport == 0),
        ("QP number", req.qpn == qpn),
        ("path MTU", req.mtu().is_some()),
        ("pair of GIDs", (req.local_gid, req.remote_gid) == addresses),
        ("IP header", ip.is_some_and(|ip| (ip.source, ip.destination) == addresses)),
    ];
    for (name, holds) in fields {
        report.require(&cm::REQUEST, holds, || ("a REQ for this connection".into(), format!("a wrong {name}")));
    }
}
