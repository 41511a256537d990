//! The keys and numbers of flat keyed files.

use std::collections::HashSet;
use std::fmt;

use crate::text::number;

/// The keys and numbers of a file such as `memory.stat`, in the file's order. It includes keys that
/// this crate does not know.
///
/// ```
/// let stats = cgroupv2::Stats::parse([("memory.stat", &b"anon 4096\nzswapped 0\n"[..])])?;
/// let counters = stats.memory().unwrap().stat().unwrap();
/// assert_eq!((counters.get("zswapped"), counters.iter().len()), (Some(0), 2));
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Counters {
    /// The entries from `len` on are left from an earlier sample, so that their keys can be reused.
    /// No key occurs twice.
    entries: Vec<(String, u64)>,
    len: usize,
}

impl Counters {
    /// Returns the number for `key`, which is spelt as in the file.
    pub fn get(&self, key: &str) -> Option<u64> {
        self.iter().find_map(|(name, value)| (name == key).then_some(value))
    }

    /// Returns each key with its number.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, u64)> {
        self.entries[..self.len].iter().map(|(key, value)| (key.as_str(), *value))
    }

    pub(super) fn non_empty(&self) -> Option<&Self> {
        (self.len > 0).then_some(self)
    }

    /// Replaces the contents. Each item has its whole text, for `skip`, and its key and value. It
    /// does not allocate if the keys are the same as in the previous call.
    pub(super) fn fill<'a>(
        &mut self,
        items: impl Iterator<Item = (&'a [u8], (&'a [u8], &'a [u8]))>,
        skip: &mut dyn FnMut(&[u8]),
    ) {
        self.len = 0;
        let mut seen: Option<HashSet<String>> = None;
        for (whole, (key, value)) in items {
            match (number(value), self.entries.get_mut(self.len)) {
                (Some(value), Some(entry)) if entry.0.as_bytes() == key => entry.1 = value,
                (Some(value), _) if !key.is_empty() && key.iter().all(u8::is_ascii_graphic) => {
                    self.entries.truncate(self.len);
                    let known = || self.entries.iter().map(|(key, _)| key.clone()).collect();
                    let key = String::from_utf8_lossy(key).into_owned();
                    if !seen.get_or_insert_with(known).insert(key.clone()) {
                        skip(whole);
                        continue;
                    }
                    self.entries.push((key, value));
                }
                _ => {
                    skip(whole);
                    continue;
                }
            }
            self.len += 1;
        }
    }
}

impl PartialEq for Counters {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for Counters {}

impl fmt::Debug for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
