//! One mount namespace, and what is worth computing only once about its table.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use csipath::{ParsedPath, Role, Side};
use mountns::{Device, Mount, MountId, MountTable};

#[derive(Clone, Debug)]
pub(crate) struct Namespace {
    pub(crate) name: String,
    /// The process whose table this is, or 0 if that is not known.
    pub(crate) pid: u32,
    pub(crate) table: MountTable,
    csi_mounts: OnceLock<Vec<(MountId, ParsedPath)>>,
    source_order: OnceLock<Vec<usize>>,
    pod_roots: OnceLock<BTreeSet<PathBuf>>,
    /// Its bind mounts of the host's directories that may be an orchestrator's.
    pub(super) host_binds: OnceLock<Vec<(MountId, PathBuf)>>,
}

/// Returns the process that a gathered namespace is named after, as in `nfsplugin (pid 11)`. Once
/// saved, that name is `001-nfsplugin-pid-11`.
fn pid_in(name: &str) -> Option<u32> {
    let (_, pid) = match name.strip_suffix(')') {
        Some(name) => name.rsplit_once(" (pid ")?,
        None => name.rsplit_once("-pid-")?,
    };
    pid.parse().ok()
}

impl Namespace {
    pub(crate) fn new(name: String, table: MountTable) -> Self {
        let (csi_mounts, source_order, pod_roots, host_binds) = Default::default();
        let pid = pid_in(&name).unwrap_or(0);
        Self { name, pid, table, csi_mounts, source_order, pod_roots, host_binds }
    }

    /// Returns the mounts at or below staging paths, target paths and kubelet's device maps.
    pub(crate) fn csi_mounts(&self) -> impl Iterator<Item = (Mount<'_>, &ParsedPath)> {
        let is_wanted = |parsed: &ParsedPath| {
            parsed.side() != Side::Plugin
                && matches!(parsed.role(), Role::Staging | Role::Target | Role::DeviceMap)
        };
        let parse = |mount: Mount<'_>| {
            Some((mount.id(), csipath::parse(mount.mount_point()).into_iter().find(is_wanted)?))
        };
        let mounts = self.csi_mounts.get_or_init(|| self.table.iter().filter_map(parse).collect());
        mounts.iter().filter_map(|(id, parsed)| Some((self.table.get(*id)?, parsed)))
    }

    /// Returns the mounts, sorted by device, then by root, then in table order.
    pub(super) fn by_source(&self) -> Vec<Mount<'_>> {
        let rows: Vec<_> = self.table.iter().collect();
        let order = self.source_order.get_or_init(|| {
            let mut order: Vec<_> = (0..rows.len()).collect();
            order.sort_by_cached_key(|row| source_of(rows[*row]));
            order
        });
        order.iter().map(|row| rows[*row]).collect()
    }

    /// Returns the directories under which kubelet itself has mounted a pod's volume, such as its
    /// token. They show where kubelet's root is, whatever the plugins do.
    pub(super) fn pod_roots(&self) -> &BTreeSet<PathBuf> {
        self.pod_roots.get_or_init(|| {
            let finder = memchr::memmem::Finder::new("/volumes/kubernetes.io~");
            let roots = self.table.iter().filter_map(|mount| {
                let point = mount.mount_point().as_os_str().as_bytes();
                let (pod, rest) = point.split_at(finder.find(point)?);
                let pods = &pod[..memchr::memrchr(b'/', pod)?];
                let is_csi = rest[finder.needle().len()..].starts_with(b"csi/");
                pods.strip_suffix(b"/pods").filter(|root| !is_csi && !root.is_empty())
            });
            BTreeSet::from_iter(roots).into_iter().map(|it| OsStr::from_bytes(it).into()).collect()
        })
    }

    /// Returns whether its root directory differs from that of `other`, as a container's does.
    pub(crate) fn has_other_root_than(&self, other: &Self) -> bool {
        self.table.holding("/").map(source_of) != other.table.holding("/").map(source_of)
    }
}

/// Returns whether a path has a component that every path of a filesystem volume has one of. It is
/// much quicker than parsing the path.
pub(crate) fn has_csi_name(path: &Path) -> bool {
    path.as_os_str().as_bytes().split(|byte| *byte == b'/').any(|name| {
        matches!(
            name,
            b"kubernetes.io~csi"
                | b"globalmount"
                | b"volume-subpaths"
                | b"per-alloc"
                | b"staging"
                | b"propagated-mount"
        )
    })
}

/// Returns the directory that `mount` is attached to, as a filesystem and a path inside it. It is
/// the same for all the copies that propagation has made of one mount.
pub(crate) fn attached_to(mount: Mount<'_>) -> Option<(Device, PathBuf)> {
    let parent = mount.parent()?;
    Some((parent.device(), parent.path_in_filesystem(mount.mount_point())?))
}

/// Returns whether `mount` lies directly on top of another mount.
pub(crate) fn is_stacked(mount: Mount<'_>) -> bool {
    let mount_point = mount.mount_point().as_os_str();
    mount.parent().is_some_and(|parent| parent.mount_point().as_os_str() == mount_point)
}

/// Returns the mounts of a stack, from `top` down.
pub(crate) fn downwards(top: Mount<'_>) -> impl Iterator<Item = Mount<'_>> {
    std::iter::successors(Some(top), |it| it.parent().filter(|_| is_stacked(*it)))
}

/// Returns the source of a mount: its filesystem, and its root directory inside that filesystem.
pub(crate) fn source_of(mount: Mount<'_>) -> (Device, &OsStr) {
    (mount.device(), mount.root().as_os_str())
}
