//! Lists of CPUs and memory nodes.

use std::fmt;

/// A set of CPUs or memory nodes, written as in `0-3,8`.
///
/// ```
/// let cpus: cgroupv2::IdSet = "8, 0-2,3".parse()?;
/// assert_eq!(cpus.to_string(), "0-3,8");
/// assert_eq!(cpus.iter().count(), 5);
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[doc(alias = "CpuSet", alias = "cpulist")]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct IdSet {
    /// Inclusive ranges in ascending order. No two of them overlap or touch.
    ranges: Vec<(u32, u32)>,
}

impl IdSet {
    /// Creates an empty set. As a cpuset limit, it means that the parent's set is used.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn from_ranges(mut ranges: Vec<(u32, u32)>) -> Self {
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

    /// Returns whether `id` is in the set.
    pub fn contains(&self, id: u32) -> bool {
        let at = self.ranges.partition_point(|(_, last)| *last < id);
        self.ranges.get(at).is_some_and(|(first, _)| *first <= id)
    }

    /// Returns whether the set is empty.
    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// Returns the ids in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.ranges.iter().flat_map(|(first, last)| *first..=*last)
    }
}

impl FromIterator<u32> for IdSet {
    fn from_iter<I: IntoIterator<Item = u32>>(ids: I) -> Self {
        Self::from_ranges(ids.into_iter().map(|id| (id, id)).collect())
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
