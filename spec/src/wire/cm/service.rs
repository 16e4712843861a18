//! How RDMA CM maps IP addresses and ports onto a REQ.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{Field, Mad};

/// The service that a REQ asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ServiceId(pub u64);

impl ServiceId {
    const IP_PREFIX: u64 = 1 << 24;
    const TCP: u64 = 0x06 << 16;

    /// A port in the TCP port space, which RC connections use.
    pub const fn tcp(port: u16) -> Self {
        Self(Self::IP_PREFIX | Self::TCP | port as u64)
    }

    /// The port, in any port space, if this is an IP service.
    pub fn port(self) -> Option<u16> {
        (self.0 >> 24 << 24 == Self::IP_PREFIX).then_some(self.0 as u16)
    }
}

/// The start of the private data in a REQ for an IP service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpHeader {
    /// The active side's port.
    pub source_port: u16,
    /// The active side's address.
    pub source: IpAddr,
    /// The passive side's address.
    pub destination: IpAddr,
}

const VERSION: Field = Field::bytes(140, 1);
const IP_VERSION: Field = Field::masked(141, 0xF0);
const SOURCE_PORT: Field = Field::bytes(142, 2);
const SOURCE: Field = Field::bytes(144, 16);
const DESTINATION: Field = Field::bytes(160, 16);

impl IpHeader {
    pub(super) fn parse(mad: &Mad) -> Option<Self> {
        let address = |field| match mad.get(IP_VERSION) {
            4 => Some(Ipv4Addr::from_bits(mad.get(field) as u32).into()),
            6 => Some(Ipv6Addr::from_bits(mad.get(field)).into()),
            _ => None,
        };
        let (source, destination) = (address(SOURCE)?, address(DESTINATION)?);
        (mad.get(VERSION) == 0).then(|| Self { source_port: mad.get(SOURCE_PORT) as u16, source, destination })
    }

    pub(super) fn emit(&self, mad: &mut Mad) {
        // Unlike a GID, an IPv4 address here follows twelve zero bytes.
        let bits = |address| match address {
            IpAddr::V4(address) => address.to_bits().into(),
            IpAddr::V6(address) => address.to_bits(),
        };
        mad.set(IP_VERSION, if self.source.is_ipv4() { 4u8 } else { 6 });
        mad.set(SOURCE_PORT, self.source_port);
        mad.set(SOURCE, bits(self.source));
        mad.set(DESTINATION, bits(self.destination));
    }
}
