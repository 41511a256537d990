//! Choosing a volume's size.

use std::fmt;
use std::ops::{Bound, RangeBounds};

use csinode::{Error, ErrorKind, Result};

/// The largest size that CSI's messages can hold.
const MAX_BYTES: u64 = i64::MAX.unsigned_abs();

/// The sizes that a request accepts. The default accepts any.
///
/// ```
/// use csicontroller::CapacityRange;
///
/// const MIB: u64 = 1 << 20;
/// assert_eq!(CapacityRange::new(MIB + 1, 0).round(MIB, .., 64 * MIB)?, 2 * MIB);
/// assert_eq!(CapacityRange::new(MIB + 1, 0).round(MIB, 16 * MIB.., 64 * MIB)?, 16 * MIB);
/// assert_eq!(CapacityRange::default().round(MIB, .., 64 * MIB)?, 64 * MIB);
/// # Ok::<(), csicontroller::csinode::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CapacityRange {
    required: Option<u64>,
    limit: Option<u64>,
}

impl CapacityRange {
    /// Creates a range. As in CSI, zero stands for no bound.
    pub fn new(required_bytes: u64, limit_bytes: u64) -> Self {
        let bound = |bytes| Some(bytes).filter(|bytes| *bytes > 0);
        Self { required: bound(required_bytes), limit: bound(limit_bytes) }
    }

    /// Returns the minimum size, if there is one.
    pub fn required_bytes(self) -> Option<u64> {
        self.required
    }

    /// Returns the maximum size, if there is one.
    pub fn limit_bytes(self) -> Option<u64> {
        self.limit
    }

    /// Returns whether a volume of this size satisfies the request.
    pub fn contains(self, bytes: u64) -> bool {
        (self.required.unwrap_or(0)..=self.limit.unwrap_or(u64::MAX)).contains(&bytes)
    }

    /// Returns the smallest positive multiple of `unit` that is in this range and among the sizes
    /// that the storage has `supported`. If the request has no minimum, it returns the one that is
    /// nearest to `default`, rounding up. A `unit` of zero counts as one byte.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfRange`] if there is no such size.
    pub fn round(self, unit: u64, supported: impl RangeBounds<u64>, default: u64) -> Result<u64> {
        let unit = unit.max(1);
        let smallest = match supported.start_bound() {
            Bound::Included(&bytes) => bytes.max(1),
            Bound::Excluded(&bytes) => bytes.saturating_add(1),
            Bound::Unbounded => 1,
        };
        let largest = match supported.end_bound() {
            Bound::Included(&bytes) => bytes.min(MAX_BYTES),
            Bound::Excluded(&bytes) => bytes.saturating_sub(1).min(MAX_BYTES),
            Bound::Unbounded => MAX_BYTES,
        };
        let fewest_units = smallest.max(self.required.unwrap_or(0)).div_ceil(unit);
        let most_units = largest.min(self.limit.unwrap_or(MAX_BYTES)) / unit;
        if fewest_units > most_units {
            let message = format!(
                "the request is for {self}, but the volume's size must be a multiple of {unit} \
                 from {smallest} to {largest}"
            );
            return Err(Error::new(ErrorKind::OutOfRange, message));
        }
        let wanted = self.required.unwrap_or(default).div_ceil(unit);
        Ok(wanted.clamp(fewest_units, most_units) * unit)
    }
}

impl fmt::Display for CapacityRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.required, self.limit) {
            (Some(required), Some(limit)) => write!(f, "{required} to {limit} bytes"),
            (Some(required), None) => write!(f, "at least {required} bytes"),
            (None, Some(limit)) => write!(f, "at most {limit} bytes"),
            (None, None) => f.write_str("any size"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_agrees_with_a_search_of_every_size() {
        for case in 0..7_u64.pow(6) {
            let [required, limit, unit, least, most, default] =
                [0, 1, 2, 3, 4, 5].map(|place| case / 7_u64.pow(place) % 7);
            let range = CapacityRange::new(required, limit);
            let fits = |size: &u64| range.contains(*size) && size.is_multiple_of(unit.max(1));
            let sizes: Vec<_> = (least.max(1)..=most).filter(fits).collect();
            let wanted = range.required_bytes().unwrap_or(default);
            let expected = sizes.iter().find(|size| **size >= wanted).or(sizes.last());
            let rounded = range.round(unit, least..=most, default).map_err(|error| error.kind());
            assert_eq!(rounded, expected.copied().ok_or(ErrorKind::OutOfRange), "{case}");
        }
    }

    #[test]
    fn no_size_overflows() {
        assert!(CapacityRange::new(MAX_BYTES, 0).round(2, .., 0).is_err());
        assert!(CapacityRange::new(u64::MAX, 0).round(u64::MAX, .., 0).is_err());
        assert_eq!(CapacityRange::default().round(2, .., u64::MAX).unwrap(), MAX_BYTES - 1);
        assert_eq!(CapacityRange::default().round(1, 1..5, 9).unwrap(), 4);
    }
}
