//! Changing the flags and the propagation of mounts that exist.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nodekit_types::text::shell_word;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags};

use crate::flags::Attributes;
use crate::status::listed_mount;
use crate::sys::{Call, Setattr};
use crate::target::{DirEntry, Resolve};
use crate::{
    Api, Bind, Error, ErrorKind, FlagChange, Flags, Mount, MountStatus, MountTable, Outcome,
    Propagation, PropagationState, Result, Target, errno, failure, procfs,
};

/// A change to the flags or the propagation of a mount. The filesystem's options stay as they are.
///
/// Neither change reaches the mount's copies in other namespaces: to make a volume read-only
/// everywhere, set that on the [`Bind`]. It takes `CAP_SYS_ADMIN` over the mount namespace.
///
/// ```no_run
/// use mountns::{Propagation, Remount};
///
/// Remount::new().propagation(Propagation::Slave).recursive(true).ensure("/")?;
/// # Ok::<(), mountns::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Remount {
    flags: FlagChange,
    propagation: Option<Propagation>,
    recursive: bool,
    api: Api,
}

impl Remount {
    /// A change of nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets and clears flags, and keeps the rest.
    #[must_use]
    pub fn flags(self, flags: FlagChange) -> Self {
        Self { flags, ..self }
    }

    /// Changes the propagation. `Shared` starts a new peer group: it never rejoins an old one.
    #[must_use]
    pub fn propagation(self, propagation: Propagation) -> Self {
        Self { propagation: Some(propagation), ..self }
    }

    /// Changes the mounts below it too. This reads the table.
    #[must_use]
    pub fn recursive(self, recursive: bool) -> Self {
        Self { recursive, ..self }
    }

    /// Forces one of the kernel's interfaces.
    #[must_use]
    pub fn api(self, api: Api) -> Self {
        Self { api, ..self }
    }

    /// Makes the change unless it holds. The target must be a mount point.
    pub fn ensure(&self, target: impl Into<Target>) -> Result<Outcome> {
        let target = target.into();
        target.enter(|| self.run(&target)).map_err(|error| error.doing("change", &target.shown()))
    }

    fn run(&self, target: &Target) -> Result<Outcome> {
        let fd = DirEntry::find(target, Resolve::FOLLOW)?.open().map_err(Error::os)?;
        let status = MountStatus::of_fd(fd.as_fd(), Api::Auto)?;
        if !status.is_mount_point() {
            let path = target.shown();
            let fix = format!("bind it on itself first: nodekit bind {0} {0}", shell_word(&path));
            return Err(failure::not_mounted(&path).fix(fix));
        }
        let mut holds = self.holds(status.attributes, status.propagation());
        if holds && self.recursive {
            let table = MountTable::current()?;
            let mut tree = listed_mount(&table, fd.as_fd())?.subtree();
            holds = tree.all(|mount| self.holds(mount.attributes(), mount.propagation()));
        }
        if !holds {
            set_flags(fd.as_fd(), self.flags, self.recursive, self.api)?;
            if let Some(to) = self.propagation
                && let Err(error) = set_propagation(fd.as_fd(), to, self.recursive, self.api)
            {
                return Err(if self.flags.is_empty() {
                    error
                } else {
                    error.leaving("the new flags")
                });
            }
        }
        Ok(Outcome::changed_if(!holds))
    }

    fn holds(&self, attributes: Attributes, state: PropagationState) -> bool {
        attributes.after(self.flags) == attributes
            && self.propagation.is_none_or(|wanted| match wanted {
                Propagation::Private => state.is_private() && !state.is_unbindable(),
                Propagation::Slave => !state.is_shared(),
                Propagation::Shared => state.is_shared(),
                Propagation::Unbindable => state.is_unbindable(),
            })
    }
}

/// Makes the mounts that are later made under a directory propagate to namespaces that bind it.
///
/// Nothing is done if the mount that holds it is shared. Otherwise a mount point is made shared,
/// and a plain directory is first bound on itself, with its submounts. Call it on the host, before
/// the container starts. It takes `CAP_SYS_ADMIN`.
pub fn ensure_shared(directory: impl AsRef<std::path::Path>) -> Result<Outcome> {
    let directory = directory.as_ref();
    let status = MountStatus::of(directory)?;
    if status.propagation().is_shared() {
        Ok(Outcome::Unchanged)
    } else if status.is_mount_point() {
        Remount::new().propagation(Propagation::Shared).ensure(directory)
    } else {
        Bind::new(directory).recursive(true).propagation(Propagation::Shared).ensure(directory)
    }
}

pub(crate) fn set_propagation(
    mount: BorrowedFd<'_>,
    to: Propagation,
    recursive: bool,
    api: Api,
) -> Result<()> {
    api.choose(|api| {
        if api == Api::Descriptor {
            let change = Setattr { propagation: Some(to), recursive, ..Setattr::default() };
            return change
                .apply(mount)
                .map_err(|errno| failure::of_call(Call::MountSetattr, errno));
        }
        let mut flags = to.mount_flags();
        flags.set(MountPropagationFlags::REC, recursive);
        procfs::with_paths([mount], |[path]| rustix::mount::mount_change(path, flags))
            .map_err(failure::of_mount)
    })
}

pub(crate) fn set_flags(
    mount: BorrowedFd<'_>,
    flags: FlagChange,
    recursive: bool,
    api: Api,
) -> Result<()> {
    if flags.is_empty() {
        return Ok(());
    }
    api.choose(|api| match api {
        Api::Classic => remount_each(mount, flags, recursive),
        _ => Setattr { flags, recursive, ..Setattr::default() }
            .apply(mount)
            .map_err(|errno| explain_setattr(failure::of_call(Call::MountSetattr, errno))),
    })
}

pub(crate) fn explain_setattr(error: Error) -> Error {
    if error.is(Errno::INVAL) {
        return failure::unsupported("mount_setattr does not know one of these flags")
            .with_errno(Errno::INVAL);
    }
    explain_flags(error)
}

fn explain_flags(error: Error) -> Error {
    if error.is(Errno::BUSY) {
        let message = "a file on it is open for writing, so it cannot become read-only";
        return Error::new(ErrorKind::Busy, "open-for-writing", message)
            .with_errno(Errno::BUSY)
            .fix("stop the writers first, or make a read-only bind of it");
    }
    if error.is(Errno::PERM) && error.finding().is_none() { failure::locked_flags() } else { error }
}

pub(crate) fn open_submount(mount: Mount<'_>) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    match rustix::fs::open(mount.mount_point(), flags, Mode::empty()) {
        Ok(fd) if procfs::mount_of(fd.as_fd())? == mount.id() => Ok(fd),
        Err(errno) if !errno::is_absent(errno) => Err(Error::os(errno)),
        _ => Err(failure::unsupported(format_args!(
            "mount(2) cannot reach the covered submount {mount} to set its flags"
        ))),
    }
}

/// mount(2) changes one mount at a time, and replaces all of its flags.
fn remount_each(top: BorrowedFd<'_>, flags: FlagChange, recursive: bool) -> Result<()> {
    let table = MountTable::current()?;
    let listed = listed_mount(&table, top)?;
    let remount = |mount: Mount<'_>, to: Attributes| {
        let below = (mount != listed).then(|| open_submount(mount)).transpose()?;
        let fd = below.as_ref().map_or(top, AsFd::as_fd);
        let bits = MountFlags::BIND | to.mount_flags();
        procfs::with_paths([fd], |[path]| rustix::mount::mount_remount(path, bits, c""))
            .map_err(|errno| explain_flags(failure::of_mount(errno)))
    };
    let tree = listed.subtree().take(if recursive { usize::MAX } else { 1 });
    let pending: Vec<_> = tree.filter(|m| m.attributes().after(flags) != m.attributes()).collect();
    let mut done = 0;
    let mut result = pending
        .iter()
        .try_for_each(|mount| remount(*mount, mount.attributes().after(flags)).map(|()| done += 1));
    // Before Linux 5.10 this flag is dropped without a word.
    let wants_nosymfollow = flags.apply_to(Flags::empty()).contains(Flags::NO_SYM_FOLLOW);
    if result.is_ok() && wants_nosymfollow {
        result = match MountStatus::of_fd(top, Api::Classic) {
            Ok(status) if status.flags().contains(Flags::NO_SYM_FOLLOW) => Ok(()),
            Ok(_) => Err(failure::unsupported("nosymfollow takes Linux 5.10")),
            Err(error) => Err(error),
        };
    }
    result.map_err(|error| {
        let stuck = pending[..done].iter().filter(|m| remount(**m, m.attributes()).is_err());
        match stuck.map(ToString::to_string).collect::<Vec<_>>() {
            stuck if stuck.is_empty() => error,
            stuck => error.leaving(format!("the new flags on {}", stuck.join(", "))),
        }
    })
}
