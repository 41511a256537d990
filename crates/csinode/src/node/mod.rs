//! The rules of the node service, apart from any machine and any RPC framework.

mod inspect;
pub(crate) mod locks;
mod set_up;
mod tear_down;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use csipath::PluginPath;
use nodekit_types::Report;
use nodekit_types::text::printable;

use self::locks::Locks;
use crate::linux::{self, Linux};
use crate::machine::{Machine, Seen};
use crate::{Driver, Error, ErrorKind, Location, Result};

/// The file in a staging directory on which a raw device is bound, so that the kernel remembers
/// that it is staged there.
const STAGED_DEVICE: &str = "device";

/// Far more than CSI's 128, which some drivers' ids exceed.
const LONGEST_ID: usize = 4096;

/// Who must see a published volume.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Host {
    /// The process that sent the request. A plugin with a PID namespace of its own cannot see it,
    /// and judges by its own mount table, which can say "no" but never "yes".
    #[default]
    Caller,
    /// This process: 1, for a plugin in the host's PID namespace.
    Process(u32),
    /// The namespace that has this `mountinfo` file, such as `/host/proc/1/mountinfo`. It is read
    /// for each stage and publish.
    Table(PathBuf),
    /// The plugin runs in the host's own mount namespace, so nothing needs to propagate.
    Here,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Sight {
    pub(crate) host: Host,
    pub(crate) refuse_unknown: bool,
}

/// The CSI node service, for the storage that a [`Driver`] reaches.
///
/// It keeps no state: what is staged and published is read from the kernel, so every call is safe to
/// repeat, also by another process after this one was killed. A call that fails undoes what it did.
/// Calls on different volumes run in parallel. One that finds its volume busy waits its turn, and at
/// the deadline gives [`ErrorKind::StillRunning`].
///
/// It takes `CAP_SYS_ADMIN` over the mount namespace and Linux 5.8. Devices take real root, `/sys`,
/// and the programs that [`Disk`](crate::Disk) lists. For tests there is a
/// [`Simulator`](crate::Simulator).
pub struct Node<D> {
    driver: D,
    pub(crate) staging: bool,
    sight: Sight,
    machine: Arc<dyn Machine>,
    locks: Locks,
}

impl<D: Driver> Node<D> {
    /// A node that stages each volume once, and binds it from there to each target.
    pub fn new(driver: D) -> Self {
        Self::on(driver, Arc::new(Linux::default()))
    }

    pub(crate) fn on(driver: D, machine: Arc<dyn Machine>) -> Self {
        Self { driver, staging: true, sight: Sight::default(), machine, locks: Locks::default() }
    }

    /// With `false`, each publish mounts the source itself, and stage and unstage are not offered.
    #[must_use]
    pub fn staging(self, staging: bool) -> Self {
        Self { staging, ..self }
    }

    /// Says who must see a published volume.
    #[must_use]
    pub fn host(mut self, host: Host) -> Self {
        self.sight.host = host;
        self
    }

    /// Refuses a publish unless the host is known to see it. Otherwise a doubt is a `reach-unknown`
    /// finding in the answer.
    #[must_use]
    pub fn refuse_unknown_reach(mut self, refuse: bool) -> Self {
        self.sight.refuse_unknown = refuse;
        self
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
        linux::check_start(&self.sight, directories)
    }

    /// Checks what every call has, then does `work` with the volume locked.
    fn call<T>(
        &self,
        verb: &str,
        volume_id: &str,
        deadline: Instant,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if volume_id.is_empty() {
            return Err(missing("volume_id"));
        }
        if volume_id.len() > LONGEST_ID {
            let message = format!("volume_id has more than {LONGEST_ID} bytes");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let locked = self.locks.take(volume_id, deadline).and_then(|_lock| {
            if Instant::now() >= deadline {
                return Err(Error::new(ErrorKind::TimedOut, "the deadline has passed"));
            }
            work()
        });
        locked.map_err(|error| error.during(format_args!("{verb} volume {}", printable(volume_id))))
    }

    fn require_staging(&self) -> Result<()> {
        let message = "this plugin publishes without staging";
        if self.staging { Ok(()) } else { Err(Error::new(ErrorKind::Unimplemented, message)) }
    }

    /// What is mounted at `path` or, as a staged device, in it.
    fn mounted(&self, path: &Path) -> Result<Option<(PathBuf, Seen)>> {
        if let Some(seen) = self.machine.look(path)? {
            return Ok(Some((path.to_owned(), seen)));
        }
        let device = path.join(STAGED_DEVICE);
        Ok(self.machine.look(&device)?.filter(|seen| seen.is_block).map(|seen| (device, seen)))
    }

    /// Whether the mount at `path` can be the volume's.
    fn is_volume(&self, path: &Path, location: &Location) -> Result<bool> {
        match location.source() {
            Some(source) => self.machine.holds(path, source),
            None => Ok(*location == Location::Unknown),
        }
    }
}

impl<D> fmt::Debug for Node<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Node");
        fields.field("staging", &self.staging).field("sight", &self.sight).finish_non_exhaustive()
    }
}

pub(crate) fn missing(field: &str) -> Error {
    Error::invalid(format!("{field} is missing"))
}

/// A path of a request, made plain.
fn checked(field: &str, path: &Path) -> Result<PathBuf> {
    if path.as_os_str().is_empty() {
        return Err(missing(field));
    }
    let path = PathBuf::from(PluginPath::new(path)?);
    match path.parent() {
        Some(_) => Ok(path),
        None => Err(Error::invalid(format!("{field} is the root directory"))),
    }
}
