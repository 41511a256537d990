//! The rules of the node service, apart from any machine and any RPC framework.

pub(crate) mod call;
mod inspect;
pub(crate) mod locks;
mod owner;
mod set_up;
mod tear_down;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use nodekit_types::Report;

use self::locks::Locks;
use crate::machine::interface::{Machine, TopMount};
use crate::machine::linux::Linux;
use crate::types::host::HostPolicy;
use crate::types::paths::STAGED_DEVICE;
use crate::{Driver, Error, ErrorKind, Host, Result};

/// The CSI node service, for the storage that a [`Driver`] reaches.
///
/// It keeps no state: what is staged and published is read from the kernel, so every call is safe to
/// repeat, also by another process after this one was killed. A call that fails undoes what it did,
/// or lists it in [`Error::not_undone`].
///
/// Calls on different volumes run in parallel. Those on one volume take turns, also with the calls of
/// other processes. Each runs on a thread of its own. If it is still waiting for its turn at the
/// deadline, or for a hung server half a second later, it gives [`ErrorKind::StillRunning`]. A clone
/// shares the driver and the locks.
///
/// It takes `CAP_SYS_ADMIN` over the mount namespace and Linux 5.8. Devices take real root, `/sys`,
/// and the programs that [`Disk`](crate::Disk) lists. For tests there is a
/// [`Simulator`](crate::Simulator).
pub struct Node<D> {
    driver: Arc<D>,
    pub(crate) staging: bool,
    policy: HostPolicy,
    machine: Arc<dyn Machine>,
    locks: Arc<Locks>,
    lock_directory: Option<PathBuf>,
    /// Given by a caller that has started a thread for the call, and sets it when its client has gone.
    pub(crate) cancelled: Option<Arc<AtomicBool>>,
}

impl<D: Driver> Node<D> {
    /// A node that stages each volume once, and binds it from there to each target.
    pub fn new(driver: D) -> Self {
        Self::on(driver, Arc::new(Linux::default()))
    }

    pub(crate) fn on(driver: D, machine: Arc<dyn Machine>) -> Self {
        let (policy, locks, lock_directory, cancelled) = Default::default();
        let driver = Arc::new(driver);
        Self { driver, staging: true, policy, machine, locks, lock_directory, cancelled }
    }

    /// With `false`, each publish mounts the source itself, and stage and unstage are not offered.
    #[must_use]
    pub fn staging(self, staging: bool) -> Self {
        Self { staging, ..self }
    }

    /// Says who must see a published volume.
    #[must_use]
    pub fn host(mut self, host: Host) -> Self {
        self.policy.host = host;
        self
    }

    /// Refuses a publish unless the host is known to see it. Otherwise a doubt is a `reach-unknown`
    /// finding in the answer.
    #[must_use]
    pub fn refuse_unknown_reach(mut self, refuse: bool) -> Self {
        self.policy.refuse_unknown = refuse;
        self
    }

    /// Names a directory that every process of this plugin on the node is given, and that only root
    /// can read. The processes lock each volume there, and write nothing to it.
    ///
    /// Without one they lock it in the root of the mounts that hold the request's paths. Anyone who
    /// can read that directory can hold a lock there too, and so make calls wait.
    #[must_use]
    pub fn lock_directory(self, directory: impl Into<PathBuf>) -> Self {
        Self { lock_directory: Some(directory.into()), ..self }
    }

    /// The driver.
    pub fn driver(&self) -> &D {
        &self.driver
    }

    /// The start-up check: may the plugin mount, and would the host see what it mounts?
    ///
    /// It looks at `directories`, and at each of the plugin's mounts that is recognisably one in
    /// which Nomad, kubelet or Swarm has volumes published, covered ones included. There is no
    /// caller yet, so only a named [`Host`] can make the answer "yes".
    pub fn check(&self, directories: &[&Path]) -> Report {
        self.machine.check_start(&self.policy, directories)
    }

    fn require_staging(&self) -> Result<()> {
        let message = "this plugin publishes without staging";
        if self.staging { Ok(()) } else { Err(Error::new(ErrorKind::Unimplemented, message)) }
    }

    /// What is mounted at `path` or, as a staged device, in it.
    fn mounted(&self, path: &Path) -> Result<Option<(PathBuf, TopMount)>> {
        if let Some(seen) = self.machine.top_mount(path)? {
            return Ok(Some((path.to_owned(), seen)));
        }
        if self.machine.is_symlink(path)? {
            return Ok(None);
        }
        let device = path.join(STAGED_DEVICE);
        Ok(self.machine.top_mount(&device)?.filter(|seen| seen.is_block).map(|seen| (device, seen)))
    }
}

impl<D> Clone for Node<D> {
    fn clone(&self) -> Self {
        Self {
            driver: self.driver.clone(),
            staging: self.staging,
            policy: self.policy.clone(),
            machine: self.machine.clone(),
            locks: self.locks.clone(),
            lock_directory: self.lock_directory.clone(),
            cancelled: self.cancelled.clone(),
        }
    }
}

impl<D> fmt::Debug for Node<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Node");
        fields.field("staging", &self.staging).field("policy", &self.policy).finish_non_exhaustive()
    }
}
