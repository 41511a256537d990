//! Finding the cgroup2 mount, and a process's place in it.

use std::os::fd::AsFd;
use std::path::{Component, Path, PathBuf};

use mountns::{Mount, MountTable};
use nodekit_types::text::printable;
use rustix::io::Errno;

use crate::cgroup::mount_id;
use crate::error::Cause;
use crate::membership::{CUT_AT, Membership};
use crate::{Cgroup, Error, ErrorKind, Result, Rule};

const USUAL: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

/// Which versions of cgroups are mounted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum Layout {
    /// cgroup2 is at `/sys/fs/cgroup`, or is the only kind.
    Unified,
    /// cgroup2 is beside v1 hierarchies, which usually have most of the controllers.
    Hybrid,
    /// Only v1 hierarchies.
    Legacy,
    /// Neither.
    Unmounted,
}

impl Layout {
    /// The layout in the caller's mount namespace. Needs `/proc`, and no privilege.
    pub fn discover() -> Result<Self> {
        Ok(survey()?.0)
    }
}

/// Opens the top of `mount`, unless its mount point now leads somewhere else.
fn open_top(mount: Mount<'_>) -> Result<Option<Cgroup>> {
    let top = match Cgroup::open(mount.mount_point()) {
        Ok(top) => top,
        Err(error) if leads_nowhere(&error) || mount.covered_by().is_some() => return Ok(None),
        Err(error) => return Err(error),
    };
    let id = mount_id(top.as_fd()).map_err(|errno| Error::os("inspect", top.path(), errno))?;
    Ok((id == u64::from(mount.id().get())).then_some(top))
}

/// Whether a lookup failed because there is no cgroup at the path.
fn leads_nowhere(error: &Error) -> bool {
    error.kind() == ErrorKind::NotFound
        || error.rule() == Some(Rule::NoCgroup2)
        || error.is(Errno::NOTDIR)
}

/// The top and the root of the first mount that the caller can open.
fn first_reachable(mounts: &[Mount<'_>]) -> Result<Option<(Cgroup, PathBuf)>> {
    let mut denied = None;
    for mount in mounts {
        match open_top(*mount) {
            Ok(Some(top)) => return Ok(Some((top, mount.root().to_owned()))),
            Ok(None) => {}
            Err(error) if error.is(Errno::ACCESS) => denied = denied.or(Some(error)),
            Err(error) => return Err(error),
        }
    }
    denied.map_or(Ok(None), Err)
}

/// The layout, and the best cgroup2 mount that nothing covers, with its root.
fn survey() -> Result<(Layout, Option<(Cgroup, PathBuf)>)> {
    let table = MountTable::current().map_err(|error| {
        Error::new(ErrorKind::Other, format!("cannot look for the cgroup2 mount: {error}"))
    })?;
    let mut mounts: Vec<_> = table.iter().filter(|mount| mount.fs_type() == "cgroup2").collect();
    mounts.sort_by_key(|mount| {
        let usual = USUAL.iter().position(|usual| mount.mount_point() == Path::new(usual));
        (usual.unwrap_or(USUAL.len()), mount.root() != Path::new("/"))
    });
    let best = first_reachable(&mounts)?;
    let has_v1 = table.iter().any(|mount| mount.fs_type() == "cgroup");
    let layout = match &best {
        Some((top, _)) if !has_v1 || top.path() == Path::new(USUAL[0]) => Layout::Unified,
        Some(_) => Layout::Hybrid,
        None if has_v1 => Layout::Legacy,
        None => Layout::Unmounted,
    };
    Ok((layout, best))
}

/// The cgroup v2 hierarchy, as the caller sees it.
///
/// ```no_run
/// let hierarchy = cgroupv2::Hierarchy::discover()?;
/// println!("this process is in {}", hierarchy.current()?.path().display());
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Hierarchy {
    layout: Layout,
    top: Cgroup,
    /// The mount's top, as a path from the root of the caller's cgroup namespace.
    mount_root: PathBuf,
}

/// Where a cgroup's path leads, from the top of a mount.
#[derive(Debug, PartialEq)]
enum Place<'a> {
    Below(&'a Path),
    /// Below the namespace's root, which is this many levels down, under names that it hides.
    Hidden(usize),
    Outside,
}

fn place<'a>(mount_root: &Path, path: &'a Path) -> Place<'a> {
    let climbs = |path: &Path| path.components().filter(|c| *c == Component::ParentDir).count();
    match path.strip_prefix(mount_root) {
        Ok(rest) if climbs(rest) == 0 => Place::Below(rest),
        Err(_) if climbs(path) == 0 && mount_root.ends_with("..") => {
            Place::Hidden(climbs(mount_root))
        }
        _ => Place::Outside,
    }
}

impl Hierarchy {
    /// Finds the cgroup2 mount, wherever it is. Needs `/proc`, and no privilege.
    ///
    /// It reads the mount table, so keep the result, unless the caller changes namespaces.
    pub fn discover() -> Result<Self> {
        let (why, fix) = match survey()? {
            (layout, Some((top, mount_root))) => return Ok(Self { layout, top, mount_root }),
            (Layout::Legacy, None) => (
                "only cgroup v1 is mounted",
                "boot the host with systemd.unified_cgroup_hierarchy=1",
            ),
            // A fresh mount from the host's cgroup namespace would reset the host's mount options.
            (_, None) => (
                "no cgroup filesystem is mounted",
                "bind-mount the host's /sys/fs/cgroup, or in a cgroup namespace of your own: \
                 mount -t cgroup2 cgroup2 /sys/fs/cgroup",
            ),
        };
        let error = Error::new(ErrorKind::Unsupported, "cannot find a cgroup2 mount");
        Err(error.because(Cause::new(Rule::NoCgroup2, why, fix)))
    }

    /// [`Layout::Unified`] or [`Layout::Hybrid`].
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// Where cgroup2 is mounted.
    pub fn mount_point(&self) -> &Path {
        self.top.path()
    }

    /// The root of the caller's cgroup namespace, or the top of the mount if that shows only a
    /// part of the namespace. See [`Cgroup::is_true_root`].
    pub fn root(&self) -> Result<Cgroup> {
        match place(&self.mount_root, Path::new("/")) {
            Place::Hidden(depth) => self.hidden_root(depth),
            _ => Ok(self.top.clone()),
        }
    }

    /// The cgroup of the calling process.
    pub fn current(&self) -> Result<Cgroup> {
        self.holding(&Membership::of_caller()?)
    }

    /// The cgroup of the process `pid`.
    ///
    /// Where the kernel cuts the path in `/proc/PID/cgroup` short, the cgroups below the part that
    /// it shows are searched for the process. A kernel that refuses to show it gives `TooLarge`.
    pub fn of_process(&self, pid: u32) -> Result<Cgroup> {
        self.holding(&Membership::of_process(pid)?)
    }

    fn holding(&self, member: &Membership) -> Result<Cgroup> {
        let named = self.open_whole(&member.path)?;
        if !member.is_cut {
            return Ok(named);
        }
        member.find_from(named)?.ok_or_else(|| {
            Error::cannot(ErrorKind::NotFound, "find the process's cgroup below", &member.path)
                .reason("the kernel cut its path short, and no cgroup there lists the process")
        })
    }

    /// Opens a cgroup by its path as `/proc/PID/cgroup` gives it, such as `/system.slice`.
    ///
    /// A path of exactly 4095 bytes is `TooLarge`, because the kernel may have cut a longer one
    /// there. [`of_process`](Self::of_process) finds such a cgroup.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Cgroup> {
        let path = path.as_ref();
        if path.as_os_str().len() == CUT_AT {
            let error = Error::cannot(ErrorKind::TooLarge, "open the cgroup", path);
            return Err(error.reason("the kernel may have cut a path of this length short"));
        }
        self.open_whole(path)
    }

    fn open_whole(&self, path: &Path) -> Result<Cgroup> {
        let path = Path::new("/").join(path);
        match place(&self.mount_root, &path) {
            Place::Below(rest) => self.top.open_below(rest),
            Place::Hidden(depth) => self.hidden_root(depth)?.open_below(&path),
            Place::Outside => Err(self.outside(&path)),
        }
    }

    fn outside(&self, path: &Path) -> Error {
        let cause = if path.starts_with("/..") {
            Cause::new(
                Rule::OutsideNamespace,
                format!("{} lies outside this cgroup namespace, as after nsenter", printable(path)),
                "move the process into the container's cgroup before it enters the namespace",
            )
        } else {
            Cause::new(
                Rule::OutsideNamespace,
                format!(
                    "{} is not under {}, which is all that the mount at {} shows",
                    printable(path),
                    printable(&self.mount_root),
                    printable(self.top.path()),
                ),
                "mount cgroup2 again from inside this cgroup namespace",
            )
        };
        Error::refused("open the cgroup", path, cause)
    }

    /// Finds the namespace's root in a mount made outside the namespace: it is the cgroup at
    /// `depth` from which the caller's own path leads to the caller.
    fn hidden_root(&self, depth: usize) -> Result<Cgroup> {
        let mut own = Membership::of_caller()?;
        loop {
            if let Some(root) = self.search_for_root(depth, &own)? {
                return Ok(root);
            }
            // The search misses a caller that is moved while it runs.
            let now = Membership::of_caller()?;
            if now == own {
                return Err(self.outside(&own.path));
            }
            own = now;
        }
    }

    fn search_for_root(&self, depth: usize, own: &Membership) -> Result<Option<Cgroup>> {
        if own.path.starts_with("/..") {
            return Ok(None);
        }
        let mut pending = vec![(PathBuf::new(), 0)];
        let mut blocked = None;
        while let Some((path, level)) = pending.pop() {
            let mut visit = || -> Result<Option<Cgroup>> {
                let cgroup = self.top.open_below(&path)?;
                if level < depth {
                    let names = cgroup.child_names()?;
                    pending.extend(names.iter().map(|name| (path.join(name), level + 1)));
                    return Ok(None);
                }
                Ok(own.find_from(cgroup.open_below(&own.path)?)?.map(|_| cgroup))
            };
            match visit() {
                Ok(Some(root)) => return Ok(Some(root)),
                Ok(None) => {}
                Err(error) if leads_nowhere(&error) => {}
                // This matters only if the root is found nowhere else.
                Err(error) => blocked = blocked.or(Some(error)),
            }
        }
        blocked.map_or(Ok(None), Err)
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("/", "/a/b", Place::Below(Path::new("a/b")))]
    #[case("/docker/1", "/docker/1/x", Place::Below(Path::new("x")))]
    #[case("/docker/1", "/docker/10", Place::Outside)]
    #[case("/", "/../x", Place::Outside)]
    #[case("/../..", "/init", Place::Hidden(2))]
    #[case("/..", "/../x", Place::Below(Path::new("x")))]
    #[case("/..", "/../../x", Place::Outside)]
    #[case("/../other", "/", Place::Outside)]
    fn a_path_is_placed_in_a_mount(
        #[case] root: &str,
        #[case] path: &str,
        #[case] expected: Place,
    ) {
        assert_eq!(place(Path::new(root), Path::new(path)), expected);
    }
}
