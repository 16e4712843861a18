//! Valid frames.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::wire::{
    Aeth, AtomicEth, Bth, Deth, Feth, Framing, Headers, Mac, Msn, Mtu, Opcode, Operation, PKey, Packet, Position, Psn,
    Qpn, RKey, Reth, Route, Service, Vlan,
};

/// Choices, read from bytes. When those run out, every choice is 0.
struct Entropy<'a>(&'a [u8]);

impl Entropy<'_> {
    fn bits(&mut self, bits: u32) -> u64 {
        let (own, rest) = self.0.split_at(self.0.len().min(bits.div_ceil(8) as usize));
        self.0 = rest;
        own.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte)) & u64::MAX >> (64 - bits)
    }

    fn word(&mut self, bits: u32) -> u32 {
        self.bits(bits) as u32
    }

    fn byte(&mut self, bits: u32) -> u8 {
        self.bits(bits) as u8
    }

    fn flag(&mut self) -> bool {
        self.bits(1) == 1
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.bits(16) as usize % options.len()]
    }

    /// A host, with addresses from the ranges that are set aside for documentation.
    fn host(&mut self, is_ipv4: bool, parity: u8) -> (Mac, IpAddr) {
        let number = (self.byte(6) << 1 | parity) + 1;
        let address = match is_ipv4 {
            true => Ipv4Addr::new(192, 0, 2, number).into(),
            false => Ipv6Addr::new(0x2001, 0xDB8, 0, 0, 0, 0, 0, number.into()).into(),
        };
        (Mac([2, 0, 0, 0, 0, number]), address)
    }

    fn route(&mut self, framing: Framing) -> Route {
        let is_ipv4 = framing == Framing::Ipv4 || framing == Framing::V1 && self.flag();
        let (source, destination) = (self.host(is_ipv4, 0), self.host(is_ipv4, 1));
        let vlan = Vlan { id: 1 + self.word(12) as u16 % 4094, priority: self.byte(3), drop_eligible: false };
        Route {
            vlan: (self.byte(2) == 3).then_some(vlan),
            traffic_class: self.byte(8),
            hop_limit: self.byte(8).max(1),
            flow_label: if framing == Framing::Ipv4 { 0 } else { self.word(20) },
            ip_id: if framing == Framing::Ipv4 { self.word(16) as u16 } else { 0 },
            source_port: if framing == Framing::V1 { 0 } else { 0xC000 | self.word(14) as u16 },
            ..Route::new(framing, source, destination)
        }
    }

    fn payload_len(&mut self, opcode: Opcode) -> u32 {
        let mtu = self.pick(&[Mtu::B256, Mtu::B256, Mtu::B256, Mtu::B512, Mtu::B1024, Mtu::B4096]).bytes();
        let any = self.word(16) % (mtu + 1);
        let len = self.pick(&[any % 9, any, any, mtu]);
        match (opcode.operation(), opcode.position()) {
            (Some(Operation::AtomicWrite), _) => 8,
            (Some(Operation::Send | Operation::Write | Operation::ReadResponse), position) => match position {
                Position::First | Position::Middle => mtu,
                Position::Last => len.max(1),
                Position::Only => len,
            },
            _ => 0,
        }
    }

    fn headers(&mut self, opcode: Opcode, len: u32) -> Headers {
        let (implied, operation) = (Headers::for_opcode(opcode), opcode.operation());
        let (address, rkey) = (self.bits(63), RKey(self.word(32)));
        let aligned = address & !7;
        let reth = match (operation, opcode.position()) {
            (Some(Operation::Write), Position::First) => Reth { address, rkey, len: len + 1 + self.word(30) },
            (Some(Operation::Write), _) => Reth { address, rkey, len },
            (Some(Operation::AtomicWrite), _) => Reth { address: aligned, rkey, len },
            _ => Reth { address, rkey, len: self.word(31) },
        };
        let code = self.byte(5);
        let is_ack = operation == Some(Operation::Acknowledge);
        let syndrome = if is_ack { self.pick(&[code, 0x20 | code, 0x60 | code & 3]) } else { code };
        Headers {
            rdeth: implied.rdeth.map(|_| self.word(24)),
            deth: implied.deth.map(|_| Deth { qkey: self.word(32), reserved: 0, source_qp: Qpn::new(self.word(24)) }),
            xrceth: implied.xrceth.map(|_| self.word(24)),
            feth: implied.feth.map(|_| Feth(self.pick(&[0x01, 0x02, 0x11, 0x12]))),
            reth: implied.reth.and(Some(reth)),
            atomic: implied.atomic.map(|_| AtomicEth {
                address: aligned,
                rkey,
                swap_or_add: self.bits(64),
                compare: self.bits(64),
            }),
            aeth: implied.aeth.map(|_| Aeth { syndrome: syndrome.into(), msn: Msn::new(self.word(24)) }),
            original: implied.original.map(|_| self.bits(64)),
            immediate: implied.immediate.map(|_| self.word(32)),
            invalidate: implied.invalidate.map(|_| RKey(self.word(32))),
        }
    }
}

/// A valid frame in parts, so that a test can compare a parser's reading with what was meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sample {
    /// The fields below the transport.
    pub route: Route,
    /// The base transport header.
    pub bth: Bth,
    /// The extension headers.
    pub headers: Headers,
    /// The payload, without pad.
    pub payload: Vec<u8>,
}

impl Sample {
    /// The frame that these bytes choose, of any defined opcode and any framing.
    pub fn from_entropy(bytes: &[u8]) -> Self {
        let mut entropy = Entropy(bytes);
        let opcode = entropy.pick(&Opcode::defined().collect::<Vec<_>>());
        let framing = entropy.pick(Self::framings(opcode));
        Self::of(opcode, framing, entropy.0)
    }

    /// The framings in which an opcode has a meaning.
    pub fn framings(opcode: Opcode) -> &'static [Framing] {
        &[Framing::Ipv4, Framing::Ipv6, Framing::V1][..if opcode == Opcode::CNP { 2 } else { 3 }]
    }

    /// The frame of this opcode and framing that these bytes choose.
    pub fn of(opcode: Opcode, framing: Framing, bytes: &[u8]) -> Self {
        let mut entropy = Entropy(bytes);
        let route = entropy.route(framing);
        // QPs 0 and 1 are for management, and the last is for multicast.
        let (qpn, pkey) = (Qpn::new(2 + entropy.word(24) % 0xFF_FFFD), PKey(0xFFFF - entropy.word(14) as u16));
        if opcode == Opcode::CNP {
            let Packet { bth, headers, payload } = Packet::cnp(qpn, pkey);
            return Self { route, bth, headers, payload: payload.into() };
        }
        let len = entropy.payload_len(opcode);
        let (first, step) = (entropy.byte(8), entropy.byte(8));
        let payload: Vec<_> = (0..len).map(|index| first.wrapping_add(step.wrapping_mul(index as u8))).collect();
        let mut bth = Packet::new(opcode, qpn, Psn::new(entropy.word(24)), &payload).bth;
        let headers = entropy.headers(opcode, len);
        let is_reliable = !matches!(opcode.service(), Service::Uc | Service::Ud);
        let takes_receive = opcode.operation() == Some(Operation::Send) || headers.immediate.is_some();
        bth.pkey = pkey;
        bth.ack_request = entropy.flag() && is_reliable && !opcode.is_response();
        bth.solicited = entropy.flag() && takes_receive && opcode.position().ends();
        Self { route, bth, headers, payload }
    }

    /// The transport packet.
    pub fn packet(&self) -> Packet<'_> {
        Packet { bth: self.bth, headers: self.headers, payload: &self.payload }
    }

    /// The Ethernet frame, without FCS.
    pub fn frame(&self) -> Vec<u8> {
        self.packet().build(&self.route)
    }
}
