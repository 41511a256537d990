//! Finding the processes and namespaces that keep a mount or a device busy.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::Instant;

use foldhash::HashSet;
use nodekit_types::text::printable;
use rustix::fs::{FileType, OFlags};

use crate::namespace::other_mount_tables;
use crate::stat::FileStat;
use crate::target::{DirEntry, Resolve};
use crate::{
    Device, Error, ErrorKind, Mount, MountTable, NamespaceId, Predictor, ProcessInfo, Result,
    Target, failure, procfs,
};

/// The way in which a [`Holder`] uses a mount or a device. [`Holders`] has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HolderKind {
    /// The process has a file open.
    OpenFile,
    /// The process has a file mapped into memory, or is executing it.
    MappedFile,
    /// The process's working directory is on the mount.
    WorkingDirectory,
    /// The process's root directory is on the mount.
    RootDirectory,
    /// The filesystem is mounted in the process's mount namespace.
    Mount,
}

/// A process that keeps a mount or a device busy. [`Holders`] has an example.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    process: ProcessInfo,
    hold: HolderKind,
    path: PathBuf,
}

impl Holder {
    /// Returns the process. For [`HolderKind::Mount`], it is any process in that namespace.
    pub fn process(&self) -> &ProcessInfo {
        &self.process
    }

    /// Returns how the process uses the mount or the device.
    pub fn hold(&self) -> HolderKind {
        self.hold
    }

    /// Returns the file, directory or mount point, as a path in the process's mount namespace.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (process, path) = (&self.process, printable(&self.path));
        match self.hold {
            HolderKind::OpenFile => write!(f, "{process} has {path} open"),
            HolderKind::MappedFile => write!(f, "{process} has {path} mapped"),
            HolderKind::WorkingDirectory => {
                write!(f, "{process} has its working directory at {path}")
            }
            HolderKind::RootDirectory => write!(f, "{process} has its root directory at {path}"),
            HolderKind::Mount => {
                write!(f, "{} of {process} has it mounted at {path}", process.namespace())
            }
        }
    }
}

/// The processes and namespaces that keep a mount or a device busy.
///
/// The search covers every process that the caller may inspect, and stops at the deadline. The
/// processes of other users require `CAP_SYS_PTRACE`. The result is displayed as one sentence.
///
/// ```no_run
/// use std::time::{Duration, Instant};
///
/// let holders = mountns::Holders::of_mount("/mnt/db", Instant::now() + Duration::from_secs(2))?;
/// for holder in holders.iter() {
///     println!("{}: {:?} {}", holder.process(), holder.hold(), holder.path().display());
/// }
/// # Ok::<(), mountns::Error>(())
/// ```
#[doc(alias("fuser", "lsof"))]
#[derive(Clone, Debug, Default)]
pub struct Holders {
    pub(crate) found: Vec<Holder>,
    unseen: usize,
}

impl Holders {
    /// Finds the processes that prevent the top mount at `path` from being unmounted.
    ///
    /// These are the users of the mount, of its submounts, and of their propagated copies in any
    /// namespace.
    ///
    /// # Errors
    ///
    /// Fails with [`ErrorKind::NotMounted`] if `path` is not a mount point. It also fails if `path`
    /// cannot be resolved or `/proc` cannot be read.
    pub fn of_mount(path: impl AsRef<Path>, deadline: Instant) -> Result<Self> {
        let search = || {
            let entry = DirEntry::find(&Target::from(&path), Resolve::FOLLOW)?;
            let table = MountTable::current()?;
            let path = entry.listed_path(&table)?;
            let mount = table.mounted_at(&path).ok_or_else(|| failure::not_mounted(&path))?;
            Self::of_table_row(mount, deadline)
        };
        search().map_err(|error| error.doing("find the users of", path.as_ref()))
    }

    pub(crate) fn of_table_row(mount: Mount<'_>, deadline: Instant) -> Result<Self> {
        let others = other_mount_tables()?;
        let predictor =
            Predictor::new(others.iter().map(|(_, table)| table).chain([mount.table()]));
        let removal = predictor.removal_of(mount);
        let removed: HashSet<_> =
            removal.mount_points().iter().map(|point| point.mount().id()).collect();
        let mut holders = Self::default();
        let is_held = |fd: BorrowedFd<'_>| Ok(removed.contains(&procfs::mount_id_of(fd)?));
        holders.search(mount.device(), &is_held, deadline)?;
        Ok(holders)
    }

    /// Finds the users of a block device, or of the filesystem with this device number.
    ///
    /// These are the namespaces that have it mounted, and the processes that have it or a file on
    /// it open. Such processes are found even after a lazy unmount.
    ///
    /// # Errors
    ///
    /// Fails if `/proc` cannot be read.
    pub fn of_device(device: Device, deadline: Instant) -> Result<Self> {
        let is_held = |fd: BorrowedFd<'_>| {
            let stat = FileStat::of(fd).map_err(Error::os)?;
            let is_node = stat.file_type == FileType::BlockDevice && stat.special_device == device;
            Ok(stat.device == device || is_node)
        };
        // btrfs has a device number of its own, and names the block device as its source.
        let is_btrfs_on_it = |mount: &Mount<'_>| {
            mount.fs_type() == "btrfs"
                && rustix::fs::stat(mount.source())
                    .is_ok_and(|stat| Device::from_raw(stat.st_rdev) == device)
        };
        let mut holders = Self::default();
        let here =
            (ProcessInfo::new(std::process::id(), NamespaceId::current()?), MountTable::current()?);
        for (process, table) in [here].into_iter().chain(other_mount_tables()?) {
            for mount in
                table.iter().filter(|mount| mount.device() == device || is_btrfs_on_it(mount))
            {
                let (process, path) = (process.clone(), mount.mount_point().to_owned());
                holders.found.push(Holder { process, hold: HolderKind::Mount, path });
            }
        }
        holders.search(device, &is_held, deadline)?;
        Ok(holders)
    }

    /// Returns the holders. Only the first file or directory that a process uses is listed.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Holder> {
        self.found.iter()
    }

    /// Returns the number of processes that were not fully inspected, for lack of privileges, time
    /// or file descriptors.
    pub fn unseen(&self) -> usize {
        self.unseen
    }

    fn search(&mut self, device: Device, is_held: IsHeld<'_>, deadline: Instant) -> Result<()> {
        for pid in procfs::numbers_in(".")? {
            if Instant::now() >= deadline {
                self.unseen += 1;
                continue;
            }
            match find_holder(pid, device, is_held) {
                Ok(holder) => self.found.extend(holder),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(_) => self.unseen += 1,
            }
        }
        Ok(())
    }
}

type IsHeld<'a> = &'a dyn Fn(BorrowedFd<'_>) -> Result<bool>;

fn find_holder(pid: u32, device: Device, is_held: IsHeld<'_>) -> Result<Option<Holder>> {
    let namespace = NamespaceId::of_process(pid)?;
    let held_path = |link: &str| {
        let path = procfs::read_link(link)?;
        // Sockets and pipes have no path, and are most of a server's descriptors.
        let is_held =
            path.is_absolute() && is_held(procfs::open_with(link, OFlags::PATH)?.as_fd())?;
        Ok::<_, Error>(is_held.then_some(path))
    };
    let mut failure = None;
    for (hold, link) in links(pid, device)? {
        match held_path(&link) {
            Ok(Some(path)) => {
                return Ok(Some(Holder { process: ProcessInfo::new(pid, namespace), hold, path }));
            }
            Err(error) if error.kind() != ErrorKind::NotFound => failure = Some(error),
            _ => {}
        }
    }
    failure.map_or(Ok(None), Err)
}

/// Lists the links in `/proc` to the files that a process uses. Memory mappings are included only
/// if they are on `device`.
fn links(pid: u32, device: Device) -> Result<impl Iterator<Item = (HolderKind, String)>> {
    let fixed = [
        (HolderKind::WorkingDirectory, "cwd"),
        (HolderKind::RootDirectory, "root"),
        (HolderKind::MappedFile, "exe"),
    ];
    let open = procfs::numbers_in(&format!("{pid}/fd"))?;
    let maps = procfs::read(&format!("{pid}/maps"))?;
    let device = format!("{:02x}:{:02x}", device.major(), device.minor());
    let mapped = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let (start, end) = (start.trim_start_matches('0'), end.trim_start_matches('0'));
        (line.split(' ').nth(3)? == device).then(|| format!("{pid}/map_files/{start}-{end}"))
    };
    let mapped: Vec<_> = String::from_utf8_lossy(&maps).lines().filter_map(mapped).collect();
    Ok((fixed.into_iter().map(move |(hold, name)| (hold, format!("{pid}/{name}"))))
        .chain(open.into_iter().map(move |fd| (HolderKind::OpenFile, format!("{pid}/fd/{fd}"))))
        .chain(mapped.into_iter().map(|link| (HolderKind::MappedFile, link))))
}

impl fmt::Display for Holders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 5;
        let mut parts: Vec<_> = self.found.iter().take(SHOWN).map(ToString::to_string).collect();
        match self.found.len() {
            0 => parts.push(
                "no process was found, but a loop device, swap, an NFS export or a stuck system \
                 call can also keep it busy"
                    .to_owned(),
            ),
            count if count > SHOWN => parts.push(format!("and {} more", count - SHOWN)),
            _ => {}
        }
        if self.unseen > 0 {
            parts.push(format!("{} processes could not be inspected", self.unseen));
        }
        f.write_str(&parts.join("; "))
    }
}
