//! Who uses a source: its mounts in this namespace and in others, and the processes that hold it.
//!
//! The tables alone choose among the mounts. Looking up the path of an unrelated one could wait for a
//! hung server.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Instant;

use mountns::{Device, Flags, Hold, Holder, Holders, Mount, MountStatus, MountTable, shared};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};

use super::loop_search::{self, LoopEntry, OpenLoop};
use super::names;
use crate::types::error::unless_absent;
use crate::{Error, ErrorKind, Result, Share, Source, block, wait};

/// The block device that a mount's filesystem is on. Btrfs shows it only as the source.
fn device_under(mount: Mount<'_>) -> Result<Option<Device>> {
    match mount.device().major() {
        0 if mount.fs_type() == "btrfs" => block::number_at(Path::new(mount.source())),
        0 => Ok(None),
        _ => Ok(Some(mount.device())),
    }
}

pub(crate) fn is_share(device: Device, source: &OsStr, share: &Share) -> bool {
    // As paths, so that `server:/export/` is `server:/export`.
    device.major() == 0 && Path::new(source) == Path::new(share.source.expose())
}

/// A device, as the binds of its node and of its read-only view's node show it.
struct Nodes {
    path: PathBuf,
    device: Device,
    names: Vec<PathBuf>,
}

impl Nodes {
    fn of(path: &Path, device: Device) -> Result<Self> {
        Ok(Self { path: path.to_owned(), device, names: names::of_device(path, device)? })
    }

    /// Whether `mount` is such a bind. `root` leads to the root of its namespace.
    fn is_bound_by(&self, mount: Mount<'_>, root: &Path) -> Result<bool> {
        let (node, point) = (names::before_deletion(mount.root()), mount.mount_point());
        let may_be_node = mount.fs_type() == "devtmpfs" || mount.fs_type() == "tmpfs";
        let Some(name) = node.file_name().filter(|_| may_be_node) else { return Ok(false) };
        let device = match self.names.iter().any(|ours| ours == name) {
            true => Some(self.device),
            false => loop_search::view_named(name, self.device, &self.names)?,
        };
        let Some(device) = device else { return Ok(false) };
        // A runtime that cannot make nodes binds the host's in their usual places.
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
    let (nodes, mut found) = (Nodes::of(path, device)?, Vec::new());
    for mount in table.iter() {
        if device_under(mount)? == Some(device) || nodes.is_bound_by(mount, Path::new("/"))? {
            found.push(mount);
        }
    }
    Ok(found)
}

/// The mount that holds a directory, and the directory's path in that filesystem.
fn holder_of<'t>(table: &'t MountTable, directory: &Path) -> Result<Option<(Mount<'t>, PathBuf)>> {
    let Some(directory) = unless_absent("examine", directory, directory.canonicalize())? else {
        return Ok(None);
    };
    let holder = table.holding(&directory);
    let found = holder.and_then(|holder| Some((holder, holder.path_in_filesystem(&directory)?)));
    found.map(Some).ok_or_else(|| {
        let message = format!("the mount table lists no mount above {}", printable(&directory));
        Error::new(ErrorKind::Precondition, message)
    })
}

/// Where `source` is mounted in this namespace, less the mount at `except` and its copies.
pub(crate) fn mount_points(source: &Source, except: Option<&Path>) -> Result<Vec<PathBuf>> {
    let table = MountTable::current()?;
    let mut mounts = match source {
        Source::Device(disk) => mounts_of_device(&table, disk.path())?,
        Source::Directory(directory) => match holder_of(&table, directory)? {
            Some((holder, root)) => {
                holder.same_source().filter(|mount| mount.root().starts_with(&root)).collect()
            }
            None => Vec::new(),
        },
        Source::Share(share) => {
            table.iter().filter(|it| is_share(it.device(), it.source(), share)).collect()
        }
    };
    if let Some(except) = except.map(MountStatus::of).transpose()?.and_then(|it| table.get(it.id()))
    {
        let others: HashSet<_> = except.same_source().map(Mount::id).collect();
        let what = |mount: Mount<'_>| (mount.device(), mount.root().to_owned());
        mounts.retain(|mount| what(*mount) != what(except) || others.contains(&mount.id()));
    }
    Ok(mounts.into_iter().map(|mount| mount.mount_point().to_owned()).collect())
}

/// The mounts of the filesystem on a device that a path leads to, and whether each is read-only.
pub(crate) fn filesystem_mounts(path: &Path) -> Result<Vec<(PathBuf, bool)>> {
    let (table, device, mut found) = (MountTable::current()?, block::number(path)?, Vec::new());
    for mount in table.iter() {
        if device_under(mount)? == Some(device) && mount.covered_by().is_none() {
            found.push((mount.mount_point().to_owned(), mount.flags().contains(Flags::READ_ONLY)));
        }
    }
    Ok(found)
}

pub(crate) fn writable_mount(device: &Path) -> Result<Option<PathBuf>> {
    let mounts = filesystem_mounts(device)?;
    Ok(mounts.into_iter().find(|(_, read_only)| !read_only).map(|(path, _)| path))
}

/// Refuses `source` if a mount in another visible namespace is one that `uses` it. The kernel knows
/// when a device is mounted, but a bind does not show on what was bound.
fn require_no_mount_elsewhere(
    source: &Path,
    code: &'static str,
    uses: impl Fn(Mount<'_>, &Path) -> Result<bool>,
) -> Result<()> {
    for (member, table) in shared::other_mount_tables()? {
        let root = PathBuf::from(format!("/proc/{}/root", member.pid()));
        for mount in table.iter() {
            if uses(mount, &root)? {
                let (namespace, point) = (member.namespace(), printable(mount.mount_point()));
                let fault =
                    format!("is still in use: {namespace} of {member} has it bound at {point}");
                let fix = "stop the container that has that namespace, or unmount it there";
                return Err(Error::refusal(ErrorKind::Busy, code, source, fault, fix));
            }
        }
    }
    Ok(())
}

pub(crate) fn require_device_unbound_elsewhere(path: &Path) -> Result<()> {
    let nodes = Nodes::of(path, block::number(path)?)?;
    require_no_mount_elsewhere(path, "device-busy", |mount, root| nodes.is_bound_by(mount, root))
}

pub(crate) fn require_directory_unbound_elsewhere(directory: &Path) -> Result<()> {
    let table = MountTable::current()?;
    // If it is a mount itself, the copies of that mount cannot be told from binds of it.
    let found = holder_of(&table, directory)?.filter(|(holder, root)| holder.root() != root);
    let Some((holder, root)) = found else { return Ok(()) };
    require_no_mount_elsewhere(directory, "volume-in-use", |mount, _| {
        Ok(mount.device() == holder.device() && mount.root().starts_with(&root))
    })
}

/// The driver knows a volume by its inode, which is another once its files have been restored from a
/// copy, or are reached through another mount of a share. Their names stay. In another namespace,
/// the name may be that of another plugin's volume.
pub(crate) fn require_no_mount_named_after(volume_id: &str, source: Option<&Source>) -> Result<()> {
    let refuse = |what: &Path, point: &Path| {
        let (what, point) = (printable(what), printable(point));
        let message = format!("{what} is named after the volume, and is still in use as {point}");
        let finding = Finding::new(Severity::Error, "volume-in-use", message);
        Err(Error::from_finding(
            ErrorKind::Busy,
            finding.with_fix("unpublish and unstage it first"),
        ))
    };
    for listed in LoopEntry::all()?.unwrap_or_default() {
        if !listed.is_deleted
            && names::is_named_after(&listed.file, volume_id)
            && let Some(node) = listed.node()?
            && let Some(point) = mount_points(&Source::device(node), None)?.first()
        {
            return refuse(&listed.file, point);
        }
    }
    let is_namesake = |root: &Path| names::is_within_namesake(root, volume_id);
    let table = MountTable::current()?;
    // A volume that is a mount itself has that name for as long as it exists.
    if let Some(Source::Directory(directory)) = source
        && let Some((holder, _)) = holder_of(&table, directory)?
        && is_namesake(holder.root())
    {
        return Ok(());
    }
    match table.iter().find(|mount| !mount.is_deleted() && is_namesake(mount.root())) {
        Some(mount) => refuse(mount.root(), mount.mount_point()),
        None => Ok(()),
    }
}

/// Whether the files that this process has open count among a device's holders.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OwnFiles {
    Named,
    /// The caller has the device open for its lock, which is not what keeps it busy.
    LeftOut,
}

/// The error for a device that something else holds, with the holder if it can be found.
pub(crate) fn in_use(device: &Path, own_files: OwnFiles, deadline: Instant) -> Error {
    let (fault, fix) = holders(device, own_files, deadline).unwrap_or_else(|error| {
        (format!("the search for its holder failed ({error})"), "stop what holds it")
    });
    Error::refusal(ErrorKind::Busy, "device-busy", device, format!("is still in use: {fault}"), fix)
}

fn holders(path: &Path, own_files: OwnFiles, deadline: Instant) -> Result<(String, &'static str)> {
    let mut holders = Holders::of_device(block::number(path)?, wait::at_most(5, deadline))?;
    let is_the_lock = |holder: &Holder| {
        let by = (holder.process().pid(), holder.hold(), holder.path());
        own_files == OwnFiles::LeftOut && by == (std::process::id(), Hold::OpenFile, path)
    };
    shared::retain_holders(&mut holders, |holder| !is_the_lock(holder));
    if holders.iter().len() > 0 {
        let fix = "stop what holds it; a container that was given the volumes' directory without \
                   propagation keeps a copy of each mount";
        return Ok((holders.to_string(), fix));
    }
    if own_files == OwnFiles::Named
        && let Some(view) = OpenLoop::view_of(path)?
    {
        let fault = format!("the read-only loop device {} shows it", printable(&view.path));
        return Ok((fault, "unpublish and unstage the volume, which detaches that"));
    }
    let fix = "stop what holds it. A filesystem that was frozen when it was unmounted holds its \
               device too: stage the volume again, and run `fsfreeze --unfreeze` on it";
    Ok((holders.to_string(), fix))
}

impl Source {
    /// Where it is staged or published in this mount namespace. It reads the mount table.
    ///
    /// To delete a volume only if it has none, use [`Node::delete`](crate::Node::delete).
    pub fn mount_points(&self) -> Result<Vec<PathBuf>> {
        mount_points(self, None)
    }
}
