//! The steps that binds and new filesystems share: claim the target, then attach a finished mount.

mod lock;
mod request;
mod scratch;

use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;
use rustix::mount::MoveMountFlags;

pub(crate) use self::lock::LockedTarget;
pub(crate) use self::request::{Mode, Request};
pub(crate) use self::scratch::{Leftovers, ScratchMount};
use crate::detached::{clone_tree, move_mount};
use crate::sys::Call;
use crate::target::CreatedPaths;
use crate::{
    Api, Error, ErrorKind, MountStatus, Outcome, Propagation, Result, Target, failure, setattr,
    unmount,
};

/// A mount with its flags and propagation set, which no one can see yet.
pub(crate) enum PreparedMount {
    Detached(OwnedFd),
    Scratch(ScratchMount),
    /// A program has mounted it on the target itself.
    InPlace,
}

/// Something to mount. Only the methods that take a [`LockedTarget`] run in the target's namespace.
pub(crate) trait Mountable: Sync {
    /// What is needed to tell whether the mount on a target is this one.
    type Found: Send;

    /// `locked` is given where a program may mount on it directly.
    fn prepare(
        &self,
        api: Api,
        locked: Option<&LockedTarget>,
        leftovers: &Leftovers,
    ) -> Result<PreparedMount>;

    fn inspect(&self, locked: &LockedTarget) -> Result<Self::Found>;

    fn compare(&self, found: Self::Found) -> Result<()>;

    fn before_attaching(&self, _locked: &LockedTarget) -> Result<()> {
        Ok(())
    }

    /// Whether making it ready waits for a server.
    fn needs_server(&self) -> bool {
        false
    }

    /// The propagation type that can be set only once it is attached.
    fn last_propagation(&self) -> Option<Propagation>;
}

fn check_beneath_works(api: Api) -> Result<()> {
    match move_mount(rustix::fs::ABS, rustix::fs::ABS, MoveMountFlags::MOVE_MOUNT_BENEATH) {
        Err(Errno::BADF) if api != Api::Classic => Ok(()),
        Err(Errno::PERM) if !crate::sys::may_mount() => Err(failure::no_privilege()),
        Err(errno) if ![Errno::BADF, Errno::INVAL, Errno::NOSYS, Errno::PERM].contains(&errno) => {
            Err(Error::os(errno))
        }
        _ => {
            Err(failure::unsupported("replacing with no gap takes MOVE_MOUNT_BENEATH (Linux 6.5)")
                .fix("unmount, then mount"))
        }
    }
}

impl PreparedMount {
    fn detached(self) -> Result<Self> {
        match self {
            Self::Scratch(scratch) => clone_tree(scratch.open()?.as_fd(), true).map(Self::Detached),
            other => Ok(other),
        }
    }

    fn attach(self, locked: &LockedTarget, beneath: bool) -> Result<()> {
        let flags =
            if beneath { MoveMountFlags::MOVE_MOUNT_BENEATH } else { MoveMountFlags::empty() };
        let attached = match if beneath { self.detached()? } else { self } {
            Self::Detached(tree) => move_mount(tree, &locked.fd, flags)
                .map_err(|errno| failure::of_call(Call::MoveMount, errno)),
            Self::Scratch(scratch) => scratch.bind_on(locked.fd.as_fd()),
            Self::InPlace => Ok(()),
        };
        attached.map_err(|error| {
            if !error.is(Errno::INVAL) {
                return error;
            }
            match MountStatus::of_fd(locked.fd.as_fd(), Api::Auto) {
                Err(foreign) if foreign.kind() == ErrorKind::InvalidInput => foreign,
                _ if beneath => {
                    let message =
                        "the mount there is locked, is the root, or receives from its parent";
                    Error::new(ErrorKind::Locked, "cannot-replace", message)
                        .with_errno(Errno::INVAL)
                        .fix("unmount, then mount")
                }
                _ => error,
            }
        })
    }
}

/// How often a call starts again because someone else changed its target.
const MAX_RACES: usize = 100;

/// What one attempt came to.
enum Attempt<F> {
    Attached,
    /// For `Mode::Ensure`, what is already there.
    Found {
        found: F,
        is_root: bool,
    },
}

struct Job<'a, M> {
    what: &'a M,
    target: &'a Target,
    request: &'a Request,
    leftovers: Leftovers,
}

impl<M: Mountable> Job<'_, M> {
    fn attach_to(
        &self,
        locked: &LockedTarget,
        brought: Option<PreparedMount>,
    ) -> Result<Attempt<M::Found>> {
        let Self { what, request, .. } = *self;
        if locked.is_mount_point && request.mode == Mode::Ensure {
            // The root that a target is confined to can be unmounted by its own path.
            let is_root = locked.entry.is_root() && locked.entry.absolute()?.parent().is_none();
            return what.inspect(locked).map(|found| Attempt::Found { found, is_root });
        }
        locked.check_type(request.is_dir)?;
        what.before_attaching(locked)?;
        let beneath = locked.is_mount_point && request.mode == Mode::Replace;
        let mut old = None;
        if beneath {
            check_beneath_works(request.api)?;
            old = Some(unmount::Replaced::plan(&locked.entry)?);
        }
        match brought {
            Some(ready) => ready.attach(locked, beneath)?,
            None => request.api.choose(|api| {
                let in_place = self.target.plain().is_some() && !locked.is_mount_point;
                what.prepare(api, in_place.then_some(locked), &self.leftovers)?
                    .attach(locked, beneath)
            })?,
        }
        if let Some(old) = old {
            old.detach(&locked.entry)
                .map_err(|error| error.leaving("the new mount, beneath the old one"))?;
        }
        if let Some(to) = what.last_propagation() {
            let top = locked.entry.open().map_err(Error::os);
            let set =
                top.and_then(|top| setattr::set_propagation(top.as_fd(), to, true, request.api));
            // The mount that it replaced has gone, so then it stays.
            set.map_err(|error| {
                if beneath { error.leaving("the new mount") } else { locked.undo_mount(error) }
            })?;
        }
        Ok(Attempt::Attached)
    }

    /// Its error is `target-changed` if the failure may be due to another process.
    fn attempt(&self) -> Result<Attempt<M::Found>> {
        let prepare = |api: Api| api.choose(|api| self.what.prepare(api, None, &self.leftovers));
        let bring = |api| match api {
            Api::Classic => {
                Err(failure::unsupported("mount(2) cannot carry a mount between namespaces"))
            }
            _ => prepare(api)?.detached(),
        };
        let brought = match self.target.namespace() {
            Some(_) => Some(bring(self.request.api)?),
            // The lock on the parent is that of other targets too, so no server may prolong it.
            None if self.request.mode == Mode::Replace && self.what.needs_server() => {
                Some(prepare(self.request.api)?)
            }
            None => None,
        };
        self.target.enter(|| {
            let mut created = CreatedPaths::for_target(self.target);
            // The site, and with it the lock, is held until a new target has been removed again.
            let locked = match LockedTarget::claim(self.target, self.request, &mut created) {
                Ok(locked) => locked,
                Err(error) => return created.settle(Err(error)),
            };
            created.settle(self.attach_to(&locked, brought).map_err(|error| {
                let has_lost_a_race = error.not_undone().is_empty() && locked.has_changed();
                if has_lost_a_race { failure::changed() } else { error }
            }))
        })
    }

    /// The usual fix for a conflict is to unmount the target's path in the caller's namespace.
    fn with_true_fix(&self, error: Error, is_root: bool) -> Error {
        if error.kind() != ErrorKind::Conflict {
            error
        } else if is_root {
            error.fix("use another target, since the root directory cannot be unmounted")
        } else if self.target.namespace().is_some() {
            error
                .fix("use another target, or first unmount it inside that namespace (`--into PID`)")
        } else {
            error
        }
    }

    fn run(&self) -> Result<Outcome> {
        for _ in 0..MAX_RACES {
            match self.attempt() {
                Ok(Attempt::Attached) => return Ok(Outcome::Changed),
                Ok(Attempt::Found { found, is_root }) => {
                    let compared = self.what.compare(found).map(|()| Outcome::Unchanged);
                    return compared.map_err(|error| self.with_true_fix(error, is_root));
                }
                // A mount point that it made and cannot remove is now in use by the other process.
                Err(error) if error.finding().is_some_and(|it| it.code() == "target-changed") => {}
                Err(error) => return Err(error),
            }
        }
        Err(failure::changed())
    }
}

pub(crate) fn attach<M: Mountable>(
    what: &M,
    target: &Target,
    request: &Request,
) -> Result<Outcome> {
    scratch::remove_abandoned();
    let job = Job { what, target, request, leftovers: Leftovers::default() };
    let result = job.run();
    let left = job.leftovers.take();
    match result {
        Ok(Outcome::Changed) if !left.is_empty() => {
            let message = "it was mounted, but its scratch mount could not be removed";
            let error = Error::new(ErrorKind::Other, "scratch-left", message);
            Err(error.leaving("the new mount").leaving_all(left))
        }
        result => result.map_err(|error| error.leaving_all(left)),
    }
}
