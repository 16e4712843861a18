//! The transport packet: BTH, extension headers and payload.

use super::{Aeth, Bth, Headers, Msn, Opcode, PKey, Psn, Qpn, Syndrome};

/// A transport packet, which borrows its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    /// The base transport header.
    pub bth: Bth,
    /// The extension headers.
    pub headers: Headers,
    /// The payload, without pad.
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// A packet with the headers that `opcode` implies and the pad count that `payload` needs.
    pub fn new(opcode: Opcode, dest_qp: Qpn, psn: Psn, payload: &'a [u8]) -> Self {
        let pad_count = (payload.len().wrapping_neg() % 4) as u8;
        Self { bth: Bth { pad_count, ..Bth::new(opcode, dest_qp, psn) }, headers: Headers::for_opcode(opcode), payload }
    }

    /// A congestion notification, which tells `dest_qp` to slow down. `pkey` is that of the marked packet.
    pub fn cnp(dest_qp: Qpn, pkey: PKey) -> Self {
        let bth = Bth { becn: true, pkey, ..Bth::new(Opcode::CNP, dest_qp, Psn::new(0)) };
        Self { bth, headers: Headers::default(), payload: &[0; 16] }
    }

    /// An ACK or a NAK.
    pub fn acknowledge(dest_qp: Qpn, psn: Psn, syndrome: Syndrome, msn: Msn) -> Self {
        let headers = Headers { aeth: Some(Aeth { syndrome, msn }), ..Headers::default() };
        Self { bth: Bth::new(Opcode::ACK, dest_qp, psn), headers, payload: &[] }
    }
}
