//! Finding the cgroup2 mount, and the cgroup of a process in it.

mod proc_cgroup;

use std::os::fd::AsFd;
use std::path::{Component, Path, PathBuf};

use mountns::{Mount, MountTable};
use nodekit_types::text::printable;
use proc_cgroup::{ProcCgroup, TRUNCATED_LENGTH};
use rustix::io::Errno;

use crate::error::Cause;
use crate::sys::fs::mount_id;
use crate::{Cgroup, Error, ErrorKind, Result, Rule};

/// The usual mount points of cgroup2, in order of preference.
const USUAL: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

/// Which versions of cgroups are mounted, in systemd's terms.
///
/// ```
/// if cgroupv2::Layout::discover()? == cgroupv2::Layout::Hybrid {
///     eprintln!("most controllers are probably bound to cgroup v1");
/// }
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[doc(alias = "get_cgroup_setup", alias = "IsCgroup2UnifiedMode", alias = "IsCgroup2HybridMode")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum Layout {
    /// cgroup2 is mounted at `/sys/fs/cgroup`, or no v1 hierarchy is mounted.
    Unified,
    /// cgroup2 is mounted beside v1 hierarchies, which usually have most of the controllers.
    Hybrid,
    /// Only v1 hierarchies are mounted.
    Legacy,
    /// No cgroup filesystem is mounted.
    Unmounted,
}

impl Layout {
    /// Returns the layout in the caller's mount namespace. Requires `/proc`, and no privilege.
    ///
    /// # Errors
    ///
    /// `Other` if the mount table cannot be read, and `PermissionDenied` if cgroup2 is mounted only
    /// where the caller may not open it.
    pub fn discover() -> Result<Self> {
        Ok(find_mount()?.0)
    }
}

/// Opens the cgroup at the mount point of `mount`, unless another mount hides it.
fn open_mount(mount: Mount<'_>) -> Result<Option<Cgroup>> {
    let top = match Cgroup::open(mount.mount_point()) {
        Ok(top) => top,
        Err(error) if is_no_cgroup(&error) || mount.covered_by().is_some() => return Ok(None),
        Err(error) => return Err(error),
    };
    let id = mount_id(top.as_fd()).map_err(|errno| top.os_error("inspect", errno))?;
    Ok((id == u64::from(mount.id().get())).then_some(top))
}

/// Returns whether a lookup failed because there is no cgroup at the path.
fn is_no_cgroup(error: &Error) -> bool {
    error.kind() == ErrorKind::NotFound
        || error.rule() == Some(Rule::NoCgroup2)
        || error.is(Errno::NOTDIR)
}

/// Returns the layout, and the hierarchy at the best cgroup2 mount that the caller can open.
fn find_mount() -> Result<(Layout, Option<Hierarchy>)> {
    let table = MountTable::current().map_err(|error| {
        let message = format!("cannot look for the cgroup2 mount: {error}");
        Error::new(ErrorKind::Other, message).with_source(error)
    })?;
    let has_v1 = table.iter().any(|mount| mount.fs_type() == "cgroup");
    let mut mounts: Vec<_> = table.iter().filter(|mount| mount.fs_type() == "cgroup2").collect();
    mounts.sort_by_key(|mount| {
        let usual = USUAL.iter().position(|usual| mount.mount_point() == Path::new(usual));
        (usual.unwrap_or(USUAL.len()), mount.root() != Path::new("/"))
    });
    let mut denied = None;
    for mount in mounts {
        match open_mount(mount) {
            Ok(Some(top)) => {
                let is_hybrid = has_v1 && top.path() != Path::new(USUAL[0]);
                let layout = if is_hybrid { Layout::Hybrid } else { Layout::Unified };
                let mount_root = mount.root().to_owned();
                return Ok((layout, Some(Hierarchy { layout, top, mount_root })));
            }
            Ok(None) => {}
            Err(error) if error.is(Errno::ACCESS) => denied = denied.or(Some(error)),
            Err(error) => return Err(error),
        }
    }
    denied.map_or(Ok((if has_v1 { Layout::Legacy } else { Layout::Unmounted }, None)), Err)
}

/// The cgroup v2 hierarchy, as seen from the caller's mount and cgroup namespaces.
///
/// ```no_run
/// let hierarchy = cgroupv2::Hierarchy::discover()?;
/// println!("this process is in {}", hierarchy.current()?.path().display());
/// println!("PID 1 is in {}", hierarchy.of_process(1)?.path().display());
/// let services = hierarchy.open("/system.slice")?;
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Hierarchy {
    layout: Layout,
    /// The cgroup at the mount point.
    top: Cgroup,
    /// The root field of mountinfo: the path of `top` from the root of the cgroup namespace.
    mount_root: PathBuf,
}

/// Where a path from the root of the cgroup namespace is, relative to the mount point.
#[derive(Debug, PartialEq)]
enum Location<'a> {
    /// It is at this path below the mount point.
    Below(&'a Path),
    /// The mount was made outside the namespace. The namespace's root is this many levels below the
    /// mount point, and the kernel does not show the names in between.
    UnknownPrefix(usize),
    /// The mount does not contain it.
    Outside,
}

fn locate<'a>(mount_root: &Path, path: &'a Path) -> Location<'a> {
    let levels_up = |path: &Path| path.components().filter(|c| *c == Component::ParentDir).count();
    match path.strip_prefix(mount_root) {
        Ok(rest) if levels_up(rest) == 0 => Location::Below(rest),
        Err(_) if levels_up(path) == 0 && mount_root.ends_with("..") => {
            Location::UnknownPrefix(levels_up(mount_root))
        }
        _ => Location::Outside,
    }
}

impl Hierarchy {
    /// Finds the cgroup2 mount, wherever it is. Requires `/proc`, and no privilege.
    ///
    /// This reads the mount table, so keep the result until the caller changes namespaces.
    ///
    /// # Errors
    ///
    /// `Unsupported` if no cgroup2 filesystem is mounted, and the errors of [`Layout::discover`].
    pub fn discover() -> Result<Self> {
        let (why, fix) = match find_mount()? {
            (_, Some(hierarchy)) => return Ok(hierarchy),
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

    /// Returns the layout, which is [`Layout::Unified`] or [`Layout::Hybrid`].
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// Returns the path where cgroup2 is mounted.
    #[doc(alias = "get_unified_mount_point", alias = "UnifiedMountpoint")]
    pub fn mount_point(&self) -> &Path {
        self.top.path()
    }

    /// Opens the root of the caller's cgroup namespace. If the mount shows only a subtree of the
    /// namespace, it opens the root of that subtree. See also [`Cgroup::is_true_root`].
    ///
    /// # Errors
    ///
    /// It can fail only if the mount was made outside the namespace, so that the root has to be
    /// searched for. The kind is `NotFound` if the search does not find the caller's cgroup.
    pub fn root(&self) -> Result<Cgroup> {
        match locate(&self.mount_root, Path::new("/")) {
            Location::UnknownPrefix(depth) => self.find_namespace_root(depth),
            _ => Ok(self.top.clone()),
        }
    }

    /// Opens the cgroup of the calling process.
    ///
    /// # Errors
    ///
    /// The same as [`of_process`](Self::of_process).
    #[doc(alias = "GetOwnCgroup")]
    pub fn current(&self) -> Result<Cgroup> {
        self.open_process_cgroup(&ProcCgroup::of_caller()?)
    }

    /// Opens the cgroup of the process `pid`.
    ///
    /// If the kernel truncates the path in `/proc/PID/cgroup`, the cgroups below the part that it
    /// shows are searched for the process.
    ///
    /// # Errors
    ///
    /// `NotFound` if there is no such process, or its cgroup is outside the caller's cgroup
    /// namespace or mount. `TooLarge` if the kernel refuses to show so long a path. `Malformed` if
    /// the file has no line for cgroup v2.
    #[doc(alias = "ParseCgroupFile")]
    pub fn of_process(&self, pid: u32) -> Result<Cgroup> {
        self.open_process_cgroup(&ProcCgroup::of_process(pid)?)
    }

    fn open_process_cgroup(&self, entry: &ProcCgroup) -> Result<Cgroup> {
        let named = self.open_any_length(&entry.path)?;
        if !entry.is_truncated {
            return Ok(named);
        }
        entry.find_from(named)?.ok_or_else(|| {
            Error::cannot(ErrorKind::NotFound, "find the process's cgroup below", &entry.path)
                .reason("the kernel truncated its path, and no cgroup there lists the process")
        })
    }

    /// Opens a cgroup by its path as `/proc/PID/cgroup` shows it, such as `/system.slice`.
    ///
    /// # Errors
    ///
    /// `NotFound` if there is no such cgroup, or it is outside the caller's cgroup namespace or
    /// mount. `TooLarge` if the path is exactly 4095 bytes long, because the kernel may have
    /// truncated a longer one to that length; [`of_process`](Self::of_process) finds such a cgroup.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Cgroup> {
        let path = path.as_ref();
        if path.as_os_str().len() == TRUNCATED_LENGTH {
            let error = Error::cannot(ErrorKind::TooLarge, "open the cgroup", path);
            return Err(error.reason("the kernel may have truncated a longer path to this one"));
        }
        self.open_any_length(path)
    }

    fn open_any_length(&self, path: &Path) -> Result<Cgroup> {
        let path = Path::new("/").join(path);
        match locate(&self.mount_root, &path) {
            Location::Below(rest) => self.top.open_below(rest),
            Location::UnknownPrefix(depth) => self.find_namespace_root(depth)?.open_below(&path),
            Location::Outside => Err(self.outside_error(&path)),
        }
    }

    fn outside_error(&self, path: &Path) -> Error {
        let (why, fix) = if path.starts_with("/..") {
            let fix = "move the process into the container's cgroup before it enters the namespace";
            ("this cgroup namespace, as after nsenter".to_owned(), fix)
        } else {
            let (top, root) = (self.top.display(), printable(&self.mount_root));
            let fix = "mount cgroup2 again from inside this cgroup namespace";
            (format!("the mount at {top}, which shows only {root} and its descendants"), fix)
        };
        let why = format!("{} is outside {why}", printable(path));
        let error = Error::cannot(ErrorKind::NotFound, "open the cgroup", path);
        error.because(Cause::new(Rule::OutsideNamespace, why, fix))
    }

    /// Finds the namespace's root in a mount that was made outside the namespace. It is the cgroup
    /// at `depth` below which the caller's own path names a cgroup that lists the caller.
    fn find_namespace_root(&self, depth: usize) -> Result<Cgroup> {
        let mut own = ProcCgroup::of_caller()?;
        loop {
            if let Some(root) = self.search_for_root(depth, &own)? {
                return Ok(root);
            }
            // The search misses a caller that is moved while it runs.
            let now = ProcCgroup::of_caller()?;
            if now == own {
                return Err(self.outside_error(&own.path));
            }
            own = now;
        }
    }

    fn search_for_root(&self, depth: usize, own: &ProcCgroup) -> Result<Option<Cgroup>> {
        if own.path.starts_with("/..") {
            return Ok(None);
        }
        let mut pending = vec![(PathBuf::new(), 0)];
        let mut first_error = None;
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
                Err(error) if is_no_cgroup(&error) => {}
                // This error matters only if the root is found nowhere else.
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        first_error.map_or(Ok(None), Err)
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("/", "/a/b", Location::Below(Path::new("a/b")))]
    #[case("/docker/1", "/docker/1/x", Location::Below(Path::new("x")))]
    #[case("/docker/1", "/docker/10", Location::Outside)]
    #[case("/", "/../x", Location::Outside)]
    #[case("/../..", "/init", Location::UnknownPrefix(2))]
    #[case("/..", "/../x", Location::Below(Path::new("x")))]
    #[case("/..", "/../../x", Location::Outside)]
    #[case("/../other", "/", Location::Outside)]
    fn a_path_is_located_in_a_mount(
        #[case] root: &str,
        #[case] path: &str,
        #[case] expected: Location,
    ) {
        assert_eq!(locate(Path::new(root), Path::new(path)), expected);
    }
}
