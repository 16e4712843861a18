//! Works out why an ICRC is wrong.
//!
//! A CRC is linear: the difference between the carried and the right value depends only on which bits differed, and
//! on how many bytes followed them. Running that difference backwards to a field gives the bits that differed there.

use std::fmt;

use super::icrc::{Covered, LRH_LEN, resume};
use super::{Framing, IcrcMistake};

/// CRC-32's polynomial. Polynomials here are reflected: the top bit is x^0.
const POLYNOMIAL: u32 = 0xEDB8_8320;
const ONE: u32 = 1 << 31;

/// Why a frame's ICRC is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IcrcCause {
    /// The sender made a well-known mistake.
    Mistake(IcrcMistake),
    /// The sender did not mask this one field.
    MissingMask(&'static str),
    /// The sender left out the eight bytes of ones that come first.
    MissingPrefix,
    /// It is right for this UDP source port.
    SourcePort(u16),
    /// It is right for this IPv4 identification.
    IpId(u16),
}

impl IcrcCause {
    pub(super) fn find(covered: &Covered<'_>, carried: u32) -> Option<Self> {
        let (right, bytes) = (covered.compute(0).0, covered.bytes);
        if carried == right {
            return None;
        }
        if carried == 0 || carried == right.swap_bytes() {
            return Some(Self::Mistake(if carried == 0 { IcrcMistake::Zero } else { IcrcMistake::ByteSwapped }));
        }
        // What the CRC of the sender saw in the four bytes at `offset`, given that it differed nowhere else.
        let difference = |offset: usize| rewind(carried ^ right, bytes.len().saturating_sub(offset)).to_le_bytes();
        let solve = |offset: usize| match (difference(offset), bytes.get(offset..offset + 2)?) {
            ([high, low, 0, 0], field) => Some(u16::from_be_bytes([field[0] ^ high, field[1] ^ low])),
            _ => None,
        };
        // A port comes first: a mirror spoils every frame of a capture so, and the other causes cost a pass each.
        let port = || (covered.framing != Framing::V1).then(|| solve(covered.bth_offset - 8)).flatten();
        let mistake = || IcrcMistake::ALL.into_iter().find(|&mistake| covered.mistaken(mistake) == carried);
        let (head, len) = covered.masked_head();
        let with_head = |head: &[u8]| resume(resume(0, head), &bytes[covered.head_len()..]) == carried;
        let unmasked = |(_, offset, width): &(&str, usize, usize)| {
            let (mut head, field) = (head, *offset..offset + width);
            bytes.get(field.clone()).is_some_and(|value| {
                head[LRH_LEN..][field].copy_from_slice(value);
                with_head(&head[..len])
            })
        };
        (port().map(Self::SourcePort))
            .or_else(|| variant_fields(covered).find(unmasked).map(|(name, ..)| Self::MissingMask(name)))
            .or_else(|| mistake().map(Self::Mistake))
            .or_else(|| with_head(&head[LRH_LEN..len]).then_some(Self::MissingPrefix))
            .or_else(|| (covered.framing == Framing::Ipv4).then(|| solve(4)).flatten().map(Self::IpId))
    }
}

impl fmt::Display for IcrcCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mistake(IcrcMistake::ByteSwapped) => f.write_str("its byte order is reversed"),
            Self::Mistake(IcrcMistake::PadLeftOut) => f.write_str("the pad bytes were left out of it"),
            Self::Mistake(IcrcMistake::Unmasked) => f.write_str("no variant field was masked"),
            Self::Mistake(IcrcMistake::Crc32c) => f.write_str("it is a CRC-32C, not a CRC-32"),
            Self::Mistake(IcrcMistake::Zero) => f.write_str("it is zero, so it was never computed"),
            Self::MissingMask(field) => write!(f, "the mask over {field} is missing"),
            Self::MissingPrefix => f.write_str("the eight leading 0xFF bytes were left out of it"),
            Self::SourcePort(port) => write!(f, "it is right for UDP source port {port}"),
            Self::IpId(id) => write!(f, "it is right for IPv4 identification {id}"),
        }
    }
}

/// The name, offset and width of each masked field.
fn variant_fields(covered: &Covered<'_>) -> impl Iterator<Item = (&'static str, usize, usize)> {
    let network: &[_] = match covered.framing {
        Framing::Ipv4 => &[("DSCP and ECN", 1, 1), ("the TTL", 8, 1), ("the IPv4 checksum", 10, 2)],
        Framing::Ipv6 | Framing::V1 => &[("the traffic class and flow label", 0, 4), ("the hop limit", 7, 1)],
    };
    let udp = (covered.framing != Framing::V1).then_some(("the UDP checksum", covered.bth_offset - 2, 2));
    network.iter().copied().chain(udp).chain([("byte 4 of the BTH", covered.bth_offset + 4, 1)])
}

const fn multiply(left: u32, mut right: u32) -> u32 {
    let (mut product, mut bit) = (0, ONE);
    while bit != 0 {
        product ^= if left & bit != 0 { right } else { 0 };
        right = right >> 1 ^ if right & 1 != 0 { POLYNOMIAL } else { 0 };
        bit >>= 1;
    }
    product
}

/// Entry n takes the CRC register back over 2^n zero bytes.
const REWINDS: [u32; 17] = {
    let one_bit = POLYNOMIAL << 1 | 1;
    let two_bits = multiply(one_bit, one_bit);
    let four_bits = multiply(two_bits, two_bits);
    let (mut table, mut index) = ([multiply(four_bits, four_bits); 17], 1);
    while index < table.len() {
        table[index] = multiply(table[index - 1], table[index - 1]);
        index += 1;
    }
    table
};

/// The register that becomes `register` after `len` zero bytes.
fn rewind(register: u32, len: usize) -> u32 {
    let steps = REWINDS.iter().enumerate().filter(|(bit, _)| len >> bit & 1 != 0);
    steps.fold(register, |register, (_, &step)| multiply(register, step))
}
