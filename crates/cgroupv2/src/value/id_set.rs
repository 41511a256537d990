//! Lists of CPUs and memory nodes.

use std::fmt;
use std::str::FromStr;

use super::number;
use crate::error::quoted;
use crate::{Error, Result};

/// A set of CPUs or memory nodes, written as in `0-3,8`.
///
/// ```
/// let cpus: cgroupv2::IdSet = "8, 0-2,3".parse()?;
/// assert_eq!(cpus.to_string(), "0-3,8");
/// assert_eq!(cpus.iter().count(), 5);
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct IdSet {
    /// Inclusive, ascending, and with a gap between each two.
    ranges: Vec<(u32, u32)>,
}

impl IdSet {
    /// The empty set. As a limit, it means the parent's set.
    pub fn new() -> Self {
        Self::default()
    }

    fn from_ranges(mut ranges: Vec<(u32, u32)>) -> Self {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self { ranges }
    }

    /// Whether `id` is in it.
    pub fn contains(&self, id: u32) -> bool {
        let at = self.ranges.partition_point(|(_, last)| *last < id);
        self.ranges.get(at).is_some_and(|(first, _)| *first <= id)
    }

    /// True if there is none.
    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// The ids, ascending.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.ranges.iter().flat_map(|(first, last)| *first..=*last)
    }
}

impl FromIterator<u32> for IdSet {
    fn from_iter<I: IntoIterator<Item = u32>>(ids: I) -> Self {
        Self::from_ranges(ids.into_iter().map(|id| (id, id)).collect())
    }
}

/// Reads numbers and ranges that are parted by commas or spaces, in any order.
impl FromStr for IdSet {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let id = |word: &str| u32::try_from(number(word.as_bytes())?).ok();
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            id(first).zip(id(last)).filter(|(first, last)| first <= last).ok_or_else(|| {
                Error::invalid(format!(
                    "{} is not a list such as 0-3,8: {} is neither a number nor a rising range",
                    quoted(text),
                    quoted(part)
                ))
            })
        };
        let parts = text.split(|c: char| c == ',' || c.is_whitespace());
        parts
            .filter(|part| !part.is_empty())
            .map(range)
            .collect::<Result<_>>()
            .map(Self::from_ranges)
    }
}

impl fmt::Display for IdSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (first, last)) in self.ranges.iter().enumerate() {
            write!(f, "{}{first}", if index == 0 { "" } else { "," })?;
            if first != last {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}
