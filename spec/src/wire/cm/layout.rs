//! The two long messages, REQ and REP, field by field.

use std::net::{IpAddr, Ipv6Addr};

use super::{Field, Mad, ServiceId};
use crate::wire::route::gid;
use crate::wire::{Mtu, PKey, Psn, Qpn};

/// Converts between a type and the bits of a field.
trait Bits {
    fn from_field(bits: u128) -> Self;
    fn to_field(self) -> u128;
}

macro_rules! bits {
    ($($type:ty: $from:expr, $to:expr;)*) => {
        $(impl Bits for $type {
            fn from_field(bits: u128) -> Self {
                $from(bits)
            }
            fn to_field(self) -> u128 {
                $to(self)
            }
        })*
    };
}

bits! {
    bool: |bits| bits != 0, u128::from;
    u8: |bits| bits as u8, u128::from;
    u16: |bits| bits as u16, u128::from;
    u64: |bits| bits as u64, u128::from;
    Qpn: |bits| Qpn::new(bits as u32), |qpn: Qpn| qpn.get().into();
    Psn: |bits| Psn::new(bits as u32), |psn: Psn| psn.get().into();
    PKey: |bits| PKey(bits as u16), |pkey: PKey| pkey.0.into();
    ServiceId: |bits| ServiceId(bits as u64), |service: ServiceId| service.0.into();
    IpAddr: |bits| Ipv6Addr::from_bits(bits).to_canonical(), |address| gid(address).to_bits();
}

/// Declares a struct whose members each lie in one field of a MAD.
macro_rules! layout {
    ($(#[$doc:meta])* $name:ident { $($(#[$member_doc:meta])* $member:ident: $type:ty = $field:expr,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name {
            $($(#[$member_doc])* pub $member: $type,)*
        }

        impl $name {
            pub(super) fn parse(mad: &Mad) -> Self {
                Self { $($member: Bits::from_field(mad.get($field)),)* }
            }

            pub(super) fn emit(&self, mad: &mut Mad) {
                $(mad.set($field, self.$member.to_field());)*
            }
        }

        impl Default for $name {
            /// Every field zero.
            fn default() -> Self {
                Self::parse(&Mad([0; Mad::LEN]))
            }
        }
    };
}

layout! {
    /// A request for a connection, with its primary path.
    Req {
        /// The service asked for.
        service: ServiceId = Field::bytes(8, 8),
        /// The sender's adapter.
        guid: u64 = Field::bytes(16, 8),
        /// The sender's QP.
        qpn: Qpn = Field::bytes(32, 3),
        /// How many READs and atomics the sender holds as a responder.
        responder_resources: u8 = Field::bytes(35, 1),
        /// How many READs and atomics the sender may have pending.
        initiator_depth: u8 = Field::bytes(39, 1),
        /// The time code within which the receiver answers this REQ.
        remote_timeout: u8 = Field::masked(43, 0xF8),
        /// The transport service: 0 is RC, 1 UC, 2 RD and 3 extended.
        transport: u8 = Field::masked(43, 0x06),
        /// Whether the sender gives credits.
        flow_control: bool = Field::masked(43, 0x01),
        /// The first PSN that the sender expects to receive.
        psn: Psn = Field::bytes(44, 3),
        /// The time code within which the sender answers a REP.
        local_timeout: u8 = Field::masked(47, 0xF8),
        /// The retry count for the receiver's QP.
        retry: u8 = Field::masked(47, 0x07),
        /// The partition.
        pkey: PKey = Field::bytes(48, 2),
        /// The path MTU's code, legal from 1 to 5.
        mtu_code: u8 = Field::masked(50, 0xF0),
        /// The RNR retry count for the receiver's QP.
        rnr_retry: u8 = Field::masked(50, 0x07),
        /// How often either side may resend a CM message.
        max_retries: u8 = Field::masked(51, 0xF0),
        /// The sender's LID, which RoCE ignores.
        local_lid: u16 = Field::bytes(52, 2),
        /// The receiver's LID, which RoCE ignores.
        remote_lid: u16 = Field::bytes(54, 2),
        /// The sender's GID. An IPv4-mapped one reads as its IPv4 address.
        local_gid: IpAddr = Field::bytes(56, 16),
        /// The receiver's GID.
        remote_gid: IpAddr = Field::bytes(72, 16),
        /// The path's traffic class.
        traffic_class: u8 = Field::bytes(92, 1),
        /// The path's hop limit.
        hop_limit: u8 = Field::bytes(93, 1),
        /// The path's service level.
        service_level: u8 = Field::masked(94, 0xF0),
        /// The ACK timeout code for the receiver's QP.
        ack_timeout: u8 = Field::masked(95, 0xF8),
    }
}

layout! {
    /// The acceptance of a request.
    Rep {
        /// The sender's QP.
        qpn: Qpn = Field::bytes(12, 3),
        /// The first PSN that the sender expects to receive.
        psn: Psn = Field::bytes(20, 3),
        /// How many READs and atomics the sender holds as a responder.
        responder_resources: u8 = Field::bytes(24, 1),
        /// How many READs and atomics the sender may have pending.
        initiator_depth: u8 = Field::bytes(25, 1),
        /// The time code within which the sender's QP acknowledges.
        ack_delay: u8 = Field::masked(26, 0xF8),
        /// Whether the sender gives credits.
        flow_control: bool = Field::masked(26, 0x01),
        /// The RNR retry count for the receiver's QP.
        rnr_retry: u8 = Field::masked(27, 0xE0),
        /// The sender's adapter.
        guid: u64 = Field::bytes(28, 8),
    }
}

impl Req {
    /// The path MTU, if its code is legal.
    pub fn mtu(&self) -> Option<Mtu> {
        Mtu::ALL.into_iter().find(|mtu| mtu.code() == self.mtu_code)
    }
}
