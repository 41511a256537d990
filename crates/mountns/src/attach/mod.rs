//! The steps that binds and new filesystems share: claim the target, then attach a finished mount.

mod site;
mod stage;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::io::Errno;
use rustix::mount::{MoveMountFlags, OpenTreeFlags};

pub(crate) use self::site::Site;
pub(crate) use self::stage::{Leftovers, Stage};
use crate::sys::Call;
use crate::target::Made;
use crate::{
    Api, Error, ErrorKind, MountStatus, Outcome, Propagation, Result, Target, refusal, remount,
    unmount,
};

/// What to do about a mount that is already on the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Ensure,
    Stack,
    Replace,
}

/// How much of a missing target to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Create {
    Nothing,
    Last,
    Parents,
}

impl Create {
    pub(crate) fn new(target: bool, parents: bool) -> Self {
        match (target, parents) {
            (_, true) => Self::Parents,
            (true, _) => Self::Last,
            _ => Self::Nothing,
        }
    }
}

pub(crate) struct Request {
    pub(crate) mode: Mode,
    pub(crate) create: Create,
    pub(crate) is_dir: bool,
    pub(crate) api: Api,
    /// How long to wait for another caller's lock.
    pub(crate) deadline: Instant,
}

/// A mount with its flags and propagation set, which no one can see yet.
pub(crate) enum Ready {
    Detached(OwnedFd),
    Staged(Stage),
    /// A program has mounted it on the target itself.
    InPlace,
}

/// Something to mount. Only the methods that take a [`Site`] run in the target's namespace.
pub(crate) trait Mountable: Sync {
    /// What is needed to tell whether the mount on a target is this one.
    type Found: Send;

    /// `site` is given where a program may mount on it directly.
    fn make_ready(&self, api: Api, site: Option<&Site>, leftovers: &Leftovers) -> Result<Ready>;

    fn inspect(&self, site: &Site) -> Result<Self::Found>;

    fn compare(&self, found: Self::Found) -> Result<()>;

    fn before_attaching(&self, _site: &Site) -> Result<()> {
        Ok(())
    }

    /// Whether making it ready waits for a server.
    fn needs_server(&self) -> bool {
        false
    }

    /// The propagation type that can be set only once it is attached.
    fn last_propagation(&self) -> Option<Propagation>;
}

pub(crate) fn clone_tree(source: BorrowedFd<'_>, recursive: bool) -> Result<OwnedFd> {
    let mut flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    flags.set(OpenTreeFlags::AT_RECURSIVE, recursive);
    rustix::mount::open_tree(source, c"", flags).map_err(|e| refusal::of_call(Call::OpenTree, e))
}

fn move_mount(tree: impl AsFd, target: impl AsFd, beneath: bool) -> Result<(), Errno> {
    let mut flags =
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    flags.set(MoveMountFlags::MOVE_MOUNT_BENEATH, beneath);
    rustix::mount::move_mount(tree, c"", target, c"", flags)
}

fn check_beneath_works(api: Api) -> Result<()> {
    match move_mount(rustix::fs::ABS, rustix::fs::ABS, true) {
        Err(Errno::BADF) if api != Api::Classic => Ok(()),
        Err(Errno::PERM) if !crate::sys::may_mount() => Err(refusal::no_privilege()),
        Err(errno) if ![Errno::BADF, Errno::INVAL, Errno::NOSYS, Errno::PERM].contains(&errno) => {
            Err(Error::os(errno))
        }
        _ => {
            Err(refusal::unsupported("replacing with no gap takes MOVE_MOUNT_BENEATH (Linux 6.5)")
                .fix("unmount, then mount"))
        }
    }
}

impl Ready {
    fn detached(self) -> Result<Self> {
        match self {
            Self::Staged(stage) => clone_tree(stage.open()?.as_fd(), true).map(Self::Detached),
            other => Ok(other),
        }
    }

    fn attach(self, site: &Site, beneath: bool) -> Result<()> {
        let attached = match if beneath { self.detached()? } else { self } {
            Self::Detached(tree) => move_mount(tree, &site.fd, beneath)
                .map_err(|errno| refusal::of_call(Call::MoveMount, errno)),
            Self::Staged(stage) => stage.bind_on(site.fd.as_fd()),
            Self::InPlace => Ok(()),
        };
        attached.map_err(|error| {
            if !error.is(Errno::INVAL) {
                return error;
            }
            match MountStatus::of_fd(site.fd.as_fd(), Api::Auto) {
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
const MOST_RACES: usize = 100;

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
    fn attach_to(&self, site: &Site, brought: Option<Ready>) -> Result<Attempt<M::Found>> {
        let Self { what, request, .. } = *self;
        if site.is_mount_point && request.mode == Mode::Ensure {
            // The root that a target is confined to can be unmounted by its own path.
            let is_root = site.spot.is_root() && site.spot.absolute()?.parent().is_none();
            return what.inspect(site).map(|found| Attempt::Found { found, is_root });
        }
        site.check_type(request.is_dir)?;
        what.before_attaching(site)?;
        let beneath = site.is_mount_point && request.mode == Mode::Replace;
        let mut old = None;
        if beneath {
            check_beneath_works(request.api)?;
            old = Some(unmount::Replaced::plan(&site.spot)?);
        }
        match brought {
            Some(ready) => ready.attach(site, beneath)?,
            None => request.api.choose(|api| {
                let in_place = self.target.plain().is_some() && !site.is_mount_point;
                what.make_ready(api, in_place.then_some(site), &self.leftovers)?
                    .attach(site, beneath)
            })?,
        }
        if let Some(old) = old {
            old.detach(&site.spot)
                .map_err(|error| error.leaving("the new mount, beneath the old one"))?;
        }
        if let Some(to) = what.last_propagation() {
            let top = site.spot.open().map_err(Error::os);
            let set =
                top.and_then(|top| remount::set_propagation(top.as_fd(), to, true, request.api));
            // The mount that it replaced has gone, so then it stays.
            set.map_err(|error| {
                if beneath { error.leaving("the new mount") } else { site.undo_mount(error) }
            })?;
        }
        Ok(Attempt::Attached)
    }

    /// Its error is `target-changed` if the failure may be due to another process.
    fn attempt(&self) -> Result<Attempt<M::Found>> {
        let make_ready =
            |api: Api| api.choose(|api| self.what.make_ready(api, None, &self.leftovers));
        let bring = |api| match api {
            Api::Classic => {
                Err(refusal::unsupported("mount(2) cannot carry a mount between namespaces"))
            }
            _ => make_ready(api)?.detached(),
        };
        let brought = match self.target.namespace() {
            Some(_) => Some(bring(self.request.api)?),
            // The lock on the parent is that of other targets too, so no server may prolong it.
            None if self.request.mode == Mode::Replace && self.what.needs_server() => {
                Some(make_ready(self.request.api)?)
            }
            None => None,
        };
        self.target.enter(|| {
            let mut made = Made::for_target(self.target);
            // The site, and with it the lock, is held until a new target has been removed again.
            let site = match Site::claim(self.target, self.request, &mut made) {
                Ok(site) => site,
                Err(error) => return made.settle(Err(error)),
            };
            made.settle(self.attach_to(&site, brought).map_err(|error| {
                let has_lost_a_race = error.not_undone().is_empty() && site.has_changed();
                if has_lost_a_race { refusal::changed() } else { error }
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
        for _ in 0..MOST_RACES {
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
        Err(refusal::changed())
    }
}

pub(crate) fn attach<M: Mountable>(
    what: &M,
    target: &Target,
    request: &Request,
) -> Result<Outcome> {
    stage::remove_abandoned();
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
