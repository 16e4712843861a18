//! The responder's receiving side: it sorts requests by PSN, checks new ones and executes them.

use std::collections::VecDeque;

use super::answers::{Body, Failure, Reading};
use super::host::Host;
use super::qp::Qp;
use super::{AckStyle, Check};
use crate::control::{Access, Completion, CompletionKind, EventKind, QpState, Receive, Status};
use crate::wire::{Msn, Nak, Operation, Packet, Position, Psn, Reth, Syndrome};

const MAX_MESSAGE: u32 = 1 << 31;

#[derive(Default)]
pub(super) struct Responder {
    pub expected: Psn,
    pub msn: Msn,
    /// The oldest stays here until its message ends.
    pub receives: VecDeque<Receive>,
    pub message: Option<Message>,
    /// A sequence or RNR NAK is out, so packets that are ahead get no reply.
    pub silent: bool,
    /// A fatal error waits behind earlier answers, so nothing more is taken.
    pub doomed: bool,
    pub established: bool,
    /// The latest READs and atomics, kept for their duplicates.
    pub saved: VecDeque<Saved>,
}

/// A SEND or WRITE under way.
#[derive(Clone, Copy)]
pub(super) struct Message {
    pub operation: Operation,
    pub reth: Reth,
    pub received: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Saved {
    pub psn: Psn,
    pub operation: Operation,
    pub body: Body,
}

/// Why a new request was not executed.
enum Refusal {
    NotReady,
    Opcode,
    /// Too many READs and atomics, or a misaligned one.
    Misuse,
    Length,
    Key,
    Local,
}

fn require(condition: bool, otherwise: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(otherwise) }
}

impl Qp {
    pub fn post_receive(&mut self, host: &mut Host, receive: Receive) {
        self.responder.receives.push_back(receive);
        match self.state {
            QpState::Error => self.fail(host),
            QpState::Rtr | QpState::Rts if host.policy.credits && host.policy.announce_credits => {
                let Responder { receives, silent, doomed, expected, saved, .. } = &self.responder;
                // An ACK at the PSN of a READ or an atomic would look like a lost response.
                let after_read = saved.back().is_some_and(|last| last.psn + self.span(&last.body) == *expected);
                if receives.len() == 1 && !(*silent || *doomed || after_read) {
                    self.acknowledge(host);
                }
            }
            _ => {}
        }
    }

    pub fn handle_request(&mut self, host: &mut Host, packet: &Packet<'_>) {
        if self.responder.doomed {
            return;
        }
        match packet.bth.psn.since(self.responder.expected) {
            0 => self.handle_new(host, packet),
            ..0 => self.handle_duplicate(host, packet),
            _ if self.responder.silent => {}
            _ => self.ask_again(host, Syndrome::Nak(Nak::Sequence)),
        }
    }

    fn ask_again(&mut self, host: &Host, syndrome: Syndrome) {
        self.responder.silent = true;
        self.answer(host, self.responder.expected, Body::Nak(syndrome));
    }

    /// Acknowledges everything executed so far.
    fn acknowledge(&mut self, host: &Host) {
        self.answer(host, self.responder.expected - 1, Body::Ack);
    }

    fn handle_new(&mut self, host: &mut Host, packet: &Packet<'_>) {
        self.responder.silent = false;
        let executed = self.check(host, packet).and_then(|operation| match operation {
            Operation::Send | Operation::Write => self.take_data(host, operation, packet),
            _ => self.take_single(host, operation, packet),
        });
        match executed {
            Err(refusal) => self.refuse(host, packet, &refusal),
            Ok(()) if self.state == QpState::Rtr && !self.responder.established => {
                self.responder.established = true;
                host.raise(self.qpn, EventKind::Established);
            }
            Ok(()) => {}
        }
    }

    fn refuse(&mut self, host: &Host, packet: &Packet<'_>, refusal: &Refusal) {
        let (nak, status, event) = match refusal {
            Refusal::NotReady => return self.ask_again(host, Syndrome::Rnr(self.settings.rnr_timer)),
            Refusal::Opcode => (Nak::Invalid, Status::RemoteInvalid, EventKind::RequestError),
            Refusal::Misuse => (Nak::Invalid, Status::RemoteInvalid, EventKind::AccessError),
            Refusal::Length => (Nak::Invalid, Status::LocalLength, EventKind::AccessError),
            Refusal::Key => (Nak::Access, Status::LocalAccess, EventKind::AccessError),
            Refusal::Local => (Nak::Operational, Status::LocalProtection, EventKind::Fatal),
        };
        let wants_receive =
            packet.bth.opcode.operation() == Some(Operation::Send) || packet.headers.immediate.is_some();
        let in_use = self.receive_in_use() || wants_receive && !matches!(refusal, Refusal::Opcode);
        self.doom(host, Failure { nak: Some(nak), status: in_use.then_some(status), event });
    }

    fn doom(&mut self, host: &Host, failure: Failure) {
        self.responder.doomed = true;
        self.answer(host, self.responder.expected, Body::Failure(failure));
    }

    pub fn receive_in_use(&self) -> bool {
        self.responder.message.is_some_and(|message| message.operation == Operation::Send)
    }

    /// The checks that need no key or receive.
    fn check(&self, host: &Host, packet: &Packet<'_>) -> Result<Operation, Refusal> {
        let opcode = packet.bth.opcode;
        let operation = opcode.operation().ok_or(Refusal::Opcode)?;
        let continued = (!opcode.position().starts()).then_some(operation);
        require(self.responder.message.map(|message| message.operation) == continued, Refusal::Opcode)?;
        let right = match operation {
            Operation::Write | Operation::AtomicWrite => Some(Access::Write),
            Operation::Read => Some(Access::Read),
            Operation::CmpSwap | Operation::FetchAdd => Some(Access::Atomic),
            Operation::Flush => Some(Access::Flush),
            _ => None,
        };
        require(right.is_none_or(|right| self.settings.access.contains(right)), Refusal::Opcode)?;
        require(self.length_suits(host, packet), Refusal::Length)?;
        Ok(operation)
    }

    fn length_suits(&self, host: &Host, packet: &Packet<'_>) -> bool {
        let (len, pad, mtu) = (packet.payload.len() as u32, u32::from(packet.bth.pad_count), self.settings.mtu.bytes());
        let breaks = |check, broken: bool| broken && host.policy.checks.contains(check);
        let position = packet.bth.opcode.position();
        match packet.bth.opcode.operation() {
            _ if (len + pad) % 4 != 0 => false,
            Some(Operation::Send | Operation::Write) => {
                (position.ends() || pad == 0)
                    && !breaks(Check::FullPacket, !position.ends() && len < mtu)
                    && !breaks(Check::LongPacket, len > mtu)
                    && !breaks(Check::EmptyLast, position == Position::Last && len == 0)
            }
            Some(Operation::AtomicWrite) => len == 8,
            _ => len == 0,
        }
    }

    /// Executes a packet of a SEND or WRITE.
    fn take_data(&mut self, host: &mut Host, operation: Operation, packet: &Packet<'_>) -> Result<(), Refusal> {
        let reth = packet.headers.reth.unwrap_or_default();
        let mut message = self.responder.message.unwrap_or(Message { operation, reth, received: 0 });
        let uses_receive = operation == Operation::Send || packet.headers.immediate.is_some();
        let receive = match self.responder.receives.front() {
            None if uses_receive => return Err(Refusal::NotReady),
            oldest => oldest.copied().filter(|_| uses_receive),
        };
        match receive {
            Some(receive) if operation == Operation::Send => self.place_send(host, &message, &receive, packet)?,
            _ => self.place_write(host, &message, packet)?,
        }
        message.received += packet.payload.len() as u32;
        let ends = packet.bth.opcode.position().ends();
        self.responder.expected = self.responder.expected + 1;
        self.responder.message = (!ends).then_some(message);
        self.responder.msn = self.responder.msn + u32::from(ends);

        let key_is_good = packet.headers.invalidate.is_none_or(|rkey| host.memory.invalidate(self.qpn, rkey));
        if let Some(receive) = receive.filter(|_| ends && key_is_good) {
            self.responder.receives.pop_front();
            host.complete(Completion {
                qpn: self.qpn,
                id: receive.id,
                status: Status::Success,
                kind: Some(if operation == Operation::Send { CompletionKind::Recv } else { CompletionKind::RecvWrite }),
                len: message.received,
                immediate: packet.headers.immediate,
                invalidated: packet.headers.invalidate,
            });
        }
        self.responder.doomed = !key_is_good;
        let unasked = host.policy.acks == AckStyle::EveryPacket || host.policy.acks == AckStyle::EveryMessage && ends;
        if packet.bth.ack_request || unasked {
            self.acknowledge(host);
        }
        if !key_is_good {
            self.doom(host, Failure { nak: None, status: Some(Status::Other), event: EventKind::Fatal });
        }
        Ok(())
    }

    fn place_send(
        &self,
        host: &mut Host,
        message: &Message,
        receive: &Receive,
        packet: &Packet<'_>,
    ) -> Result<(), Refusal> {
        let offset = message.received as usize;
        require(offset + packet.payload.len() <= receive.buffer.len as usize, Refusal::Length)?;
        if !packet.payload.is_empty() {
            let place = host.memory.local(self.pd, &receive.buffer).ok_or(Refusal::Local)?;
            host.write(place.plus(offset), packet.payload);
        }
        Ok(())
    }

    fn place_write(&self, host: &mut Host, message: &Message, packet: &Packet<'_>) -> Result<(), Refusal> {
        let (Reth { address, rkey, len: total }, len) = (message.reth, packet.payload.len() as u32);
        let (position, checks) = (packet.bth.opcode.position(), host.policy.checks);
        let left = total - message.received;
        require(total <= MAX_MESSAGE && len <= left, Refusal::Length)?;
        require(!position.ends() || len == left || !checks.contains(Check::WriteTotal), Refusal::Length)?;
        let checked = if position.starts() && checks.contains(Check::WriteRange) { total } else { len };
        if total > 0 {
            let address = address.wrapping_add(message.received.into());
            let place = host.memory.remote(self.pd, rkey, Access::Write, address, checked).ok_or(Refusal::Key)?;
            host.write(place, packet.payload);
        }
        Ok(())
    }

    /// Executes a request of one packet that has a response of its own.
    fn take_single(&mut self, host: &mut Host, operation: Operation, packet: &Packet<'_>) -> Result<(), Refusal> {
        require(self.settings.max_dest_rd_atomic > 0, Refusal::Misuse)?;
        let reth = packet.headers.reth.unwrap_or_default();
        let body = match operation {
            Operation::Read => {
                require(reth.len <= MAX_MESSAGE, Refusal::Length)?;
                require(self.may_read(host, &reth), Refusal::Key)?;
                Body::Read(Reading::of(reth))
            }
            Operation::Flush => self.flush(host, &reth, packet)?,
            Operation::AtomicWrite => {
                require(reth.len == 8, Refusal::Length)?;
                require(reth.address.is_multiple_of(8), Refusal::Misuse)?;
                let place = host.memory.remote(self.pd, reth.rkey, Access::Write, reth.address, 8);
                host.write(place.ok_or(Refusal::Key)?, packet.payload);
                Body::Read(Reading::default())
            }
            _ => self.atomic(host, operation, packet)?,
        };
        let psn = packet.bth.psn;
        self.responder.expected = psn + self.span(&body);
        self.responder.msn = self.responder.msn + 1;
        if self.responder.saved.len() >= self.settings.max_dest_rd_atomic.max(host.policy.least_depth).into() {
            self.responder.saved.pop_front();
        }
        self.responder.saved.push_back(Saved { psn, operation, body });
        self.answer(host, psn, body);
        Ok(())
    }

    fn may_read(&self, host: &Host, reth: &Reth) -> bool {
        reth.len == 0 || host.memory.remote(self.pd, reth.rkey, Access::Read, reth.address, reth.len).is_some()
    }

    fn flush(&self, host: &Host, reth: &Reth, packet: &Packet<'_>) -> Result<Body, Refusal> {
        const PERSISTENCE: u8 = 2;
        let feth = packet.headers.feth.unwrap_or_default();
        let granted = match feth.selectivity() {
            0 => host.memory.remote(self.pd, reth.rkey, Access::Flush, reth.address, reth.len).is_some(),
            1 => host.memory.granted(self.pd, reth.rkey, Access::Flush).is_some(),
            _ => return Err(Refusal::Opcode),
        };
        // No region here is persistent.
        require(granted && feth.placement() & PERSISTENCE == 0, Refusal::Key)?;
        Ok(Body::Read(Reading::default()))
    }

    fn atomic(&self, host: &mut Host, operation: Operation, packet: &Packet<'_>) -> Result<Body, Refusal> {
        let operands = packet.headers.atomic.unwrap_or_default();
        require(operands.address.is_multiple_of(8), Refusal::Misuse)?;
        let place = host.memory.remote(self.pd, operands.rkey, Access::Atomic, operands.address, 8);
        let place = place.ok_or(Refusal::Key)?;
        let original = host.memory.word(place);
        let new = match operation {
            Operation::FetchAdd => original.wrapping_add(operands.swap_or_add),
            _ if original == operands.compare => operands.swap_or_add,
            _ => original,
        };
        host.write(place, &new.to_le_bytes());
        Ok(Body::Atomic(original))
    }

    /// Answers a duplicate without executing it. A faulty one is dropped.
    fn handle_duplicate(&mut self, host: &Host, packet: &Packet<'_>) {
        let Some(operation) = packet.bth.opcode.operation().filter(|_| self.length_suits(host, packet)) else { return };
        if matches!(operation, Operation::Send | Operation::Write) {
            if packet.bth.ack_request || host.policy.ack_every_duplicate {
                self.acknowledge(host);
            }
            return;
        }
        let psn = packet.bth.psn;
        let covers = |saved: &&Saved| (0..self.span(&saved.body) as i32).contains(&psn.since(saved.psn));
        let Some(&saved) = self.responder.saved.iter().rfind(covers) else { return };
        let body = match saved.body {
            _ if saved.operation != operation => None,
            Body::Read(original) if operation == Operation::Read => {
                self.read_again(host, &original.reth, psn.since(saved.psn) as u32, packet)
            }
            Body::Read(empty) => Some(Body::Read(Reading { duplicate: true, ..empty })),
            first_answer => Some(first_answer),
        };
        if let Some(body) = body {
            self.answer_again(host, psn, body);
        }
    }

    /// The answer to a duplicate READ that starts `skipped` responses into the original.
    fn read_again(&self, host: &Host, original: &Reth, skipped: u32, packet: &Packet<'_>) -> Option<Body> {
        let (reth, offset) = (packet.headers.reth?, skipped * self.settings.mtu.bytes());
        let inside = reth.len <= original.len - offset
            && (original.len == 0 || reth.address == original.address.wrapping_add(offset.into()));
        let continues = skipped > 0 && reth.len > 0 && !host.policy.resume_afresh;
        (inside && self.may_read(host, &reth)).then_some(Body::Read(Reading {
            duplicate: true,
            continues,
            ..Reading::of(reth)
        }))
    }
}
