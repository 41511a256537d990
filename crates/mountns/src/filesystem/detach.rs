//! Mounting a new filesystem nowhere, to be attached later.

use std::time::Instant;

use super::Filesystem;
use crate::attach::{Leftovers, PreparedMount};
use crate::mutex::lock;
use crate::{Api, DetachedMount, Error, ErrorKind, Result, failure, setattr, threads, worker};

impl Filesystem {
    /// Creates the mount without attaching it. Its files can be reached through the descriptor.
    ///
    /// A filesystem that is only in memory (tmpfs, ramfs, proc, sysfs, devpts, mqueue or cgroup2)
    /// cannot block, so it is made on the calling thread and `deadline` is not used.
    ///
    /// ```no_run
    /// use std::time::{Duration, Instant};
    ///
    /// let tmpfs = mountns::Filesystem::tmpfs().detach(Instant::now() + Duration::from_secs(5))?;
    /// tmpfs.attach("/mnt/scratch")?;
    /// # Ok::<(), mountns::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Unsupported`](ErrorKind::Unsupported) if a mount helper would mount it, or without the new
    /// mount API. Otherwise it fails as [`mount`](Self::mount) does. After `StillRunning` the mount
    /// is discarded.
    pub fn detach(&self, deadline: Instant) -> Result<DetachedMount> {
        self.detach_by(deadline)
            .map_err(|error| error.during(format_args!("mount {}", self.name())))
    }

    fn detach_by(&self, deadline: Instant) -> Result<DetachedMount> {
        self.check()?;
        if self.api == Api::Classic || self.helper.find(&self.fs_type)?.is_some() {
            let message = "neither mount(2) nor a mount helper can make a detached mount";
            return Err(failure::unsupported(message));
        }
        if self.is_in_memory() {
            return self.detach_here();
        }
        if Instant::now() >= deadline {
            return Err(worker::deadline_passed());
        }
        let (copy, needs_thread) = (self.clone(), threads::has_server(self.fs_type.as_bytes()));
        match threads::wait_for(deadline, needs_thread, move || copy.detach_here()) {
            Err(error) if !needs_thread && self.can_do_without_thread(&error, None) => {
                self.detach_here()
            }
            answer => answer?.ok_or_else(|| worker::still_running("the call"))?,
        }
    }

    fn detach_here(&self) -> Result<DetachedMount> {
        let leftovers = Leftovers::default();
        // Only mount(2) accepts an option that is too long for fsconfig.
        let prepared = self.api.choose(|api| self.prepare(api, &leftovers)?.detached());
        let left = std::mem::take(&mut *lock(&leftovers));
        match prepared {
            Ok(PreparedMount::Detached(mount)) if left.is_empty() => {
                if let Some(to) = self.options.propagation() {
                    setattr::set_propagation(&mount, to, false, Api::Descriptor)?;
                }
                Ok(DetachedMount::new(mount))
            }
            Ok(_) => {
                let message = "its scratch mount could not be removed";
                Err(Error::new(ErrorKind::Other, "scratch-left", message).leaving_all(left))
            }
            Err(error) => Err(error.leaving_all(left)),
        }
    }
}
