//! The values that interface files hold.

use std::fmt;

use crate::text::number;

/// A limit, or no limit, which the kernel writes as `max`.
///
/// It serialises as the value, or as the string `"max"`.
///
/// ```
/// use cgroupv2::Limit;
///
/// assert!(Limit::from(64) < Limit::Max);
/// assert_eq!(Limit::<u64>::Max.to_string(), "max");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Limit<T> {
    /// At most this much. Zero is a limit like any other.
    Value(T),
    /// No limit. It compares greater than any value.
    Max,
}

impl<T> Limit<T> {
    /// Returns the value, or `None` for [`Limit::Max`].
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

/// A number of bytes. The constructors saturate at `u64::MAX`.
///
/// ```
/// assert_eq!(cgroupv2::Bytes::mib(2).get(), 2_097_152);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Bytes(u64);

impl Bytes {
    /// Creates a size from a number of bytes.
    pub const fn new(bytes: u64) -> Self {
        Self(bytes)
    }

    /// Creates a size from a number of kibibytes (1024 bytes).
    pub const fn kib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 10))
    }

    /// Creates a size from a number of mebibytes (1024 KiB).
    pub const fn mib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 20))
    }

    /// Creates a size from a number of gibibytes (1024 MiB).
    pub const fn gib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 30))
    }

    /// Returns the number of bytes.
    pub const fn get(self) -> u64 {
        self.0
    }
}

/// Writes the number of bytes, without a unit.
impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The size of a huge page, written as in the names of the `hugetlb.*` files.
///
/// ```
/// let size: cgroupv2::PageSize = "2048KB".parse()?;
/// assert_eq!(size.to_string(), "2MB");
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageSize(pub(crate) Bytes);

impl PageSize {
    /// The 2 MiB page size, written `2MB`.
    pub const MIB_2: Self = Self(Bytes::mib(2));
    /// The 1 GiB page size, written `1GB`.
    pub const GIB_1: Self = Self(Bytes::gib(1));

    pub(crate) const UNITS: [(&str, u64); 3] = [("GB", 1 << 30), ("MB", 1 << 20), ("KB", 1 << 10)];

    /// Returns the size of one page.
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
