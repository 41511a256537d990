//! Finding who uses a source: its mounts in this and other namespaces, and the processes that have
//! it open.
//!
//! Mounts are selected by their mount table entries alone, because looking up the path of an
//! unrelated mount could block on a hung server.

use std::collections::HashSet;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use mountns::shared::{
    directory_of, is_on_block_device, is_other_subvolume, without_deleted_suffix,
};
use mountns::{
    Device, Flags, Hold, Holder, Holders, Mount, MountStatus, MountTable, ProcessInfo, shared,
};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity, Verdict};

use super::device::DeviceNode;
use super::loop_search::{LoopEntry, OpenLoop};
use super::unmounted::is_known_unmounted;
use crate::share_names::ShareNames;
use crate::types::error::unless_absent;
use crate::types::names;
use crate::{Error, ErrorKind, Result, Source, block, wait};

/// Returns the block device of a mount's filesystem. For Btrfs, only the mount source shows it.
fn device_under(mount: Mount<'_>) -> Result<Option<Device>> {
    if mount.fs_type() == "btrfs" && mount.device().major() == 0 {
        return block::number_at(Path::new(mount.source()));
    }
    Ok(Some(mount.device()).filter(|device| is_on_block_device(mount.fs_type(), *device)))
}

impl DeviceNode {
    /// Whether `mount` is a bind mount of this device's node, or of the node of its read-only view.
    /// `root` is the path to the root of the mount's namespace.
    fn is_bound_by(&self, mount: Mount<'_>, root: &Path) -> Result<bool> {
        let (node, point) = (without_deleted_suffix(mount.root()), mount.mount_point());
        let may_be_node = mount.fs_type() == "devtmpfs" || mount.fs_type() == "tmpfs";
        let Some(name) = node.file_name().filter(|_| may_be_node) else { return Ok(false) };
        let device = match self.names.iter().any(|ours| ours == name) {
            true => Some(self.number),
            false => self.view_named(name)?,
        };
        let Some(device) = device else { return Ok(false) };
        // A runtime that cannot create nodes bind-mounts the host's at their usual paths.
        if point == self.path || point == Path::new("/dev").join(name) {
            return Ok(false);
        }
        if mount.fs_type() == "devtmpfs" || mount.covered_by().is_some() {
            return Ok(true);
        }
        // Any file in a tmpfs can have such a name.
        match block::number_at(&root.join(point.strip_prefix("/").unwrap_or(point))) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(true),
            number => Ok(number? == Some(device)),
        }
    }
}

fn mounts_of_device<'t>(table: &'t MountTable, path: &Path) -> Result<Vec<Mount<'t>>> {
    let Some(device) = block::number_at(path)? else { return Ok(Vec::new()) };
    let (nodes, mut found) = (DeviceNode::new(path, device)?, Vec::new());
    for mount in table.iter() {
        if device_under(mount)? == Some(device) || nodes.is_bound_by(mount, Path::new("/"))? {
            found.push(mount);
        }
    }
    Ok(found)
}

/// Returns the mount that contains a resolved path, and the path within its filesystem.
fn locate_in<'t>(table: &'t MountTable, path: &Path) -> Option<(Mount<'t>, PathBuf)> {
    let holder = table.holding(path)?;
    Some((holder, directory_of(holder).join(path.strip_prefix(holder.mount_point()).ok()?)))
}

/// Returns the other mounts of `directory` and of what is in it. `holder` contains it.
fn mounts_of_directory<'t>(holder: Mount<'t>, directory: &Path) -> Vec<Mount<'t>> {
    holder.same_source().filter(|mount| directory_of(*mount).starts_with(directory)).collect()
}

/// Like [`locate_in`], for a directory that may not exist or may have symlinks in its path.
fn containing_mount<'t>(
    table: &'t MountTable,
    directory: &Path,
) -> Result<Option<(Mount<'t>, PathBuf)>> {
    let Some(directory) = unless_absent("examine", directory, directory.canonicalize())? else {
        return Ok(None);
    };
    locate_in(table, &directory).map(Some).ok_or_else(|| {
        let message = format!("the mount table lists no mount above {}", printable(&directory));
        Error::new(ErrorKind::Precondition, message)
    })
}

/// Returns the mounts of `source`. `or_may_be` adds those of a share that cannot be told from it.
fn mounts_of<'t>(
    table: &'t MountTable,
    source: &Source,
    or_may_be: bool,
) -> Result<Vec<Mount<'t>>> {
    let mut mounts = Vec::new();
    match source {
        Source::Device(disk) => {
            mounts = mounts_of_device(table, disk.path())?;
            mounts.retain(|mount| !is_other_subvolume(&disk.options, &mount.fs_options()));
        }
        Source::Directory(directory) => {
            if let Some((holder, root)) = containing_mount(table, directory)? {
                mounts = mounts_of_directory(holder, &root);
            }
        }
        Source::Share(share) => {
            let names = ShareNames::of(share);
            for mount in table.iter() {
                let verdict = names.is_used_by(mount)?;
                if verdict == Verdict::Yes || (or_may_be && verdict != Verdict::No) {
                    mounts.push(mount);
                }
            }
        }
    }
    Ok(mounts)
}

/// Returns where `source` is or may be mounted in this namespace.
pub(crate) fn mount_points(source: &Source) -> Result<Vec<PathBuf>> {
    if let Source::Device(disk) = source
        && is_known_unmounted(disk.path())?
    {
        return Ok(Vec::new());
    }
    let table = MountTable::current()?;
    Ok(mounts_of(&table, source, true)?.iter().map(|it| it.mount_point().to_owned()).collect())
}

/// Returns where `source` is known to be mounted in this namespace. The mounts that are stacked at
/// `except` and their propagated copies are left out.
pub(crate) fn other_mount_points(source: &Source, except: &[&Path]) -> Result<Vec<PathBuf>> {
    let table = MountTable::current()?;
    let mut mounts = mounts_of(&table, source, false)?;
    for path in except {
        let top = table.get(MountStatus::of(path)?.id());
        let lower = |it: &Mount<'_>| {
            it.parent().filter(|lower| lower.mount_point() == it.mount_point()).map(Mount::id)
        };
        for except in std::iter::successors(top, |it| table.get(lower(it)?)) {
            let others: HashSet<_> = except.same_source().map(Mount::id).collect();
            let what = |mount: Mount<'_>| (mount.device(), directory_of(mount).to_owned());
            mounts.retain(|mount| what(*mount) != what(except) || others.contains(&mount.id()));
        }
    }
    Ok(mounts.into_iter().map(|mount| mount.mount_point().to_owned()).collect())
}

/// Returns the uncovered mount points of the filesystem on a device, each with whether it is
/// read-only.
pub(crate) fn filesystem_mounts(path: &Path) -> Result<Vec<(PathBuf, bool)>> {
    let (table, device, mut found) = (MountTable::current()?, block::number(path)?, Vec::new());
    for mount in table.iter() {
        if device_under(mount)? == Some(device) && mount.covered_by().is_none() {
            found.push((mount.mount_point().to_owned(), mount.flags().contains(Flags::READ_ONLY)));
        }
    }
    Ok(found)
}

/// Describes the mount that an open directory is in.
pub(crate) fn status_of(directory: &File) -> Result<MountStatus> {
    Ok(MountStatus::of(format!("/proc/thread-self/fd/{}/.", directory.as_raw_fd()))?)
}

/// Opens a directory of the filesystem on a device, if that is mounted in this namespace.
pub(crate) fn open_filesystem(path: &Path) -> Result<Option<File>> {
    let device = block::number(path)?;
    for (point, _) in filesystem_mounts(path)? {
        // A mount of a single file gives ENOTDIR, and is passed over.
        let opened = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(&point);
        let Some(directory) = unless_absent("open", &point, opened)? else { continue };
        // If the mount went away meanwhile, this directory is in some other filesystem.
        let status = status_of(&directory)?;
        let under = match status.fs_type() == "btrfs" {
            true => block::number_at(Path::new(&status.source()?))?,
            false => Some(status.device()),
        };
        if under == Some(device) {
            return Ok(Some(directory));
        }
    }
    Ok(None)
}

pub(crate) fn writable_mount(device: &Path) -> Result<Option<PathBuf>> {
    let mounts = filesystem_mounts(device)?;
    Ok(mounts.into_iter().find(|(_, read_only)| !read_only).map(|(path, _)| path))
}

/// Fails if `uses` is true of a mount in another visible namespace. The kernel knows when a
/// device's filesystem is mounted, but a bind mount leaves no trace on its source.
fn require_no_mount_elsewhere(
    source: &Path,
    code: &'static str,
    tables: Vec<(ProcessInfo, MountTable)>,
    uses: impl Fn(Mount<'_>, &Path) -> Result<bool>,
) -> Result<()> {
    for (member, table) in tables {
        let root = PathBuf::from(format!("/proc/{}/root", member.pid()));
        for mount in table.iter() {
            if uses(mount, &root)? {
                let (namespace, point) = (member.namespace(), printable(mount.mount_point()));
                let problem =
                    format!("is still bind-mounted at {point} in {namespace} of {member}");
                let fix = "stop the container that has that namespace, or unmount it there";
                return Err(Error::refusal(ErrorKind::Busy, code, source, problem, fix));
            }
        }
    }
    Ok(())
}

pub(crate) fn require_device_unbound_elsewhere(path: &Path) -> Result<()> {
    let nodes = DeviceNode::new(path, block::number(path)?)?;
    let tables = shared::other_mount_tables_if(|pid| !nodes.is_known_unbound_in(pid))?;
    require_no_mount_elsewhere(path, "device-busy", tables, |mount, root| {
        nodes.is_bound_by(mount, root)
    })
}

pub(crate) fn require_directory_unbound_elsewhere(directory: &Path) -> Result<()> {
    let table = MountTable::current()?;
    // If the directory is the root of a mount, copies of that mount look like bind mounts of it.
    let found = containing_mount(&table, directory)?.filter(|(it, root)| directory_of(*it) != root);
    let Some((holder, root)) = found else { return Ok(()) };
    let tables = shared::other_mount_tables()?;
    require_no_mount_elsewhere(directory, "volume-in-use", tables, |mount, _| {
        Ok(mount.device() == holder.device() && directory_of(mount).starts_with(&root))
    })
}

/// Fails if a file or directory that is named after the volume is in use in this namespace.
///
/// The driver identifies a volume by its inode. That changes when the files are restored from a
/// backup, or reached through another mount of a share, but their names do not. Other namespaces
/// are not searched, because there the name could belong to another plugin's volume.
pub(crate) fn require_no_mount_named_after(volume_id: &str, source: Option<&Source>) -> Result<()> {
    let refuse = |what: &Path, point: &Path| {
        let (what, point) = (printable(what), printable(point));
        let message = format!("{what} is named after the volume, and is still in use as {point}");
        let finding = Finding::new(Severity::Error, "volume-in-use", message);
        let finding = finding.with_fix("stop the workloads that use it first");
        Err(Error::from_finding(ErrorKind::Busy, finding))
    };
    for listed in LoopEntry::all()?.unwrap_or_default() {
        if !listed.is_deleted
            && names::is_named_after(&listed.file, volume_id)
            && let Some(node) = listed.node()?
            && let Some(point) = mount_points(&Source::device(node))?.first()
        {
            return refuse(&listed.file, point);
        }
    }
    let is_named = |root: &Path| names::has_component_named_after(root, volume_id);
    let table = MountTable::current()?;
    // A volume that is itself a mount always has a mount with that name.
    if let Some(Source::Directory(directory)) = source
        && let Some((holder, _)) = containing_mount(&table, directory)?
        && is_named(directory_of(holder))
    {
        return Ok(());
    }
    match table.iter().find(|mount| !mount.is_deleted() && is_named(directory_of(*mount))) {
        Some(mount) => refuse(directory_of(mount), mount.mount_point()),
        None => Ok(()),
    }
}

/// Whether this process's open files are reported as users of a device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OwnFiles {
    Reported,
    /// The caller has the device open only to lock it, which does not make it busy.
    Ignored,
}

/// Returns the error for a busy device. It names the users if they can be found.
pub(crate) fn in_use(device: &Path, own_files: OwnFiles, deadline: Instant) -> Error {
    let (problem, fix) = holders(device, own_files, deadline).unwrap_or_else(|error| {
        (format!("the search for its holder failed ({error})"), "stop whatever uses it")
    });
    Error::device_busy(device, &format!("is still in use: {problem}"), fix)
}

fn holders(path: &Path, own_files: OwnFiles, deadline: Instant) -> Result<(String, &'static str)> {
    let mut holders = Holders::of_device(block::number(path)?, wait::at_most(5, deadline))?;
    let is_the_lock = |holder: &Holder| {
        let by = (holder.process().pid(), holder.hold(), holder.path());
        own_files == OwnFiles::Ignored && by == (std::process::id(), Hold::OpenFile, path)
    };
    shared::retain_holders(&mut holders, |holder| !is_the_lock(holder));
    if holders.iter().len() > 0 {
        let fix = "stop whatever uses it. A container that was given the volumes' directory \
                   without mount propagation keeps a copy of each mount";
        return Ok((holders.to_string(), fix));
    }
    if own_files == OwnFiles::Reported
        && let Some(view) = OpenLoop::view_of(path)?
    {
        let problem =
            format!("the read-only loop device {} is attached to it", printable(&view.path));
        return Ok((problem, "stop the volume's workloads, which detaches that device"));
    }
    let fix = "stop whatever uses it. A filesystem that was frozen when it was unmounted also \
               keeps its device busy: mount it again, and run `fsfreeze --unfreeze` on it";
    Ok((holders.to_string(), fix))
}

impl Source {
    /// Returns the paths at which this source is staged or published in the current mount
    /// namespace.
    ///
    /// To delete a volume only if it is not mounted, use [`Node::delete`](crate::Node::delete),
    /// which also locks it.
    ///
    /// ```no_run
    /// let paths = csinode::Source::device("/dev/vdb").mount_points()?;
    /// # Ok::<(), csinode::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if the mount table cannot be read, or the source cannot be examined. A source that
    /// does not exist has no mount points.
    #[doc(alias = "GetMountRefs")]
    pub fn mount_points(&self) -> Result<Vec<PathBuf>> {
        mount_points(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The plugin has mounted a directory of an export, and each volume is a directory in that.
    #[test]
    fn a_directory_on_nfs_is_found_by_the_path_in_the_source() {
        let table = MountTable::parse(
            b"20 1 8:1 / / rw - ext4 /dev/sda1 rw
              21 20 0:50 / /data rw - nfs4 filer:/export/volumes rw
              22 20 0:50 / /pods/a rw - nfs4 filer:/export/volumes/a rw
              23 20 0:50 / /pods/ab rw - nfs4 filer:/export/volumes/ab rw
              24 20 0:50 / /pods/sub rw - nfs4 filer:/export/volumes/a/sub rw
              25 20 0:51 / /pods/other rw - nfs4 other:/export/volumes/c rw",
        )
        .unwrap();
        let users = |path: &str| -> Vec<_> {
            let (holder, directory) = locate_in(&table, path.as_ref()).unwrap();
            mounts_of_directory(holder, &directory).iter().map(|it| it.mount_point()).collect()
        };
        assert_eq!(users("/data/a"), ["/pods/a", "/pods/sub"].map(Path::new));
        assert_eq!(users("/pods/a"), [Path::new("/pods/sub")]);
        assert!(users("/data/c").is_empty());
    }
}
