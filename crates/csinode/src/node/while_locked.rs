//! Running a controller's work under the node's lock on a volume.

use std::time::Instant;

use super::call::Subject;
use super::service::Node;
use crate::types::secrets::Secrets;
use crate::{Driver, Result};

impl<D: Driver> Node<D> {
    /// Calls `work` with the volume locked, so that nothing stages, unstages or deletes it
    /// meanwhile. It is for a controller that runs on the node and copies a volume.
    ///
    /// Other processes are locked out only if a [`lock_directory`](Self::lock_directory) is set.
    /// `work` must make no call of the node on this volume.
    ///
    /// ```no_run
    /// # fn example(node: csinode::Node<impl csinode::Driver>, deadline: std::time::Instant) -> csinode::Result<u64> {
    /// node.while_locked("db", deadline, || {
    ///     let copied = std::fs::copy("/srv/db.img", "/srv/monday.img");
    ///     copied.map_err(|error| csinode::Error::io("copy", "/srv/db.img", error))
    /// })
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// The error of `work`, unchanged, and the [errors of every call](Node#errors-of-every-call).
    pub fn while_locked<T: Send + 'static>(
        &self,
        volume_id: &str,
        deadline: Instant,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.call(Subject::new("lock", volume_id, Secrets::NONE), deadline, |_, _| Ok(work()))?
    }
}
