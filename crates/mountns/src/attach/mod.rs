//! The steps that bind mounts and new filesystems share: lock the target, prepare the mount out of
//! view, and attach it.

mod lock;
mod request;
mod scratch;

use std::os::fd::OwnedFd;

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
    Api, Error, ErrorKind, MountStatus, Outcome, Propagation, Result, Target, failure, setattr,
    unmount,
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
    /// The facts about a mount on the target that `compare` needs.
    type Existing: Send;

    /// Creates the mount. `locked` is given if a mount helper may mount directly on the target.
    fn prepare(
        &self,
        api: Api,
        locked: Option<&LockedTarget>,
        left: &Leftovers,
    ) -> Result<PreparedMount>;

    /// Reads the facts about the mount that is already on the target.
    fn inspect(&self, locked: &LockedTarget) -> Result<Self::Existing>;

    /// Fails with a conflict unless the existing mount is the requested one.
    fn compare(&self, found: Self::Existing) -> Result<()>;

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
    fn detached(self) -> Result<Self> {
        match self {
            Self::Scratch(scratch) => clone_tree(scratch.open()?, true).map(Self::Detached),
            other => Ok(other),
        }
    }

    fn attach(self, locked: &LockedTarget, beneath: bool) -> Result<()> {
        let flags =
            if beneath { MoveMountFlags::MOVE_MOUNT_BENEATH } else { MoveMountFlags::empty() };
        let attached = match if beneath { self.detached()? } else { self } {
            Self::Detached(tree) => move_mount(tree, &locked.fd, flags)
                .map_err(|errno| failure::of_call(Call::MoveMount, errno)),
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
enum Attempt<F> {
    Attached,
    AlreadyMounted { found: F, is_root: bool },
}

struct Job<'a, M> {
    mountable: &'a M,
    target: &'a Target,
    request: &'a Request,
    leftovers: Leftovers,
}

impl<M: Mountable> Job<'_, M> {
    fn attach_to(
        &self,
        locked: &LockedTarget,
        prepared: Option<PreparedMount>,
    ) -> Result<Attempt<M::Existing>> {
        let Self { mountable, request, .. } = *self;
        if locked.is_mount_point && request.mode == Mode::Ensure {
            // The root that a target is confined to can be unmounted by its own path.
            let is_root = locked.entry.is_root() && locked.entry.absolute()?.parent().is_none();
            return mountable
                .inspect(locked)
                .map(|found| Attempt::AlreadyMounted { found, is_root });
        }
        locked.check_type(request.is_dir)?;
        mountable.before_attaching(locked)?;
        let beneath = locked.is_mount_point && request.mode == Mode::Replace;
        let mut old = None;
        if beneath {
            check_beneath_works(request.api)?;
            old = Some(unmount::Replaced::plan(&locked.entry)?);
        }
        match prepared {
            Some(prepared) => prepared.attach(locked, beneath)?,
            None => request.api.choose(|api| {
                let in_place = self.target.plain().is_some() && !locked.is_mount_point;
                mountable
                    .prepare(api, in_place.then_some(locked), &self.leftovers)?
                    .attach(locked, beneath)
            })?,
        }
        if let Some(old) = old {
            old.detach(&locked.entry).map_err(|error| {
                error.leaving("The new mount is still attached beneath the old one")
            })?;
        }
        if let Some(to) = mountable.propagation_after_attaching() {
            let top = locked.entry.open().map_err(Error::os);
            let set = top.and_then(|top| setattr::set_propagation(&top, to, true, request.api));
            // After a replacement the old mount is gone, so the new one must stay.
            set.map_err(|error| {
                if beneath { error.leaving(STILL_MOUNTED) } else { locked.undo_mount(error) }
            })?;
        }
        Ok(Attempt::Attached)
    }

    /// Fails with `target-changed` if another process may have caused the failure.
    fn attempt(&self) -> Result<Attempt<M::Existing>> {
        let prepare =
            |api: Api| api.choose(|api| self.mountable.prepare(api, None, &self.leftovers));
        let prepare_detached = |api| match api {
            Api::Classic => {
                Err(failure::unsupported("mount(2) cannot move a mount between namespaces"))
            }
            _ => prepare(api)?.detached(),
        };
        let prepared = match self.target.namespace() {
            Some(_) => Some(prepare_detached(self.request.api)?),
            // Other targets share the lock on the parent, so do not hold it while a server answers.
            None if self.request.mode == Mode::Replace && self.mountable.needs_server() => {
                Some(prepare(self.request.api)?)
            }
            None => None,
        };
        self.target.enter(|| {
            let mut created = CreatedPaths::for_target(self.target);
            // After a failure, the lock is held until a new target has been removed again.
            let locked = match LockedTarget::open(self.target, self.request, &mut created) {
                Ok(locked) => locked,
                Err(error) => return created.keep_if_ok(Err(error)),
            };
            created.keep_if_ok(self.attach_to(&locked, prepared).map_err(|error| {
                let has_lost_a_race = error.not_undone().is_empty() && locked.has_changed();
                if has_lost_a_race { failure::target_changed() } else { error }
            }))
        })
    }

    /// The usual fix for a conflict is to unmount the target's path in the caller's namespace. That
    /// is wrong for the root directory and for a target in a container.
    fn correct_the_fix(&self, error: Error, is_root: bool) -> Error {
        if error.kind() != ErrorKind::Conflict {
            error
        } else if is_root {
            error.fix("use another target, since the root directory cannot be unmounted")
        } else if self.target.namespace().is_some() {
            error.fix("use another target, or first unmount it in that namespace (`--into PID`)")
        } else {
            error
        }
    }

    fn run(&self) -> Result<Outcome> {
        for _ in 0..MAX_RACES {
            match self.attempt() {
                Ok(Attempt::Attached) => return Ok(Outcome::Changed),
                Ok(Attempt::AlreadyMounted { found, is_root }) => {
                    let compared = self.mountable.compare(found).map(|()| Outcome::Unchanged);
                    return compared.map_err(|error| self.correct_the_fix(error, is_root));
                }
                // If it created a mount point and could not remove it, the other process uses that.
                Err(error) if error.finding().is_some_and(|it| it.code() == "target-changed") => {}
                Err(error) => return Err(error),
            }
        }
        Err(failure::target_changed())
    }
}

pub(crate) fn attach<M: Mountable>(
    mountable: &M,
    target: &Target,
    request: &Request,
) -> Result<Outcome> {
    scratch::remove_abandoned();
    let job = Job { mountable, target, request, leftovers: Leftovers::default() };
    let result = job.run();
    let left = std::mem::take(&mut *lock(&job.leftovers));
    match result {
        Ok(Outcome::Changed) if !left.is_empty() => {
            let message = "the mount succeeded, but its scratch mount could not be removed";
            let error = Error::new(ErrorKind::Other, "scratch-left", message);
            Err(error.leaving(STILL_MOUNTED).leaving_all(left))
        }
        result => result.map_err(|error| error.leaving_all(left)),
    }
}
