//! The numbers of the transport, each its own type.

use std::fmt;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

const MASK: u32 = 0xFF_FFFF;

macro_rules! number_24 {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(from = "u32", into = "u32")]
        pub struct $name(u32);

        impl $name {
            /// Keeps the low 24 bits.
            pub const fn new(value: u32) -> Self {
                Self(value & MASK)
            }

            /// The number.
            pub const fn get(self) -> u32 {
                self.0
            }
        }

        impl From<u32> for $name {
            fn from(value: u32) -> Self {
                Self::new(value)
            }
        }

        impl From<$name> for u32 {
            fn from(value: $name) -> u32 {
                value.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

macro_rules! wrapping {
    ($name:ident) => {
        impl $name {
            /// How far this lies after `earlier`, from -2^23 to 2^23 - 1.
            pub const fn since(self, earlier: Self) -> i32 {
                (self.0.wrapping_sub(earlier.0) << 8) as i32 >> 8
            }
        }

        impl Add<u32> for $name {
            type Output = Self;
            fn add(self, count: u32) -> Self {
                Self::new(self.0.wrapping_add(count))
            }
        }

        impl Sub<u32> for $name {
            type Output = Self;
            fn sub(self, count: u32) -> Self {
                Self::new(self.0.wrapping_sub(count))
            }
        }
    };
}

number_24! {
    /// A packet sequence number. It wraps, so it has no order: use [`Psn::since`].
    Psn
}
number_24! {
    /// A message sequence number. It wraps, so it has no order: use [`Msn::since`].
    Msn
}
number_24! {
    /// A queue pair number.
    Qpn
}
wrapping!(Psn);
wrapping!(Msn);

/// The key to a remote region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RKey(pub u32);

/// A partition key. The top bit marks a full member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PKey(pub u16);

impl PKey {
    /// A full member of the default partition.
    pub const DEFAULT: Self = Self(0xFFFF);

    /// Whether both name one valid partition, and at least one is a full member of it.
    pub fn matches(self, other: Self) -> bool {
        let partition = self.0 & 0x7FFF;
        partition != 0 && partition == other.0 & 0x7FFF && (self.0 | other.0) & 0x8000 != 0
    }
}

/// A path MTU: the most payload bytes in a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub enum Mtu {
    /// 256 bytes.
    B256 = 1,
    /// 512 bytes.
    B512,
    /// 1024 bytes.
    B1024,
    /// 2048 bytes.
    B2048,
    /// 4096 bytes.
    B4096,
}

impl Mtu {
    /// Every path MTU, smallest first.
    pub const ALL: [Self; 5] = [Self::B256, Self::B512, Self::B1024, Self::B2048, Self::B4096];

    /// The code in verbs and CM, 1 to 5.
    pub const fn code(self) -> u8 {
        self as u8
    }

    /// The size in bytes.
    pub const fn bytes(self) -> u32 {
        128 << self.code()
    }

    /// How many packets carry a message of `len` bytes.
    pub fn packets(self, len: u32) -> u32 {
        len.div_ceil(self.bytes()).max(1)
    }
}

impl TryFrom<u32> for Mtu {
    type Error = &'static str;
    fn try_from(bytes: u32) -> Result<Self, Self::Error> {
        Self::ALL.into_iter().find(|mtu| mtu.bytes() == bytes).ok_or("a path MTU is 256, 512, 1024, 2048 or 4096")
    }
}

impl From<Mtu> for u32 {
    fn from(mtu: Mtu) -> u32 {
        mtu.bytes()
    }
}
