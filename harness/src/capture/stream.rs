//! One requester's packets and the responses to them, with a judge for each end.

use roce_spec::oracle::{Facts, Observed, QpJudge, Report};
use roce_spec::wire::{Fingerprint, Headers, Opcode};

use super::flow::{Agreement, Seen};
use super::plot::Timeline;
use super::progress::{Progress, Step};

struct Judges {
    requester: QpJudge,
    responder: QpJudge,
}

pub(super) struct Stream {
    pub progress: Progress,
    pub timeline: Option<Box<Timeline>>,
    judges: Option<Judges>,
    /// Enough of the first packet to tell a resend of it from the start of a new connection.
    opener: (Opcode, Option<u64>, Option<Fingerprint>),
}

fn address(headers: &Headers) -> Option<u64> {
    headers.reth.map(|reth| reth.address).or(headers.atomic.map(|atomic| atomic.address))
}

impl Stream {
    /// Starts at its first request. With `facts` it is judged; CM's `agreement` adds to them.
    pub fn new(
        seen: &Seen<'_>,
        agreement: Option<Agreement>,
        facts: Option<Facts>,
        timeline: Option<Timeline>,
    ) -> Self {
        let (mtu, first_psn) = (agreement.and_then(|agreed| agreed.mtu), agreement.map(|agreed| agreed.first_psn));
        let bth = &seen.packet.bth;
        Self {
            progress: Progress::new(bth.psn, seen.at, mtu),
            timeline: timeline.map(Box::new),
            judges: facts.map(|facts| Judges {
                requester: QpJudge::watching(Facts { mtu, send_psn: first_psn, ..facts }),
                responder: QpJudge::watching(Facts { mtu, receive_psn: first_psn, ..facts }),
            }),
            opener: (bth.opcode, address(&seen.packet.headers), seen.icrc.map(|icrc| icrc.payload)),
        }
    }

    /// Whether a packet could be the stream's first over again.
    pub fn opens_with(&self, seen: &Seen<'_>) -> bool {
        let (opcode, first_address, payload) = self.opener;
        let same_payload = seen.icrc.and(payload).is_none_or(|payload| payload.matches(seen.packet.payload));
        (seen.packet.bth.psn, seen.packet.bth.opcode, address(&seen.packet.headers))
            == (self.progress.first, opcode, first_address)
            && same_payload
    }

    pub fn stop_judging(&mut self) {
        self.judges = None;
    }

    /// Shows a packet to the judges of its sender and its receiver.
    pub fn judge(&mut self, seen: &Seen<'_>, observed: &Observed<'_>, report: &mut Report) {
        let learnt = self.progress.learn_mtu(seen);
        let Some(Judges { requester, responder }) = &mut self.judges else { return };
        if let Some(mtu) = learnt {
            requester.learn_mtu(mtu);
            responder.learn_mtu(mtu);
        }
        let (sender, receiver) =
            if seen.packet.bth.opcode.is_response() { (responder, requester) } else { (requester, responder) };
        sender.sent(seen.at, observed, report);
        receiver.received(seen.at, observed, report);
    }

    pub fn plot(&mut self, step: Step, seen: &Seen<'_>) {
        if let Some(timeline) = &mut self.timeline {
            timeline.record(step, seen.at, seen.packet.bth.psn.since(self.progress.first), seen.payload_len);
        }
    }
}
