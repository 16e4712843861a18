//! The requester's sending side: it cuts posted work into packets.
//!
//! Packets are numbered from 0 in 64 bits, and become PSNs only on the wire.

use std::collections::VecDeque;

use super::host::Host;
use super::qp::Qp;
use crate::control::{QpState, Status, Verb, Work};
use crate::time::{Nanos, ack_timeout};
use crate::wire::{AtomicEth, Header, Msn, Opcode, Operation, Packet, Position, Psn, Reth};

const MAX_OUTSTANDING: u64 = 1 << 23;

#[derive(Default)]
pub(super) struct Requester {
    pub queue: VecDeque<Posted>,
    /// The oldest packet that is not acknowledged.
    pub unacknowledged: u64,
    /// The packet to send next, and the index in the queue of its work.
    pub next: u64,
    pub cursor: usize,
    /// One past the highest packet ever sent, or reserved for a READ's responses.
    pub sent: u64,
    /// One past the highest packet whose response the timer waits for.
    pub asked: u64,
    /// READs and atomics that are sent and not complete.
    pub pending_reads: u8,
    pub timeout_at: Option<Nanos>,
    /// The end of an RNR wait.
    pub resume_at: Nanos,
    pub retries_spent: u8,
    pub rnr_retries_spent: u8,
    /// The latest response that passed over a READ or an atomic since the retry for it.
    pub passed_over: Option<u64>,
    /// How many messages are complete, and how many of those used a receive.
    pub completed: Msn,
    pub receives_used: u64,
    pub credits: Credits,
    /// A packet sent beyond the credits, and its work's `receives`. New packets wait behind it.
    pub probe: Option<(u64, u64)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Credits {
    #[default]
    Unknown,
    /// As of `msn`, the peer had posted this many receives in all.
    Limit { msn: Msn, receives: u64 },
    /// The peer does not count them.
    Unlimited,
}

#[derive(Clone, Copy)]
pub(super) struct Posted {
    pub work: Work,
    /// Its packets, or its responses, are `first..end`.
    pub first: u64,
    pub end: u64,
    /// How many of the peer's receives the connection has needed, up to and including this work.
    pub receives: u64,
    /// A READ that was asked for again from partway.
    pub resumed: bool,
}

impl Posted {
    /// Whether only a response of its own completes it.
    pub fn fetches(&self) -> bool {
        !matches!(self.work.verb, Verb::Send | Verb::Write)
    }
}

impl Requester {
    /// Stops for good, and gives up the work that is left.
    pub fn abandon(&mut self) -> impl Iterator<Item = Posted> + use<> {
        std::mem::take(self).queue.into_iter()
    }

    fn has_credit(&self, needed: u64) -> bool {
        !matches!(self.credits, Credits::Limit { receives, .. } if receives < needed)
    }

    fn waits_for_credit(&self) -> bool {
        self.probe.is_some_and(|(packet, needed)| packet >= self.unacknowledged && !self.has_credit(needed))
    }
}

impl Qp {
    pub fn post_work(&mut self, host: &mut Host, work: Work) {
        let requester = &mut self.requester;
        let before = requester.queue.back().map(|last| (last.end, last.receives));
        let (first, receives) = before.unwrap_or((requester.sent, requester.receives_used));
        let end = first + u64::from(self.settings.mtu.packets(work.buffer.len));
        let receives = receives + u64::from(work.verb == Verb::Send || work.immediate.is_some());
        requester.queue.push_back(Posted { work, first, end, receives, resumed: false });
        if self.state == QpState::Error {
            self.fail(host);
        }
    }

    pub fn psn_of(&self, packet: u64) -> Psn {
        self.settings.send_psn + packet as u32
    }

    /// When the next request packet may leave, unless it waits for a response.
    pub fn request_ready_at(&self, host: &Host) -> Option<Nanos> {
        let requester = &self.requester;
        let posted = requester.queue.get(requester.cursor)?;
        let outstanding = requester.next - requester.unacknowledged;
        let starts = requester.sent == posted.first;
        let held = requester.next == requester.sent
            && (requester.waits_for_credit()
                || starts && posted.work.fence && requester.pending_reads > 0
                || starts && posted.fetches() && requester.pending_reads >= self.settings.max_rd_atomic
                || posted.end - requester.unacknowledged > MAX_OUTSTANDING);
        // Work with a bad buffer fails in its turn, once all before it is complete.
        let faulty = requester.cursor > 0 && host.memory.local(self.pd, &posted.work.buffer).is_none();
        (!held && !faulty && outstanding < host.policy.window.max(1).into()).then_some(requester.resume_at)
    }

    pub fn next_request(&mut self, host: &mut Host) -> Option<Vec<u8>> {
        let posted = *self.requester.queue.get(self.requester.cursor)?;
        let Some(place) = host.memory.local(self.pd, &posted.work.buffer) else {
            self.fail_oldest(host, Status::LocalProtection);
            return None;
        };
        let (number, mtu) = (self.requester.next, self.settings.mtu.bytes());
        let whole = posted.fetches() && host.policy.retry_whole_read;
        let index = if whole { 0 } else { (number - posted.first) as u32 };
        let left = posted.work.buffer.len - index * mtu;
        let len = if posted.fetches() { 0 } else { left.min(mtu) };
        let payload = host.memory.read(place.plus((index * mtu) as usize), len as usize);
        let mut packet = self.request_packet(&posted, index, payload)?;

        let requester = &mut self.requester;
        let takes_receive =
            if posted.work.verb == Verb::Send { index == 0 } else { packet.headers.immediate.is_some() };
        if number == requester.sent {
            requester.pending_reads += u8::from(posted.fetches());
            requester.probe =
                (takes_receive && !requester.has_credit(posted.receives)).then_some((number, posted.receives));
        }
        requester.queue[requester.cursor].resumed |= posted.fetches() && index > 0;
        requester.next = if posted.fetches() { posted.end } else { number + 1 };
        requester.sent = requester.sent.max(requester.next);
        requester.cursor += usize::from(requester.next == posted.end);

        packet.bth.ack_request = if posted.fetches() {
            host.policy.ack_request_on_reads
        } else {
            requester.next == posted.end
                || (index + 1).is_multiple_of(host.policy.ack_request_interval)
                || requester.next - requester.unacknowledged >= host.policy.window.into()
                || requester.probe.is_some_and(|(probe, _)| probe == number)
        };
        if packet.bth.ack_request || posted.fetches() {
            requester.asked = requester.next;
            self.requester.timeout_at = self.requester.timeout_at.or(self.timeout_from_now(host));
        }
        Some(self.frame(host, packet))
    }

    /// Packet `index` of a SEND or WRITE, or the request for a READ's responses from `index` on.
    fn request_packet<'a>(&self, posted: &Posted, index: u32, payload: &'a [u8]) -> Option<Packet<'a>> {
        let work = &posted.work;
        let operation = match work.verb {
            Verb::Send => Operation::Send,
            Verb::Write => Operation::Write,
            Verb::Read => Operation::Read,
            Verb::CmpSwap => Operation::CmpSwap,
            Verb::FetchAdd => Operation::FetchAdd,
        };
        let count = (posted.end - posted.first) as u32;
        let position = if posted.fetches() { Position::Only } else { Position::of(index, count) };
        let extra = work.immediate.map(|_| Header::Immediate).or(work.invalidate.map(|_| Header::Ieth));
        let opcode = Opcode::rc(operation, position, extra.filter(|_| position.ends()))?;
        let psn = self.psn_of(posted.first) + index;
        let mut packet = Packet::new(opcode, self.settings.remote_qpn, psn, payload);
        packet.bth.solicited = work.solicited && position.ends() && (work.verb == Verb::Send || extra.is_some());

        let (headers, offset, rkey) = (&mut packet.headers, index * self.settings.mtu.bytes(), work.rkey);
        let address = work.remote_address.wrapping_add(offset.into());
        let (swap_or_add, compare) = (work.swap_or_add, work.compare);
        headers.reth = headers.reth.and(Some(Reth { address, rkey, len: work.buffer.len - offset }));
        headers.atomic = headers.atomic.and(Some(AtomicEth { address, rkey, swap_or_add, compare }));
        headers.immediate = headers.immediate.and(work.immediate);
        headers.invalidate = headers.invalidate.and(work.invalidate);
        Some(packet)
    }

    /// When the ACK timer would fire if it started now.
    pub fn timeout_from_now(&self, host: &Host) -> Option<Nanos> {
        ack_timeout(self.settings.timeout).map(|period| host.now + period + host.policy.timer_lateness.min(2 * period))
    }
}
