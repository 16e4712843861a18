//! Quantities that are read and written with their units.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::time::{MICROSECOND, MILLISECOND, Nanos, SECOND};

/// Text that is not the quantity that was wanted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` is not {wanted}")]
pub struct QuantityError {
    text: String,
    wanted: &'static str,
}

/// Units and their sizes, largest first.
type Units = &'static [(&'static str, u64)];

/// Quantities stop here, so that sums of a few cannot overflow.
const LARGEST: f64 = 1e15;

fn parse(text: &str, units: Units) -> Option<f64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let unit = unit.trim_end().replace('µ', "u").replace("b/s", "bps");
    // Only the case of a B matters, as it tells bytes from bits.
    let fits = |name: &str| name.eq_ignore_ascii_case(&unit) && name.contains('B') == unit.contains('B');
    let (_, size) = units.iter().find(|(name, _)| fits(name))?;
    Some(number.trim().parse::<f64>().ok()? * *size as f64)
}

/// Exact unless the formatter has a precision.
fn write(f: &mut fmt::Formatter<'_>, value: u64, units: Units) -> fmt::Result {
    let (name, size) = units.iter().find(|(_, size)| value >= *size).unwrap_or(&units[units.len() - 1]);
    fmt::Display::fmt(&(value as f64 / *size as f64), f)?;
    f.write_str(name)
}

/// Reads a quantity from a string. A bare number is passed on as text, so that it is refused in the same words.
fn deserialize<'de, D: Deserializer<'de>, T: FromStr<Err = QuantityError>>(deserializer: D) -> Result<T, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a quantity with its unit, in quotes")]
    enum Written {
        Text(String),
        Number(f64),
    }
    match Written::deserialize(deserializer)? {
        Written::Text(text) => text.parse(),
        Written::Number(number) => number.to_string().parse(),
    }
    .map_err(de::Error::custom)
}

macro_rules! serde_as_text {
    ($name:ident) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserialize(deserializer)
            }
        }
    };
}

macro_rules! quantity {
    ($doc:literal $name:ident, $least:literal, $wanted:literal, $units:expr) => {
        #[doc = $doc]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl FromStr for $name {
            type Err = QuantityError;
            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let wanted = match parse(text, $units) {
                    Some(value) if value > LARGEST => "within range; it is far too large",
                    Some(value) if value >= 0.0 && value.round() >= f64::from($least) => {
                        return Ok(Self(value.round() as u64));
                    }
                    _ => $wanted,
                };
                Err(QuantityError { text: text.into(), wanted })
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write(f, self.0, $units)
            }
        }

        serde_as_text!($name);
    };
}

quantity!("Bits a second, written as `40Gbps`." Rate, 1, "a rate above zero with its unit, such as 40Gbps",
    &[("Tbps", 1_000_000_000_000), ("Gbps", 1_000_000_000), ("Mbps", 1_000_000), ("Kbps", 1_000), ("bps", 1)]);
quantity!("Nanoseconds, written as `55us`." Span, 0, "a time with its unit, such as 55us",
    &[("s", SECOND), ("ms", MILLISECOND), ("us", MICROSECOND), ("ns", 1)]);
quantity!("Bytes, written as `200KB`. A KB is 1000 bytes." Size, 0, "a size with its unit, such as 200KB",
    &[("GB", 1_000_000_000), ("MB", 1_000_000), ("KB", 1_000), ("B", 1)]);

impl Rate {
    /// So many gigabits a second.
    pub const fn gbps(count: u64) -> Self {
        Self(count * 1_000_000_000)
    }

    /// So many megabits a second.
    pub const fn mbps(count: u64) -> Self {
        Self(count * 1_000_000)
    }

    /// The rate that moves `bytes` in `span`.
    pub fn of(bytes: u64, span: Nanos) -> Self {
        Self((bytes as f64 * 8e9 / span.max(1) as f64) as u64)
    }

    /// How long `bytes` take, to the nearest nanosecond.
    pub fn time_for(self, bytes: u64) -> Nanos {
        (bytes as f64 * 8e9 / self.0.max(1) as f64 + 0.5) as Nanos
    }

    /// How many bytes pass in `span`.
    pub fn bytes_in(self, span: Nanos) -> u64 {
        (self.0 as f64 * span as f64 / 8e9) as u64
    }
}

/// A number from 0 to 1, written as `1%`, `1/256` or `0.5`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Fraction(pub(super) f64);

// It is never NaN.
impl Eq for Fraction {}

impl Fraction {
    /// Its value.
    pub fn get(self) -> f64 {
        self.0
    }
}

impl FromStr for Fraction {
    type Err = QuantityError;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let percent = text.strip_suffix('%').map(|number| (number, "100"));
        let (above, below) = percent.or(text.split_once('/')).unwrap_or((text, "1"));
        let number = |text: &str| text.trim().parse().unwrap_or(f64::NAN);
        let value = Some(number(above) / number(below)).filter(|value| (0.0..=1.0).contains(value));
        let wanted = "a fraction from 0 to 1, such as 1% or 1/256";
        value.map(Self).ok_or_else(|| QuantityError { text: text.into(), wanted })
    }
}

impl fmt::Display for Fraction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

serde_as_text!(Fraction);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rstest::rstest;

    use super::*;

    #[test]
    fn quantities_take_their_units() {
        assert_eq!(["40Gbps", "40 Gb/s"].map(str::parse), [Ok(Rate::gbps(40)), Ok(Rate::gbps(40))]);
        assert_eq!(["1.5ms", "55µs"].map(str::parse), [Ok(Span(1_500_000)), Ok(Span(55_000))]);
        assert_eq!(["22.4KB", "22.4kB "].map(str::parse), [Ok(Size(22_400)), Ok(Size(22_400))]);
        assert_eq!(("100gbps".parse(), "5US".parse()), (Ok(Rate::gbps(100)), Ok(Span(5_000))));
        assert!("99999999Tbps".parse::<Rate>().unwrap_err().to_string().ends_with("too large"));
        assert_eq!(["25%", "1/4", "0.25"].map(|text| text.parse::<Fraction>().unwrap().get()), [0.25; 3]);
    }

    #[rstest]
    fn a_rate_that_is_impossible_or_bare_is_refused(
        #[values("40", "0Gbps", "-1Gbps", "Gbps", "40GB", "1e99bps", "", "40GBps")] text: &str,
    ) {
        assert!(text.parse::<Rate>().unwrap_err().to_string().starts_with(&format!("`{text}` is not a rate")));
    }

    #[rstest]
    fn an_impossible_fraction_is_refused(#[values("101%", "1/0", "0/0", "-1", "half", "NaN")] text: &str) {
        assert!(text.parse::<Fraction>().is_err());
    }

    proptest! {
        #[test]
        fn what_is_written_reads_back(value in 1..10_000_000_000_000u64) {
            prop_assert_eq!(Rate(value).to_string().parse(), Ok(Rate(value)));
        }
    }
}
