//! Who keeps a mount or a device busy.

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
    Device, Error, ErrorKind, Member, Mount, MountTable, NamespaceId, Predictor, Result, Target,
    failure, procfs,
};

/// How a process holds something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Hold {
    /// It has a file open.
    OpenFile,
    /// It has a file mapped, or is running it.
    MappedFile,
    /// Its working directory is there.
    WorkingDirectory,
    /// Its root directory is there.
    RootDirectory,
    /// Its mount namespace has the filesystem mounted.
    Mount,
}

/// One reason why something is busy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    process: Member,
    hold: Hold,
    path: PathBuf,
}

impl Holder {
    /// The process. For [`Hold::Mount`], one process in that namespace.
    pub fn process(&self) -> &Member {
        &self.process
    }

    /// How it holds it.
    pub fn hold(&self) -> Hold {
        self.hold
    }

    /// The file, directory or mount point, in that process's namespace.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (process, path) = (&self.process, printable(&self.path));
        match self.hold {
            Hold::OpenFile => write!(f, "{process} has {path} open"),
            Hold::MappedFile => write!(f, "{process} has {path} mapped"),
            Hold::WorkingDirectory => write!(f, "{process} works in {path}"),
            Hold::RootDirectory => write!(f, "{process} has its root at {path}"),
            Hold::Mount => {
                write!(f, "{} of {process} has it mounted at {path}", process.namespace())
            }
        }
    }
}

/// The processes and namespaces that keep a mount or a device busy.
///
/// It searches every process that the caller may look into, which for those of other users takes
/// `CAP_SYS_PTRACE`, and stops at the deadline. It prints as one sentence.
#[derive(Clone, Debug, Default)]
pub struct Holders {
    pub(crate) found: Vec<Holder>,
    unseen: usize,
}

impl Holders {
    /// Who keeps the top mount at `path` from being unmounted: the users of it, of its submounts,
    /// and of their copies in any namespace.
    pub fn of_mount(path: impl AsRef<Path>, deadline: Instant) -> Result<Self> {
        let search = || {
            let entry = DirEntry::find(&Target::from(&path), Resolve::FOLLOW)?;
            let table = MountTable::current()?;
            let path = entry.listed_path(&table)?;
            let mount = table.mounted_at(&path).ok_or_else(|| failure::not_mounted(&path))?;
            Self::of_listed(mount, deadline)
        };
        search().map_err(|error| error.doing("find the users of", path.as_ref()))
    }

    pub(crate) fn of_listed(mount: Mount<'_>, deadline: Instant) -> Result<Self> {
        let others = other_mount_tables()?;
        let predictor =
            Predictor::new(others.iter().map(|(_, table)| table).chain([mount.table()]));
        let removal = predictor.removal_of(mount);
        let going: HashSet<_> = removal.places().iter().map(|place| place.mount().id()).collect();
        let mut holders = Self::default();
        let is_held = |fd: BorrowedFd<'_>| Ok(going.contains(&procfs::mount_of(fd)?));
        holders.search(mount.device(), &is_held, deadline)?;
        Ok(holders)
    }

    /// Who keeps a block device, or the filesystem with this device number, in use: namespaces
    /// that have it mounted, and processes that have it or a file on it open, also after a lazy
    /// unmount.
    pub fn of_device(device: Device, deadline: Instant) -> Result<Self> {
        let is_it =
            |stat: FileStat| stat.file_type == FileType::BlockDevice && stat.stands_for == device;
        let is_held = |fd: BorrowedFd<'_>| match FileStat::of(fd) {
            Ok(stat) => Ok(stat.device == device || is_it(stat)),
            Err(errno) => Err(Error::os(errno)),
        };
        // btrfs has a device number of its own, and names the block device as its source.
        let names_it = |mount: &Mount<'_>| {
            mount.fs_type() == "btrfs"
                && rustix::fs::stat(mount.source())
                    .is_ok_and(|s| Device::from_raw(s.st_rdev) == device)
        };
        let mut holders = Self::default();
        let here =
            (Member::new(std::process::id(), NamespaceId::current()?), MountTable::current()?);
        for (process, table) in [here].into_iter().chain(other_mount_tables()?) {
            for mount in table.iter().filter(|mount| mount.device() == device || names_it(mount)) {
                let (process, path) = (process.clone(), mount.mount_point().to_owned());
                holders.found.push(Holder { process, hold: Hold::Mount, path });
            }
        }
        holders.search(device, &is_held, deadline)?;
        Ok(holders)
    }

    /// What was found, at most one use by each process.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Holder> {
        self.found.iter()
    }

    /// How many processes were not searched to the end, for want of privilege, time or descriptors.
    pub fn unseen(&self) -> usize {
        self.unseen
    }

    fn search(&mut self, device: Device, is_held: IsHeld<'_>, deadline: Instant) -> Result<()> {
        for pid in procfs::numbers_in(".")? {
            if Instant::now() >= deadline {
                self.unseen += 1;
                continue;
            }
            match first_hold(pid, device, is_held) {
                Ok(holder) => self.found.extend(holder),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(_) => self.unseen += 1,
            }
        }
        Ok(())
    }
}

type IsHeld<'a> = &'a dyn Fn(BorrowedFd<'_>) -> Result<bool>;

fn first_hold(pid: u32, device: Device, is_held: IsHeld<'_>) -> Result<Option<Holder>> {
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
                return Ok(Some(Holder { process: Member::new(pid, namespace), hold, path }));
            }
            Err(error) if error.kind() != ErrorKind::NotFound => failure = Some(error),
            _ => {}
        }
    }
    failure.map_or(Ok(None), Err)
}

/// The links in `/proc` to what a process holds. Of its mappings, only those on `device`.
fn links(pid: u32, device: Device) -> Result<impl Iterator<Item = (Hold, String)>> {
    let fixed =
        [(Hold::WorkingDirectory, "cwd"), (Hold::RootDirectory, "root"), (Hold::MappedFile, "exe")];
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
        .chain(open.into_iter().map(move |fd| (Hold::OpenFile, format!("{pid}/fd/{fd}"))))
        .chain(mapped.into_iter().map(|link| (Hold::MappedFile, link))))
}

impl fmt::Display for Holders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 5;
        let mut parts: Vec<_> = self.found.iter().take(SHOWN).map(ToString::to_string).collect();
        match self.found.len() {
            0 => parts.push(
                "no process was found; a loop device, swap, an NFS export or a system call that is \
                 stuck in it can hold it too"
                    .to_owned(),
            ),
            count if count > SHOWN => parts.push(format!("{} more do too", count - SHOWN)),
            _ => {}
        }
        if self.unseen > 0 {
            parts.push(format!("{} processes could not be searched", self.unseen));
        }
        f.write_str(&parts.join("; "))
    }
}
