//! A management datagram as bytes, and where its fields lie.

use super::{QP1, QP1_QKEY};
use crate::wire::{Deth, Opcode, Packet, ParseError, Psn};

/// A run of bits in a MAD.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    first_bit: usize,
    bits: usize,
}

impl Field {
    /// The base version, 1.
    pub const BASE_VERSION: Self = Self::header(0, 1);
    /// The management class, 7 for the CM.
    pub const CLASS: Self = Self::header(1, 1);
    /// The class version, 2.
    pub const CLASS_VERSION: Self = Self::header(2, 1);
    /// The method, 3 (Send) for replies too.
    pub const METHOD: Self = Self::header(3, 1);
    /// The status, 0.
    pub const STATUS: Self = Self::header(4, 2);
    /// The transaction id.
    pub const TRANSACTION: Self = Self::header(8, 8);
    /// The attribute id, which names the message.
    pub const ATTRIBUTE: Self = Self::header(16, 2);

    const HEADER_LEN: usize = 24;

    const fn header(offset: usize, len: usize) -> Self {
        Self { first_bit: 8 * offset, bits: 8 * len }
    }

    /// Whole bytes, counted from the end of the MAD header.
    pub(super) const fn bytes(offset: usize, len: usize) -> Self {
        Self::header(Self::HEADER_LEN + offset, len)
    }

    /// The bits under `mask` in one byte, counted from the end of the MAD header.
    pub(super) const fn masked(offset: usize, mask: u8) -> Self {
        Self {
            first_bit: 8 * (Self::HEADER_LEN + offset) + mask.leading_zeros() as usize,
            bits: mask.count_ones() as usize,
        }
    }

    /// Each bit's byte and mask, most significant first.
    fn places(self) -> impl DoubleEndedIterator<Item = (usize, u8)> {
        (self.first_bit..self.first_bit + self.bits).map(|bit| (bit / 8, 0x80 >> (bit % 8)))
    }
}

/// A management datagram, legal or not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mad(pub [u8; Self::LEN]);

impl Mad {
    /// The size of every MAD.
    pub const LEN: usize = 256;

    /// The header fields that are the same in every CM message, with their names and values.
    pub const CM_HEADER: [(&'static str, Field, u128); 5] = [
        ("base version", Field::BASE_VERSION, 1),
        ("management class", Field::CLASS, 7),
        ("class version", Field::CLASS_VERSION, 2),
        ("method", Field::METHOD, 3),
        ("status", Field::STATUS, 0),
    ];

    /// Reads the payload of a packet to QP 1. An error's offset counts from the start of the payload.
    pub fn parse(payload: &[u8]) -> Result<Self, ParseError> {
        payload.try_into().map(Self).map_err(|_| ParseError {
            field: "MAD",
            offset: 0,
            problem: "is not 256 bytes long",
        })
    }

    /// The MAD in a UD SEND Only to QP 1, whatever its Q_Key.
    pub fn in_packet(packet: &Packet<'_>) -> Option<Self> {
        let to_qp1 = packet.bth.opcode == Opcode::UD_SEND_ONLY && packet.bth.dest_qp == QP1;
        Self::parse(packet.payload).ok().filter(|_| to_qp1)
    }

    /// The packet that carries this from QP 1 to QP 1.
    pub fn packet(&self, psn: Psn) -> Packet<'_> {
        let mut packet = Packet::new(Opcode::UD_SEND_ONLY, QP1, psn, &self.0);
        packet.headers.deth = Some(Deth { qkey: QP1_QKEY, reserved: 0, source_qp: QP1 });
        packet
    }

    /// Whether the management class is the CM's.
    pub fn is_cm(&self) -> bool {
        self.get(Field::CLASS) == 7
    }

    /// A field's value.
    pub fn get(&self, field: Field) -> u128 {
        field.places().fold(0, |value, (byte, mask)| value << 1 | u128::from(self.0[byte] & mask != 0))
    }

    /// Sets a field to as many low bits of `value` as it holds.
    pub fn set(&mut self, field: Field, value: impl Into<u128>) {
        let value = value.into();
        for (index, (byte, mask)) in field.places().rev().enumerate() {
            self.0[byte] = self.0[byte] & !mask | if value >> index & 1 == 1 { mask } else { 0 };
        }
    }
}
