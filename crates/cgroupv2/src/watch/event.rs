//! What a watcher reports.

use std::time::Duration;

/// The id of one watch. A [`Watcher`](crate::Watcher), which has an example, never reuses an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WatchId(pub(super) u64);

/// A change in a watched cgroup. See [`Watcher`](crate::Watcher) for an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Event {
    /// Whether the cgroup or a descendant now has a live process.
    Populated(bool),
    /// Whether the cgroup is now frozen.
    Frozen(bool),
    /// The OOM killer has killed this many more processes in the subtree.
    OomKills(u64),
    /// The trigger fired. Tasks were stalled for this long since it was set or last reported.
    Pressure(Duration),
    /// The cgroup was removed, or the watched file's controller was disabled. The watch has ended.
    Removed,
}
