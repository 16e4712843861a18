//! Opcodes, and the headers and payload that each implies.

use std::fmt;

use enumset::{EnumSet, EnumSetType};

/// The first byte of the BTH. It can hold any value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Opcode(pub u8);

/// The top three bits of an opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    /// Reliable connection.
    Rc,
    /// Unreliable connection.
    Uc,
    /// Reliable datagram.
    Rd,
    /// Unreliable datagram.
    Ud,
    /// Congestion notification.
    Cnp,
    /// Extended reliable connection.
    Xrc,
    /// A manufacturer's own.
    Vendor,
}

/// Where a packet stands in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Position {
    /// The first of several.
    First,
    /// Neither first nor last.
    Middle,
    /// The last of several.
    Last,
    /// The whole message.
    Only,
}

impl Position {
    /// The position of packet `index` among `count`.
    pub fn of(index: u32, count: u32) -> Self {
        match (index == 0, index + 1 == count) {
            (true, true) => Self::Only,
            (true, false) => Self::First,
            (false, true) => Self::Last,
            (false, false) => Self::Middle,
        }
    }

    /// First or Only.
    pub fn starts(self) -> bool {
        matches!(self, Self::First | Self::Only)
    }

    /// Last or Only.
    pub fn ends(self) -> bool {
        matches!(self, Self::Last | Self::Only)
    }
}

/// What a packet does, whatever its service and position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    /// SEND.
    Send,
    /// RDMA WRITE.
    Write,
    /// RDMA READ request.
    Read,
    /// RDMA READ response.
    ReadResponse,
    /// ACK or NAK.
    Acknowledge,
    /// The answer to an atomic.
    AtomicAcknowledge,
    /// Compare and swap.
    CmpSwap,
    /// Fetch and add.
    FetchAdd,
    /// RD's resynchronisation.
    Resync,
    /// FLUSH.
    Flush,
    /// ATOMIC WRITE.
    AtomicWrite,
    /// RoCEv2 congestion notification.
    Cnp,
}

impl Operation {
    /// Whether a responder sends it.
    #[inline]
    pub fn is_response(self) -> bool {
        matches!(self, Self::ReadResponse | Self::Acknowledge | Self::AtomicAcknowledge)
    }
}

/// An extension header, in wire order.
#[derive(Debug, EnumSetType)]
pub enum Header {
    /// Reliable datagram.
    Rdeth,
    /// Datagram.
    Deth,
    /// XRC.
    Xrceth,
    /// FLUSH.
    Feth,
    /// RDMA.
    Reth,
    /// Atomic operands.
    AtomicEth,
    /// Acknowledgement.
    Aeth,
    /// Atomic result.
    AtomicAckEth,
    /// Immediate data.
    Immediate,
    /// The key to invalidate.
    Ieth,
}

#[derive(Clone, Copy)]
struct Row(&'static str, Operation, Position, &'static [Header]);

const fn row(low_bits: u8) -> Option<Row> {
    use Header::*;
    use Operation::*;
    use Position::*;
    Some(match low_bits {
        0x00 => Row("send-first", Send, First, &[]),
        0x01 => Row("send-middle", Send, Middle, &[]),
        0x02 => Row("send-last", Send, Last, &[]),
        0x03 => Row("send-last-imm", Send, Last, &[Immediate]),
        0x04 => Row("send-only", Send, Only, &[]),
        0x05 => Row("send-only-imm", Send, Only, &[Immediate]),
        0x06 => Row("write-first", Write, First, &[Reth]),
        0x07 => Row("write-middle", Write, Middle, &[]),
        0x08 => Row("write-last", Write, Last, &[]),
        0x09 => Row("write-last-imm", Write, Last, &[Immediate]),
        0x0A => Row("write-only", Write, Only, &[Reth]),
        0x0B => Row("write-only-imm", Write, Only, &[Reth, Immediate]),
        0x0C => Row("read", Read, Only, &[Reth]),
        0x0D => Row("read-first", ReadResponse, First, &[Aeth]),
        0x0E => Row("read-middle", ReadResponse, Middle, &[]),
        0x0F => Row("read-last", ReadResponse, Last, &[Aeth]),
        0x10 => Row("read-only", ReadResponse, Only, &[Aeth]),
        0x11 => Row("ack", Acknowledge, Only, &[Aeth]),
        0x12 => Row("atomic-ack", AtomicAcknowledge, Only, &[Aeth, AtomicAckEth]),
        0x13 => Row("cmp-swap", CmpSwap, Only, &[AtomicEth]),
        0x14 => Row("fetch-add", FetchAdd, Only, &[AtomicEth]),
        0x15 => Row("resync", Resync, Only, &[]),
        0x16 => Row("send-last-inv", Send, Last, &[Ieth]),
        0x17 => Row("send-only-inv", Send, Only, &[Ieth]),
        0x1C => Row("flush", Flush, Only, &[Feth, Reth]),
        0x1D => Row("atomic-write", AtomicWrite, Only, &[Reth]),
        _ => return None,
    })
}

static ROWS: [Option<Row>; 256] = {
    let mut rows = [None; 256];
    let mut value = 0;
    while value < 256 {
        rows[value] = match value {
            0x00..=0x14 | 0x16..=0x2B | 0x40..=0x55 | 0x64 | 0x65 | 0xA0..=0xB4 | 0xB6 | 0xB7 => {
                row(value as u8 & 0x1F)
            }
            0x81 => Some(Row("cnp", Operation::Cnp, Position::Only, &[])),
            _ => None,
        };
        value += 1;
    }
    rows
};

impl Opcode {
    /// RC Acknowledge, which also carries every NAK.
    pub const ACK: Self = Self(0x11);
    /// RC ATOMIC Acknowledge.
    pub const ATOMIC_ACK: Self = Self(0x12);
    /// RC READ request.
    pub const READ: Self = Self(0x0C);
    /// RC SEND Only.
    pub const SEND_ONLY: Self = Self(0x04);
    /// RC WRITE Only.
    pub const WRITE_ONLY: Self = Self(0x0A);
    /// UD SEND Only, which carries CM messages.
    pub const UD_SEND_ONLY: Self = Self(0x64);
    /// The RoCEv2 congestion notification.
    pub const CNP: Self = Self(0x81);

    /// The RC opcode for a packet, with immediate data or a key to invalidate if `extra` names that header.
    pub fn rc(operation: Operation, position: Position, extra: Option<Header>) -> Option<Self> {
        (0..0x20).map(Self).find(|opcode| {
            opcode.row().is_some_and(|Row(_, own_operation, own_position, headers)| {
                let own_extra = headers.last().filter(|last| matches!(last, Header::Immediate | Header::Ieth));
                (*own_operation, *own_position, own_extra) == (operation, position, extra.as_ref())
            })
        })
    }

    /// The opcode that displays as `name`.
    pub fn named(name: &str) -> Option<Self> {
        Self::defined().find(|opcode| opcode.to_string() == name)
    }

    /// Every opcode that has a meaning on RoCE.
    pub fn defined() -> impl Iterator<Item = Self> {
        (0..=255).map(Self).filter(|opcode| opcode.row().is_some())
    }

    fn row(self) -> Option<&'static Row> {
        ROWS[usize::from(self.0)].as_ref()
    }

    /// The transport service.
    #[inline]
    pub fn service(self) -> Service {
        use Service::*;
        [Rc, Uc, Rd, Ud, Cnp, Xrc, Vendor, Vendor][usize::from(self.0 >> 5)]
    }

    /// The operation, unless the opcode is reserved or a vendor's.
    #[inline]
    pub fn operation(self) -> Option<Operation> {
        self.row().map(|row| row.1)
    }

    /// The position; Only for a reserved opcode.
    #[inline]
    pub fn position(self) -> Position {
        self.row().map_or(Position::Only, |row| row.2)
    }

    /// Whether a responder sends it.
    #[inline]
    pub fn is_response(self) -> bool {
        self.operation().is_some_and(Operation::is_response)
    }

    /// The length of the extension headers.
    #[inline]
    pub(super) fn headers_len(self) -> usize {
        let len = |header| match header {
            Header::AtomicEth => 28,
            Header::Reth => 16,
            Header::Deth | Header::AtomicAckEth => 8,
            _ => 4,
        };
        self.headers().iter().map(len).sum()
    }

    /// The extension headers that follow the BTH.
    #[inline]
    pub fn headers(self) -> EnumSet<Header> {
        let Some(Row(_, operation, _, own)) = self.row() else { return EnumSet::empty() };
        let of_service = match (self.service(), operation.is_response()) {
            (Service::Rd, true) => Header::Rdeth.into(),
            (Service::Rd, false) => Header::Rdeth | Header::Deth,
            (Service::Ud, _) => Header::Deth.into(),
            (Service::Xrc, false) => Header::Xrceth.into(),
            _ => EnumSet::empty(),
        };
        own.iter().fold(of_service, |headers, &header| headers | header)
    }
}

impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(Row(name, ..)) = self.row() else { return write!(f, "opcode-{:#04x}", self.0) };
        let prefix = ["", "uc-", "rd-", "ud-", "", "xrc-", "", ""][usize::from(self.0 >> 5)];
        write!(f, "{prefix}{name}")
    }
}
