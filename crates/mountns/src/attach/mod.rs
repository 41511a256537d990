//! The steps that binds and new filesystems share: claim the target, then attach a finished mount.

mod site;
mod stage;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::io::Errno;
use rustix::mount::{MoveMountFlags, OpenTreeFlags};

pub(crate) use self::site::Site;
pub(crate) use self::stage::Stage;
use crate::sys::Call;
use crate::target::Made;
use crate::{Api, Error, ErrorKind, MountStatus, Outcome, Result, Target, refusal, unmount};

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
    fn make_ready(&self, api: Api, site: Option<&Site>) -> Result<Ready>;

    fn inspect(&self, site: &Site) -> Result<Self::Found>;

    fn compare(&self, found: Self::Found) -> Result<()>;

    fn before_attaching(&self, _site: &Site) -> Result<()> {
        Ok(())
    }

    fn after_attaching(&self, _site: &Site) -> Result<()> {
        Ok(())
    }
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

/// Attaches `what` to a claimed site, or gives what is already there for `Mode::Ensure`.
fn attach_to<M: Mountable>(
    what: &M,
    site: &Site,
    request: &Request,
    brought: Option<Ready>,
    is_plain: bool,
) -> Result<Option<M::Found>> {
    if site.is_mount_point && request.mode == Mode::Ensure {
        return what.inspect(site).map(Some);
    }
    site.check_type(request.is_dir)?;
    what.before_attaching(site)?;
    let beneath = site.is_mount_point && request.mode == Mode::Replace;
    if beneath {
        check_beneath_works(request.api)?;
    }
    match brought {
        Some(ready) => ready.attach(site, beneath)?,
        None => request.api.choose(|api| {
            let in_place = (is_plain && !site.is_mount_point).then_some(site);
            what.make_ready(api, in_place)?.attach(site, beneath)
        })?,
    }
    if beneath {
        unmount::detach_top(&site.spot)
            .map_err(|error| error.leaving("the new mount, beneath the old one"))?;
    }
    what.after_attaching(site).map_err(|error| error.leaving("the new mount"))?;
    Ok(None)
}

pub(crate) fn attach<M: Mountable>(
    what: &M,
    target: &Target,
    request: &Request,
) -> Result<Outcome> {
    let bring = |api| match api {
        Api::Classic => {
            Err(refusal::unsupported("mount(2) cannot carry a mount between namespaces"))
        }
        _ => api.choose(|api| what.make_ready(api, None))?.detached(),
    };
    let brought = target.namespace().map(|_| bring(request.api)).transpose()?;
    let found = target.enter(|| {
        let mut made = Made::default();
        // The site, and with it the lock, is held until a new target has been removed again.
        match Site::claim(target, request, &mut made) {
            Ok(site) => {
                made.settle(attach_to(what, &site, request, brought, target.plain().is_some()))
            }
            Err(error) => made.settle(Err(error)),
        }
    })?;
    match found {
        Some(found) => what.compare(found).map(|()| Outcome::Unchanged),
        None => Ok(Outcome::Changed),
    }
}
