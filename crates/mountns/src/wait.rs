//! Deadlines, and polling for events that the kernel offers no descriptor for.

use std::time::{Duration, Instant};

pub(crate) use nodekit_types::shared::until;

pub(crate) fn in_millis(millis: u64) -> Instant {
    Instant::now() + Duration::from_millis(millis)
}
