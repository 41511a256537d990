//! The steps that bind mounts and new filesystems share: lock the target, prepare the mount out of
//! view, and attach it.

mod lock;
mod request;
mod scratch;

use std::fmt::Display;
use std::os::fd::OwnedFd;

use nodekit_types::text::shell_word;
use rustix::io::Errno;
use rustix::mount::MoveMountFlags;

pub(crate) use self::lock::LockedTarget;
use self::lock::STILL_MOUNTED;
pub(crate) use self::request::{Mode, Request};
pub(crate) use self::scratch::{Leftovers, ScratchMount};
use crate::detached::{clone_tree, move_mount};
use crate::mutex::lock;
use crate::sys::Call;
use crate::target::CreatedPaths;
use crate::{
    Api, Error, ErrorKind, MountStatus, Outcome, Propagation, Result, failure, setattr, unmount,
};

/// A mount that has its final flags and propagation type, but is not visible at the target yet.
pub(crate) enum PreparedMount {
    Detached(OwnedFd),
    Scratch(ScratchMount),
    /// A mount helper has already mounted it on the target.
    InPlace,
}

/// Something to mount. Only the methods that take a [`LockedTarget`] run in the target's namespace.
pub(crate) trait Mountable: Sync {
    /// The facts about a mount on the target that `difference` needs.
    type Existing: Send;

    /// Whether it needs a directory as its mount point, and not a file.
    fn is_dir(&self) -> bool;

    /// Creates the mount. `locked` is given if a mount helper may mount directly on the target.
    fn prepare(&self, api: Api, locked: Option<&LockedTarget>) -> Result<PreparedMount>;

    /// Reads the facts about the mount that is already on the target.
    fn inspect(&self, locked: &LockedTarget) -> Result<Self::Existing>;

    /// Describes how that mount differs from this one. The text follows "the target" in a message.
    fn difference(&self, found: &Self::Existing) -> Result<Option<String>>;

    fn before_attaching(&self, _locked: &LockedTarget) -> Result<()> {
        Ok(())
    }

    /// Whether `prepare` waits for a server.
    fn needs_server(&self) -> bool {
        false
    }

    /// The propagation type, if it can be set only after the mount is attached.
    fn propagation_after_attaching(&self) -> Option<Propagation>;
}

/// The [`Mountable::difference`] for the right source with other flags or propagation.
pub(crate) fn mounted_as(actual: impl Display, wanted: impl Display) -> String {
    format!("has this source mounted as {actual}, not {wanted}")
}

const UNMOUNT_FIRST: &str = "unmount the old mount first, then mount the new one";

fn check_beneath_works(api: Api) -> Result<()> {
    match move_mount(rustix::fs::ABS, rustix::fs::ABS, MoveMountFlags::MOVE_MOUNT_BENEATH) {
        Err(Errno::BADF) if api != Api::Classic => Ok(()),
        Err(Errno::PERM) if !crate::sys::may_mount() => Err(failure::no_privilege()),
        Err(errno) if ![Errno::BADF, Errno::INVAL, Errno::NOSYS, Errno::PERM].contains(&errno) => {
            Err(Error::os(errno))
        }
        _ => {
            let message = "replacing a mount atomically requires MOVE_MOUNT_BENEATH (Linux 6.5)";
            Err(failure::unsupported(message).fix(UNMOUNT_FIRST))
        }
    }
}

impl PreparedMount {
    pub(crate) fn detached(self) -> Result<Self> {
        match self {
            Self::Scratch(scratch) => clone_tree(scratch.open()?, true).map(Self::Detached),
            other => Ok(other),
        }
    }

    fn attach(self, locked: &LockedTarget, beneath: bool) -> Result<()> {
        let flags =
            if beneath { MoveMountFlags::MOVE_MOUNT_BENEATH } else { MoveMountFlags::empty() };
        let attached = match if beneath { self.detached()? } else { self } {
            Self::Detached(tree) => move_mount(&tree, &locked.fd, flags)
                .map_err(|errno| failure::of_call(Call::MoveMount, errno))
                .map_err(|error| failure::if_source_deleted(error, &tree)),
            Self::Scratch(scratch) => scratch.bind_on(&locked.fd),
            Self::InPlace => Ok(()),
        };
        attached.map_err(|error| {
            if !error.is(Errno::INVAL) {
                return error;
            }
            match MountStatus::of_fd(&locked.fd, Api::Auto) {
                Err(foreign) if foreign.kind() == ErrorKind::InvalidInput => foreign,
                _ if beneath => {
                    let message = "the existing mount is locked, is the root, or receives \
                                   propagation from its parent";
                    Error::new(ErrorKind::Locked, "cannot-replace", message)
                        .with_errno(Errno::INVAL)
                        .fix(UNMOUNT_FIRST)
                }
                _ => error,
            }
        })
    }
}

/// How many times a call starts again because another process changed its target.
const MAX_RACES: usize = 100;

/// The result of one attempt. Only `Mode::Ensure` stops at an existing mount.
enum Attempt<M: Mountable> {
    Attached,
    AlreadyMounted { found: M::Existing, is_root: bool },
}

impl Request {
    pub(crate) fn attach(&self, mount: &impl Mountable) -> Result<Outcome> {
        scratch::remove_abandoned();
        let result = self.attach_with_retries(mount);
        let left = std::mem::take(&mut *lock(&self.left));
        match result {
            Ok(Outcome::Changed) if !left.is_empty() => {
                let message = "the mount succeeded, but its scratch mount could not be removed";
                let error = Error::new(ErrorKind::Other, "scratch-left", message);
                Err(error.leaving(STILL_MOUNTED).leaving_all(left))
            }
            result => result.map_err(|error| error.leaving_all(left)),
        }
    }

    fn attach_with_retries(&self, mount: &impl Mountable) -> Result<Outcome> {
        for _ in 0..MAX_RACES {
            match self.attempt(mount) {
                Ok(Attempt::Attached) => return Ok(Outcome::Changed),
                Ok(Attempt::AlreadyMounted { found, is_root }) => {
                    let conflict =
                        mount.difference(&found)?.map(|how| self.conflict(&how, is_root));
                    return conflict.map_or(Ok(Outcome::Unchanged), Err);
                }
                // If it created a mount point and could not remove it, the other process uses that.
                Err(error) if error.finding().is_some_and(|it| it.code() == "target-changed") => {}
                Err(error) => return Err(error),
            }
        }
        Err(failure::target_changed())
    }

    /// Fails with `target-changed` if another process may have caused the failure.
    fn attempt<M: Mountable>(&self, mount: &M) -> Result<Attempt<M>> {
        let prepare = || self.api.choose(|api| mount.prepare(api, None));
        let prepared = match self.target.namespace() {
            Some(_) if self.api == Api::Classic => {
                return Err(failure::unsupported("mount(2) cannot mount into another namespace"));
            }
            Some(_) => Some(prepare()?.detached()?),
            // Other targets share the lock on the parent, so do not hold it while a server answers.
            None if self.mode == Mode::Replace && mount.needs_server() => Some(prepare()?),
            None => None,
        };
        self.target.enter(|| {
            let mut created = CreatedPaths::for_target(&self.target);
            // After a failure, the lock is held until a new target has been removed again.
            let locked = match LockedTarget::open(self, mount.is_dir(), &mut created) {
                Ok(locked) => locked,
                Err(error) => return created.keep_if_ok(Err(error)),
            };
            created.keep_if_ok(self.attach_to(mount, &locked, prepared).map_err(|error| {
                let has_lost_a_race = error.not_undone().is_empty() && locked.has_changed();
                if has_lost_a_race { failure::target_changed() } else { error }
            }))
        })
    }

    fn attach_to<M: Mountable>(
        &self,
        mount: &M,
        locked: &LockedTarget,
        prepared: Option<PreparedMount>,
    ) -> Result<Attempt<M>> {
        if locked.is_mount_point && self.mode == Mode::Ensure {
            // The root that a target is confined to can be unmounted by its own path.
            let is_root = locked.entry.is_root() && locked.entry.absolute()?.parent().is_none();
            return Ok(Attempt::AlreadyMounted { found: mount.inspect(locked)?, is_root });
        }
        locked.check_type(mount.is_dir())?;
        mount.before_attaching(locked)?;
        let beneath = locked.is_mount_point && self.mode == Mode::Replace;
        let mut old = None;
        if beneath {
            check_beneath_works(self.api)?;
            old = Some(unmount::Replaced::plan(&locked.entry)?);
        }
        let in_place = (self.target.plain().is_some() && !locked.is_mount_point).then_some(locked);
        match prepared {
            Some(prepared) => prepared.attach(locked, beneath)?,
            None => self.api.choose(|api| mount.prepare(api, in_place)?.attach(locked, beneath))?,
        }
        if let Some(Err(error)) = old.map(|old| old.detach(&locked.entry)) {
            return Err(error.leaving("The new mount is still attached beneath the old one"));
        }
        if let Some(to) = mount.propagation_after_attaching() {
            let top = locked.entry.open().map_err(Error::os);
            let set = top.and_then(|top| setattr::set_propagation(&top, to, true, self.api));
            // After a replacement the old mount is gone, so the new one must stay.
            set.map_err(|error| {
                if beneath { error.leaving(STILL_MOUNTED) } else { locked.undo_mount(error) }
            })?;
        }
        Ok(Attempt::Attached)
    }

    fn conflict(&self, difference: &str, is_root: bool) -> Error {
        let path = self.target.display_path();
        let fix = if is_root {
            "use another target, since the root directory cannot be unmounted".to_owned()
        } else if self.target.namespace().is_some() {
            "use another target, or unmount it inside that namespace (`--into PID`)".to_owned()
        } else {
            format!("use another target, or run `nodekit unmount {}` first", shell_word(&path))
        };
        let message = format!("the target {difference}");
        Error::new(ErrorKind::Conflict, "target-conflict", message).fix(fix).at(path)
    }
}
