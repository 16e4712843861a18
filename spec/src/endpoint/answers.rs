//! The responder's sending side: a queue of answers, cut into packets as they leave.

use std::collections::VecDeque;

use super::AckStyle;
use super::host::Host;
use super::qp::Qp;
use crate::control::{Access, EventKind, Status};
use crate::time::Nanos;
use crate::wire::{Aeth, Msn, Nak, Opcode, Operation, Packet, Position, Psn, Reth, Syndrome, credit_code};

#[derive(Default)]
pub(super) struct Answers {
    pub queue: VecDeque<Answer>,
    /// The MSN last sent, which no later AETH falls below.
    pub last_msn: Msn,
}

impl Answers {
    pub fn ready_at(&self) -> Option<Nanos> {
        self.queue.front().map(|answer| answer.due)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Answer {
    pub due: Nanos,
    /// The PSN of its first packet.
    pub psn: Psn,
    /// The MSN and credits as its request left them.
    pub aeth: Aeth,
    pub body: Body,
}

#[derive(Clone, Copy)]
pub(super) enum Body {
    Ack,
    /// A NAK that leaves the QP usable.
    Nak(Syndrome),
    Read(Reading),
    /// The value that an atomic found.
    Atomic(u64),
    Failure(Failure),
}

/// A READ being answered. Its data is fetched as each response leaves.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    pub reth: Reth,
    /// How many responses have left.
    pub sent: u32,
    pub duplicate: bool,
    /// The first response is a Middle or a Last.
    pub continues: bool,
}

impl Reading {
    pub fn of(reth: Reth) -> Self {
        Self { reth, ..Self::default() }
    }
}

/// A fatal error, which takes effect once every earlier answer has left.
#[derive(Clone, Copy)]
pub(super) struct Failure {
    pub nak: Option<Nak>,
    /// The status for the receive in use.
    pub status: Option<Status>,
    /// The event, if no receive was in use.
    pub event: EventKind,
}

impl Failure {
    /// A READ whose key stopped working after it was accepted.
    pub const REVOKED: Self = Self { nak: Some(Nak::Access), status: None, event: EventKind::AccessError };
}

impl Qp {
    /// How many PSNs an answer takes.
    pub fn span(&self, body: &Body) -> u32 {
        match body {
            Body::Read(reading) => self.settings.mtu.packets(reading.reth.len),
            _ => 1,
        }
    }

    fn present_aeth(&self, host: &Host) -> Aeth {
        let taken = self.receive_in_use() || self.responder.doomed;
        let free = self.responder.receives.len().saturating_sub(taken.into());
        let syndrome = if host.policy.credits { Syndrome::Ack(credit_code(free as u32)) } else { Syndrome::ACK };
        Aeth { syndrome, msn: self.responder.msn }
    }

    /// Queues an answer behind all others.
    pub fn answer(&mut self, host: &Host, psn: Psn, body: Body) {
        let mut due = host.now + if matches!(body, Body::Read(_)) { host.policy.read_delay } else { 0 };
        if let AckStyle::Coalesced(delay) = host.policy.acks {
            let stands_in = !matches!(body, Body::Failure(Failure { nak: None, .. }));
            let implied = |last: &mut Answer| stands_in && matches!(last.body, Body::Ack) && psn.since(last.psn) >= 0;
            let folded = self.answers.queue.pop_back_if(implied);
            if matches!(body, Body::Ack) {
                due = folded.map_or(host.now + delay, |ack| ack.due);
            }
        }
        let aeth = self.present_aeth(host);
        self.answers.queue.push_back(Answer { due, psn, aeth, body });
    }

    /// Queues the answer to a duplicate. If it asks again for the READ being sent, that is broken off in its favour.
    pub fn answer_again(&mut self, host: &Host, psn: Psn, body: Body) {
        let end = psn + self.span(&body);
        let overtaken = |front: &Answer| {
            matches!(front.body, Body::Read(reading) if reading.sent > 0 && psn.since(front.psn + reading.sent) < 0)
                && front.psn + self.span(&front.body) == end
        };
        if self.answers.queue.front().is_some_and(overtaken) {
            self.answers.queue[0] = Answer { due: host.now, psn, aeth: self.present_aeth(host), body };
        } else {
            let aeth = self.present_aeth(host);
            self.answers.queue.push_back(Answer { due: host.now, psn, aeth, body });
        }
    }

    /// The next packet of the oldest answer.
    pub fn next_response(&mut self, host: &mut Host) -> Option<Vec<u8>> {
        let mut answer = self.answers.queue.pop_front()?;
        if host.policy.latest_msn || answer.aeth.msn.since(self.answers.last_msn) < 0 {
            answer.aeth = self.present_aeth(host);
        }
        let Aeth { syndrome, msn } = answer.aeth;
        let mut packet = Packet::acknowledge(self.settings.remote_qpn, answer.psn, syndrome, msn);
        match answer.body {
            Body::Ack => {}
            Body::Nak(syndrome) => packet.headers.aeth = Some(Aeth { syndrome, msn }),
            Body::Atomic(original) => {
                (packet.bth.opcode, packet.headers.original) = (Opcode::ATOMIC_ACK, Some(original))
            }
            Body::Read(reading) => return self.next_read_response(host, answer, reading),
            Body::Failure(failure) => return self.break_down(host, answer.psn, msn, failure),
        }
        self.answers.last_msn = msn;
        Some(self.frame(host, packet))
    }

    fn next_read_response(&mut self, host: &mut Host, answer: Answer, reading: Reading) -> Option<Vec<u8>> {
        let (Reading { reth, sent, .. }, mtu) = (reading, self.settings.mtu);
        let (psn, offset) = (answer.psn + sent, sent * mtu.bytes());
        let (address, len) = (reth.address.wrapping_add(offset.into()), mtu.bytes().min(reth.len - offset));
        let place = match host.memory.remote(self.pd, reth.rkey, Access::Read, address, len) {
            Some(place) => place,
            None if len == 0 => Default::default(),
            None if reading.duplicate => return None,
            None => return self.break_down(host, psn, answer.aeth.msn, Failure::REVOKED),
        };
        let skew = u32::from(reading.continues);
        let position = Position::of(sent + skew, mtu.packets(reth.len) + skew);
        let opcode = Opcode::rc(Operation::ReadResponse, position, None)?;
        let mut packet = Packet::new(opcode, self.settings.remote_qpn, psn, host.memory.read(place, len as usize));
        if let Some(aeth) = &mut packet.headers.aeth {
            let uncounted = position == Position::First && !host.policy.first_response_counts && !reading.duplicate;
            let lower = uncounted && answer.aeth.msn != self.answers.last_msn;
            *aeth = Aeth { msn: answer.aeth.msn - u32::from(lower), ..answer.aeth };
            self.answers.last_msn = aeth.msn;
        }
        if !position.ends() {
            self.answers.queue.push_front(Answer { body: Body::Read(Reading { sent: sent + 1, ..reading }), ..answer });
        }
        Some(self.frame(host, packet))
    }

    /// Reports a fatal error, goes to Error, and gives the NAK if there is one.
    fn break_down(&mut self, host: &mut Host, psn: Psn, msn: Msn, failure: Failure) -> Option<Vec<u8>> {
        match failure.status.and_then(|status| Some((self.responder.receives.pop_front()?, status))) {
            Some((receive, status)) => host.complete_in_error(self.qpn, receive.id, status),
            None if host.policy.error_events => host.raise(self.qpn, failure.event),
            None => {}
        }
        self.fail(host);
        let nak = Packet::acknowledge(self.settings.remote_qpn, psn, Syndrome::Nak(failure.nak?), msn);
        Some(self.frame(host, nak))
    }
}
