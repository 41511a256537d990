//! A mount that is in no mount namespace yet, and attaching it.

use std::convert::Infallible;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Instant;

use nodekit_types::text::printable;
use rustix::fs::AtFlags;
use rustix::io::Errno;
use rustix::mount::MoveMountFlags;

use crate::attach::{Leftovers, LockedTarget, Mode, Mountable, PreparedMount, Request};
use crate::detached::move_mount;
use crate::stat::{self, FileStat};
use crate::sys::{Call, Statmount};
use crate::{
    Api, Error, ErrorKind, MountStatus, MountTable, Propagation, Result, Target, failure, procfs,
    wait,
};

/// A mount that has its flags and its propagation type, but is not attached anywhere.
///
/// [`Bind::detach`](crate::Bind::detach) and [`Filesystem::detach`](crate::Filesystem::detach) make
/// one. It converts to and from [`OwnedFd`], so it can be inherited or sent over a socket, and
/// attached in another process and mount namespace. That process needs no access to the source's
/// path. The mount is discarded when its last descriptor is closed, unless it has been attached.
///
/// The kernel does not lock the flags of a mount that is handed over in this way. A process in a
/// user namespace that attaches a read-only mount can make it writable again.
///
/// ```no_run
/// use std::os::fd::OwnedFd;
/// use mountns::{Bind, DetachedMount, Target};
///
/// let fd: OwnedFd = Bind::new("/srv/private/data").read_only(true).detach()?.into();
///
/// // Later, in the process that has received `fd`:
/// let target = Target::beneath("/run/bundle/rootfs", "/data");
/// DetachedMount::from(fd).create_target(true).attach(target)?;
/// # Ok::<(), mountns::Error>(())
/// ```
#[doc(alias("open_tree", "move_mount", "OPEN_TREE_CLONE"))]
#[derive(Debug)]
#[must_use]
pub struct DetachedMount {
    fd: OwnedFd,
    /// False for a descriptor from the caller. move_mount(2) would move a mount that is attached.
    is_known_detached: bool,
    create_target: bool,
    create_parents: bool,
}

impl DetachedMount {
    /// Wraps a descriptor that open_tree(2) or fsmount(2) has just returned.
    pub(crate) fn new(fd: OwnedFd) -> Self {
        Self { is_known_detached: true, ..Self::from(fd) }
    }

    /// Creates the target if it is missing, as a directory or an empty file. Its parent must exist.
    pub fn create_target(self, create_target: bool) -> Self {
        Self { create_target, ..self }
    }

    /// Creates the target and any missing directories above it.
    pub fn create_parents(self, create_parents: bool) -> Self {
        Self { create_parents, ..self }
    }

    /// Attaches the mount on top of whatever is at `target`.
    ///
    /// Returns an `O_PATH` descriptor of the mount's root, which keeps the mount busy until it is
    /// closed.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) if the descriptor is not that of a detached mount.
    /// Otherwise it fails as [`Bind::mount`](crate::Bind::mount) does.
    pub fn attach(self, target: impl Into<Target>) -> Result<OwnedFd> {
        let target = target.into();
        // If this fails, the full procedure creates the target or finds the cause.
        if target.open_confined().is_some_and(|point| self.move_to(point.as_fd()).is_ok()) {
            return Ok(self.fd);
        }
        self.run(target, Mode::Stack, Instant::now())
    }

    /// Like [`attach`](Self::attach), on a directory or a file that is open already. `O_PATH` is
    /// enough, and no path is resolved.
    ///
    /// ```no_run
    /// let mount_point = std::fs::File::open("/mnt/data")?;
    /// mountns::Bind::new("/srv/data").detach()?.attach_to_fd(&mount_point)?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`attach`](Self::attach) does.
    pub fn attach_to_fd(self, target: impl AsFd) -> Result<OwnedFd> {
        let target = target.as_fd();
        match self.move_to(target) {
            Ok(()) => Ok(self.fd),
            Err(error) => {
                Err(name_operation(self.explain(error, target), &procfs::name_of(target)))
            }
        }
    }

    /// Like [`attach`](Self::attach), but replaces the top mount at `target`, if there is one.
    ///
    /// # Errors
    ///
    /// Fails as [`attach`](Self::attach) or [`Bind::replace`](crate::Bind::replace) does.
    pub fn replace(self, target: impl Into<Target>) -> Result<OwnedFd> {
        self.run(target.into(), Mode::Replace, wait::in_millis(10_000))
    }

    fn run(self, target: Target, mode: Mode, deadline: Instant) -> Result<OwnedFd> {
        let Self { create_target, create_parents, .. } = self;
        let (api, left) = (Api::Descriptor, Leftovers::default());
        let request = Request { target, mode, create_target, create_parents, api, deadline, left };
        let attached = FileStat::of(&self.fd)
            .map_err(Error::os)
            .and_then(|stat| request.attach(&Job { mount: &self, is_dir: stat.is_dir() }));
        match attached {
            Ok(_) => Ok(self.fd),
            Err(error) => {
                Err(name_operation(explain_invalid(error), &request.target.display_path()))
            }
        }
    }

    fn move_to(&self, target: BorrowedFd<'_>) -> Result<()> {
        self.check_detached()?;
        move_mount(&self.fd, target, MoveMountFlags::empty())
            .map_err(|errno| failure::of_call(Call::MoveMount, errno))
            .map_err(|error| failure::if_source_deleted(error, &self.fd))
    }

    /// Refuses a mount of this namespace. The kernel refuses one of any other.
    fn check_detached(&self) -> Result<()> {
        if self.is_known_detached {
            return Ok(());
        }
        let flags = stat::CACHED | AtFlags::EMPTY_PATH;
        let stat = rustix::fs::statx(&self.fd, c"", flags, stat::UNIQUE_ID).ok();
        let id = stat.as_ref().and_then(stat::unique_mount_id);
        let is_attached = match id.map(|id| Statmount::of(id, 0)) {
            Some(Ok(_)) => true,
            Some(Err(Errno::NOENT)) => false,
            _ => MountTable::current()?.get(procfs::mount_id_of(&self.fd)?).is_some(),
        };
        if is_attached || stat.as_ref().and_then(stat::is_mount_root) == Some(false) {
            let message = "the descriptor is not the root of a detached mount";
            return Err(Error::new(ErrorKind::InvalidInput, "not-detached", message)
                .fix("attach a mount only once; to bind an open file, use `Bind::from_fd`"));
        }
        Ok(())
    }

    fn explain(&self, error: Error, target: BorrowedFd<'_>) -> Error {
        if !error.is(Errno::INVAL) {
            return error;
        }
        if let (Ok(source), Ok(target)) = (FileStat::of(&self.fd), FileStat::of(target))
            && let Err(wrong_type) = failure::check_target_type(source.is_dir(), target.is_dir())
        {
            return wrong_type;
        }
        match MountStatus::of_fd(target, Api::Auto) {
            Err(foreign) if foreign.kind() == ErrorKind::InvalidInput => foreign,
            _ => explain_invalid(error),
        }
    }
}

/// Names the causes of EINVAL that remain once the target is known to be right.
fn explain_invalid(error: Error) -> Error {
    if !error.is(Errno::INVAL) || error.finding().is_some() {
        return error;
    }
    let message = "the mount is attached in another namespace or has been unmounted, or it is \
                   unbindable and the target is on a shared mount";
    error.because("mount-refused", message)
}

fn name_operation(error: Error, target: &Path) -> Error {
    error.at(target).during(format_args!("attach a mount on {}", printable(target)))
}

/// One call that attaches a detached mount.
struct Job<'a> {
    mount: &'a DetachedMount,
    is_dir: bool,
}

impl Mountable for Job<'_> {
    /// A detached mount is never compared with an existing one.
    type Existing = Infallible;

    fn is_dir(&self) -> bool {
        self.is_dir
    }

    fn prepare(&self, _: Api, _: Option<&LockedTarget>) -> Result<PreparedMount> {
        self.mount.fd.try_clone().map(PreparedMount::Detached).map_err(Error::io)
    }

    fn inspect(&self, _: &LockedTarget) -> Result<Infallible> {
        Err(failure::unsupported("a detached mount cannot be compared with an attached one"))
    }

    fn difference(&self, found: &Infallible) -> Result<Option<String>> {
        match *found {}
    }

    fn before_attaching(&self, _: &LockedTarget) -> Result<()> {
        self.mount.check_detached()
    }

    fn propagation_after_attaching(&self) -> Option<Propagation> {
        None
    }
}

/// Takes a descriptor from open_tree(2) or fsmount(2). It is checked when the mount is attached.
impl From<OwnedFd> for DetachedMount {
    fn from(fd: OwnedFd) -> Self {
        Self { fd, is_known_detached: false, create_target: false, create_parents: false }
    }
}

impl From<DetachedMount> for OwnedFd {
    fn from(mount: DetachedMount) -> Self {
        mount.fd
    }
}

/// Borrows the descriptor of the mount's root, relative to which its files can be opened.
impl AsFd for DetachedMount {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
