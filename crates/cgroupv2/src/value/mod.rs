//! The values that interface files hold.

mod id_set;

use std::fmt;
use std::str::FromStr;

use nodekit_types::Device;

pub use id_set::IdSet;

use crate::error::quoted;
use crate::{Error, Result};

/// A limit, or its absence, which the kernel spells `max`.
///
/// It serialises as the value, or as the string `"max"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Limit<T> {
    /// At most this much. Zero is a limit like any other.
    Value(T),
    /// No limit. It compares greater than any value.
    Max,
}

impl<T> Limit<T> {
    /// The value, or `None` for [`Limit::Max`].
    pub fn value(self) -> Option<T> {
        match self {
            Self::Value(value) => Some(value),
            Self::Max => None,
        }
    }

    pub(crate) fn map<U>(self, convert: impl FnOnce(T) -> U) -> Limit<U> {
        self.value().map(convert).map_or(Limit::Max, Limit::Value)
    }
}

impl Limit<u64> {
    pub(crate) fn parse(word: &[u8]) -> Option<Self> {
        if word == b"max" { Some(Self::Max) } else { number(word).map(Self::Value) }
    }
}

impl<T> From<T> for Limit<T> {
    fn from(value: T) -> Self {
        Self::Value(value)
    }
}

impl<T: fmt::Display> fmt::Display for Limit<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(value) => value.fmt(f),
            Self::Max => f.pad("max"),
        }
    }
}

#[cfg(feature = "serde")]
impl<T: serde::Serialize> serde::Serialize for Limit<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Value(value) => value.serialize(serializer),
            Self::Max => serializer.serialize_str("max"),
        }
    }
}

/// A number of bytes. The constructors saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Bytes(u64);

impl Bytes {
    /// So many bytes.
    pub const fn new(bytes: u64) -> Self {
        Self(bytes)
    }

    /// So many times 1024 bytes.
    pub const fn kib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 10))
    }

    /// So many times 1024 KiB.
    pub const fn mib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 20))
    }

    /// So many times 1024 MiB.
    pub const fn gib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 30))
    }

    /// The number of bytes.
    pub const fn get(self) -> u64 {
        self.0
    }
}

/// The bare number.
impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Reads `MAJOR:MINOR`.
pub(crate) fn device(word: &[u8]) -> Option<Device> {
    let (major, minor) = split_once(word, b':')?;
    Some(Device::new(number(major)?.try_into().ok()?, number(minor)?.try_into().ok()?))
}

/// The size of a huge page, written as in the names of the `hugetlb.*` files.
///
/// ```
/// let size: cgroupv2::PageSize = "2048KB".parse()?;
/// assert_eq!(size.to_string(), "2MB");
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageSize(Bytes);

impl PageSize {
    /// `2MB`.
    pub const MIB_2: Self = Self(Bytes::mib(2));
    /// `1GB`.
    pub const GIB_1: Self = Self(Bytes::gib(1));

    const UNITS: [(&str, u64); 3] = [("GB", 1 << 30), ("MB", 1 << 20), ("KB", 1 << 10)];

    /// How large a page is.
    pub fn bytes(self) -> Bytes {
        self.0
    }
}

impl fmt::Display for PageSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fitting = Self::UNITS.into_iter().find(|(_, unit)| self.0.get().is_multiple_of(*unit));
        let (name, unit) = fitting.unwrap_or(Self::UNITS[2]);
        write!(f, "{}{name}", self.0.get() / unit)
    }
}

/// Reads digits followed by `KB`, `MB` or `GB`, in capitals as the OCI runtime spec demands.
impl FromStr for PageSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = Self::UNITS.into_iter().find_map(|(name, unit)| {
            let digits = text.strip_suffix(name).filter(|digits| !digits.starts_with('0'))?;
            number(digits.as_bytes())?.checked_mul(unit)
        });
        bytes.map(|bytes| Self(Bytes(bytes))).ok_or_else(|| {
            Error::invalid(format!(
                "{} is not a huge page size: write digits followed by KB, MB or GB, such as 2MB",
                quoted(text)
            ))
        })
    }
}

#[cfg(feature = "serde")]
macro_rules! serialize_as_text {
    ($($name:ty),*) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )*};
}

#[cfg(feature = "serde")]
serialize_as_text!(PageSize, IdSet, crate::Controller, crate::DeviceRule);

/// Decimal digits, and nothing else.
pub(crate) fn number(word: &[u8]) -> Option<u64> {
    if word.is_empty() {
        return None;
    }
    word.iter().try_fold(0u64, |sum, byte| {
        let digit = byte.wrapping_sub(b'0');
        (digit < 10).then_some(())?;
        sum.checked_mul(10)?.checked_add(digit.into())
    })
}

pub(crate) fn split_once(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = text.iter().position(|byte| *byte == separator)?;
    Some((&text[..at], &text[at + 1..]))
}
