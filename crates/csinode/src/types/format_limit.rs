//! A cap on the number of formats that run at once.

use std::num::NonZeroUsize;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Instant;

use crate::{Error, ErrorKind, Result};

/// A cap on how many devices are formatted at once. Many runs of mkfs together can exhaust a
/// plugin's memory, or the node's bandwidth to the storage.
///
/// Make one, and give it to each [`Disk`](crate::Disk). A clone shares the count. A format that has
/// found no place by its deadline fails with `TimedOut`, and leaves the device unchanged.
///
/// ```
/// use std::num::NonZeroUsize;
/// use csinode::{Disk, FormatLimit};
///
/// let limit = FormatLimit::new(NonZeroUsize::new(2).unwrap());
/// let disks = ["/dev/vdb", "/dev/vdc", "/dev/vdd"].map(|path| Disk::new(path).format_limit(&limit));
/// ```
#[doc(alias = "WithMaxConcurrentFormat")]
#[derive(Clone, Debug)]
pub struct FormatLimit(Arc<Places>);

#[derive(Debug)]
struct Places {
    free: Mutex<usize>,
    freed: Condvar,
}

/// A running format's place, which is given back on drop.
pub(crate) struct Place<'a>(&'a Places);

impl FormatLimit {
    /// Allows `most` formats at once in this process.
    pub fn new(most: NonZeroUsize) -> Self {
        Self(Arc::new(Places { free: Mutex::new(most.get()), freed: Condvar::new() }))
    }

    pub(crate) fn enter(&self, deadline: Instant) -> Result<Place<'_>> {
        let timeout = deadline.saturating_duration_since(Instant::now());
        let free = self.0.free.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.0.freed.wait_timeout_while(free, timeout, |free| *free == 0);
        let (mut free, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let message = "the deadline passed while the format waited for those of other devices";
        *free = free.checked_sub(1).ok_or_else(|| Error::new(ErrorKind::TimedOut, message))?;
        Ok(Place(&self.0))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        *self.0.free.lock().unwrap_or_else(PoisonError::into_inner) += 1;
        self.0.freed.notify_one();
    }
}

/// Limits are equal if they share their count.
impl PartialEq for FormatLimit {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for FormatLimit {}
