//! The node service and its settings.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use nodekit_types::Report;

use super::locks::Locks;
use crate::machine::interface::{Machine, TopMount};
use crate::machine::linux::Linux;
use crate::types::host::HostPolicy;
use crate::types::paths::STAGED_DEVICE;
use crate::{Driver, Error, ErrorKind, Host, Result};

/// The CSI node service for the storage that a [`Driver`] reaches.
///
/// The node keeps no state. It reads what is staged and published from the kernel, so every call is
/// idempotent, even in a new process after this one was killed. A failed call undoes its changes,
/// or lists them in [`Error::not_undone`].
///
/// Calls on different volumes run in parallel. Calls on the same volume run one at a time, also
/// across processes. A clone shares the driver and the locks.
///
/// A node requires `CAP_SYS_ADMIN` over the mount namespace, and Linux 5.8. Devices also require
/// root in the initial user namespace, `/sys`, and the programs that [`Disk`](crate::Disk) lists. A
/// [`Simulator`](crate::Simulator) requires nothing.
///
/// # Errors of every call
///
/// - [`ErrorKind::InvalidInput`] or [`ErrorKind::TooLarge`]: the volume ID or a path is not valid.
/// - [`ErrorKind::StillRunning`]: an earlier call still has the volume locked at the deadline, or
///   this call is still blocked half a second after it. Each call runs on its own thread, which
///   keeps the volume locked until it ends.
/// - [`ErrorKind::TimedOut`]: the deadline passed, and the work was stopped.
/// - The error of the driver, or of a failed system call, with the request's secrets masked.
///
/// # Example
///
/// This is the life cycle of a volume, on a simulator. [`Node::new`] uses the real machine.
///
/// ```
/// use std::time::{Duration, Instant};
/// use csinode::{AccessMode, Capability, Driver, ExpandRequest, Location, Request, Result, Simulator, Source};
///
/// struct Local;
///
/// impl Driver for Local {
///     fn attach(&self, _: &Request, _: Instant) -> Result<Source> {
///         Ok(Source::device("/dev/vdb"))
///     }
///
///     fn locate(&self, _: &str, _: Instant) -> Result<Location> {
///         Ok(Location::Fixed(Source::device("/dev/vdb")))
///     }
/// }
///
/// let node = Simulator::new().node(Local);
/// assert!(node.check(&[]).is_clean());
/// let deadline = Instant::now() + Duration::from_secs(120);
/// let (staging, target) = ("/staging/db", "/pods/a/db");
/// let request = Request::new("db", Capability::mount(AccessMode::SingleNodeWriter));
///
/// node.stage(&request, staging, deadline)?;
/// node.publish(&request.staging_path(staging), target, deadline)?;
/// assert!(node.stats("db", target, deadline)?.finding().is_none());
/// assert_eq!(node.expand(&ExpandRequest::new("db"), target, deadline)?, Some(1 << 30));
/// node.unpublish("db", target, deadline)?;
/// node.unstage("db", staging, deadline)?;
/// # Ok::<(), csinode::Error>(())
/// ```
#[doc(alias = "NodeServer")]
pub struct Node<D> {
    pub(super) driver: Arc<D>,
    pub(crate) staging: bool,
    pub(super) inline_volumes: bool,
    pub(super) policy: HostPolicy,
    pub(super) machine: Arc<dyn Machine>,
    pub(super) locks: Arc<Locks>,
    pub(super) lock_directory: Option<PathBuf>,
    /// Present if the caller has already started a thread for the call. The caller sets the flag
    /// when its client disconnects.
    pub(crate) cancelled: Option<Arc<AtomicBool>>,
}

impl<D: Driver> Node<D> {
    /// Creates a node that stages each volume once, and bind-mounts it from there on each target.
    pub fn new(driver: D) -> Self {
        Self::on(driver, Arc::new(Linux::default()))
    }

    pub(crate) fn on(driver: D, machine: Arc<dyn Machine>) -> Self {
        let (policy, locks, lock_directory, cancelled) = Default::default();
        let driver = Arc::new(driver);
        Self {
            driver,
            staging: true,
            inline_volumes: false,
            policy,
            machine,
            locks,
            lock_directory,
            cancelled,
        }
    }

    /// Turns the `STAGE_UNSTAGE_VOLUME` capability on, as it is by default, or off. Without it,
    /// each publish mounts the source directly, and stage and unstage are `Unimplemented`.
    #[must_use]
    pub fn staging(self, staging: bool) -> Self {
        Self { staging, ..self }
    }

    /// Also serves kubelet's [inline volumes](crate::Request::is_inline), which are never staged.
    /// A node without staging always serves them.
    ///
    /// Such a volume is attached and mounted by its publish, and flushed and detached by its
    /// unpublish. kubelet makes up its ID, so `locate` must not answer `NotFound` for it. An
    /// unpublish does not say that a volume is inline, so each one then reads the mount table.
    #[must_use]
    pub fn inline_volumes(self, inline_volumes: bool) -> Self {
        Self { inline_volumes, ..self }
    }

    /// Sets the mount namespace in which a published volume must be visible.
    #[must_use]
    pub fn host(mut self, host: Host) -> Self {
        self.policy.host = host;
        self
    }

    /// Refuses to publish unless the host is known to see the mount. By default, if that cannot be
    /// determined, the publish succeeds with a `reach-unknown` warning. The same goes for a stage
    /// under kubelet or Nomad.
    #[must_use]
    pub fn refuse_unknown_reach(mut self, refuse: bool) -> Self {
        self.policy.refuse_unknown = refuse;
        self
    }

    /// Sets the directory in which the plugin's processes lock each volume. Every process of the
    /// plugin on this node must have it, and only root should be able to read it. Nothing is
    /// written to it.
    ///
    /// The default is the root of each mount that contains one of the request's paths. Anyone who
    /// can read that directory can take a lock there too, and so delay calls.
    #[must_use]
    pub fn lock_directory(self, directory: impl Into<PathBuf>) -> Self {
        Self { lock_directory: Some(directory.into()), ..self }
    }

    /// Returns the driver.
    pub fn driver(&self) -> &D {
        &self.driver
    }

    /// Checks that the plugin may mount, and that the host would see its mounts. Call it at
    /// startup.
    ///
    /// It examines `directories`, and each of the plugin's mounts, even a covered one, that is
    /// recognizably a volume directory of Nomad, kubelet or Swarm. There is no caller yet, so
    /// with [`Host::Caller`] a mount that is shared is listed as unchecked. On a simulator the report
    /// is empty.
    pub fn check(&self, directories: &[&Path]) -> Report {
        self.machine.check_start(&self.policy, directories)
    }

    pub(super) fn require_staging(&self) -> Result<()> {
        let message = "this plugin does not have the STAGE_UNSTAGE_VOLUME capability";
        if self.staging { Ok(()) } else { Err(Error::new(ErrorKind::Unimplemented, message)) }
    }

    /// Returns the mount at `path`, or the block volume that is staged in that directory.
    pub(super) fn mounted(&self, path: &Path) -> Result<Option<(PathBuf, TopMount)>> {
        if let Some(top) = self.machine.top_mount(path)? {
            return Ok(Some((path.to_owned(), top)));
        }
        if self.machine.is_symlink(path)? {
            return Ok(None);
        }
        let device = path.join(STAGED_DEVICE);
        Ok(self.machine.top_mount(&device)?.filter(|top| top.is_block).map(|top| (device, top)))
    }
}

impl<D> Clone for Node<D> {
    fn clone(&self) -> Self {
        Self {
            driver: self.driver.clone(),
            staging: self.staging,
            inline_volumes: self.inline_volumes,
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
