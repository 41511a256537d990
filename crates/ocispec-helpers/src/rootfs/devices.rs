//! Device nodes, and the symlinks in `/dev`.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mountns::Bind;
use mountns::shared::{self, IfMissing, OpenPath};
use nodekit_types::text::printable;
use rustix::fs::{self, AtFlags, Dev, FileType, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

use super::tree::Tree;
use crate::ErrorKind::Conflict;
use crate::json::Node;
use crate::layout::clean;
use crate::{Error, Result};

/// The character devices that every container has, in runc's order.
const STANDARD: [(&str, u32, u32); 6] = [
    ("/dev/null", 1, 3),
    ("/dev/random", 1, 8),
    ("/dev/full", 1, 7),
    ("/dev/tty", 5, 0),
    ("/dev/zero", 1, 5),
    ("/dev/urandom", 1, 9),
];

const SYMLINKS: [(&str, &str); 4] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];

/// The inode that the kernel reserves for the initial user namespace.
const INITIAL_USER_NAMESPACE: u64 = 0xEFFF_FFFD;

/// One item of `linux.devices`.
#[derive(Clone, Debug)]
pub(super) struct DeviceNode {
    path: PathBuf,
    file_type: FileType,
    /// Zero for a FIFO.
    number: Dev,
    mode: Mode,
    owner: (Uid, Gid),
}

/// Puts the standard devices before the config's, except those that it has itself.
pub(super) fn with_standard_devices(mut own: Vec<DeviceNode>) -> Vec<DeviceNode> {
    // It is always a symlink into the container's devpts.
    own.retain(|node| clean(&node.path) != Path::new("/dev/ptmx"));
    let taken: HashSet<_> = own.iter().map(|node| clean(&node.path)).collect();
    let missing = STANDARD.into_iter().filter(|(path, ..)| !taken.contains(Path::new(path)));
    let node = |(path, major, minor): (&str, _, _)| DeviceNode {
        path: path.into(),
        file_type: FileType::CharacterDevice,
        number: fs::makedev(major, minor),
        mode: Mode::from(0o666),
        owner: (Uid::ROOT, Gid::ROOT),
    };
    missing.map(node).chain(own).collect()
}

fn is_in_user_namespace() -> Result<bool> {
    let path = Path::new("/proc/thread-self/ns/user");
    match path.metadata() {
        Ok(namespace) => Ok(namespace.ino() != INITIAL_USER_NAMESPACE),
        // The kernel was built without them.
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(Error::from_io(path, error)),
    }
}

/// Creates the device nodes and the symlinks. The umask must be zero.
pub(super) fn populate(tree: &Tree, nodes: &[DeviceNode], has_user_namespace: bool) -> Result<()> {
    let must_bind = has_user_namespace || is_in_user_namespace()?;
    for node in nodes {
        let context = |error: Error| error.in_field("the device", &node.path);
        node.create(tree, must_bind).map_err(context)?;
    }
    let context = |error: Error| error.in_field("the directory", Path::new("/dev"));
    create_symlinks(tree).map_err(context)
}

fn create_symlinks(tree: &Tree) -> Result<()> {
    let dev = tree.open(Path::new("/dev"), IfMissing::CreateDirectory)?.fd;
    let link = |(name, target): (&str, &str)| match fs::symlinkat(target, &dev, name) {
        Ok(()) | Err(Errno::EXIST) => Ok(()),
        Err(errno) => Err(Error::os(format_args!("create the symlink {name}"), errno)),
    };
    match fs::unlinkat(&dev, "ptmx", AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => link(("ptmx", "pts/ptmx"))?,
        Err(errno) => return Err(Error::os("replace ptmx with a symlink", errno)),
    }
    SYMLINKS.into_iter().try_for_each(link)?;
    let kcore = Path::new("/proc/kcore");
    if kcore.try_exists().map_err(|error| Error::from_io(kcore, error))? {
        link(("core", "/proc/kcore"))?;
    }
    Ok(())
}

impl DeviceNode {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let device = node.object()?;
        let file_type = match device.required("type", Node::string)?.as_str() {
            "c" | "u" => FileType::CharacterDevice,
            "b" => FileType::BlockDevice,
            "p" => FileType::Fifo,
            _ => return Err(node.invalid("its type is not one of c, u, b and p")),
        };
        let path = PathBuf::from(device.required("path", Node::string)?);
        if !path.is_absolute() || path.file_name().is_none() {
            return Err(node.invalid("its path is not the absolute path of a file"));
        }
        let number = |key, limit: u32| match device.optional(key, Node::integer::<u32>)? {
            Some(value) if value > limit => Err(node.invalid(format!("its {key} exceeds {limit}"))),
            value => Ok(value),
        };
        let mut device_number = 0;
        if file_type != FileType::Fifo {
            // mknod(2) would drop the higher bits, and so create another device.
            let (major, minor) = (number("major", 0xfff)?, number("minor", 0xf_ffff)?);
            device_number = fs::makedev(major.unwrap_or(0), minor.unwrap_or(0));
        }
        let id = |key| number(key, u32::MAX - 1).map(Option::unwrap_or_default);
        Ok(Self {
            path,
            file_type,
            number: device_number,
            mode: Mode::from(number("fileMode", u32::MAX)?.unwrap_or(0o666) & 0o7777),
            owner: (Uid::from_raw(id("uid")?), Gid::from_raw(id("gid")?)),
        })
    }

    fn is(&self, stat: &fs::Stat) -> bool {
        FileType::from_raw_mode(stat.st_mode) == self.file_type && stat.st_rdev == self.number
    }

    fn create(&self, tree: &Tree, must_bind: bool) -> Result<()> {
        let (directory, name) = tree.parent_of(&self.path)?;
        // A user namespace may not create a device, or open one on a filesystem that it mounted.
        if must_bind && self.file_type != FileType::Fifo {
            return self.bind_from_host(tree, &directory, &name);
        }
        match fs::mknodat(&directory.fd, &name, self.file_type, self.mode, self.number) {
            Ok(()) => self.set_owner(&directory, &name),
            // As in runc. A config may have mounted another device there.
            Err(Errno::EXIST) => Ok(()),
            Err(Errno::PERM) => self.bind_from_host(tree, &directory, &name),
            Err(errno) => Err(Error::os("create it", errno)),
        }
    }

    fn set_owner(&self, directory: &OpenPath, name: &OsStr) -> Result<()> {
        let failed = |errno| Error::os("set its owner", errno);
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let node = fs::openat(&directory.fd, name, flags, Mode::empty()).map_err(failed)?;
        if !self.is(&fs::fstat(&node).map_err(failed)?) {
            return Conflict.fail("another process replaced it as soon as it was created");
        }
        let (user, group) = self.owner;
        fs::chownat(&node, c"", Some(user), Some(group), AtFlags::EMPTY_PATH).map_err(failed)
    }

    fn bind_from_host(&self, tree: &Tree, directory: &OpenPath, name: &OsStr) -> Result<()> {
        let mount = shared::detach_keeping_propagation(&Bind::new(&self.path))?;
        if !self.is(&fs::fstat(&mount).map_err(|errno| Error::os("examine it", errno))?) {
            return Conflict.fail(format!(
                "it cannot be created without privilege, and the host's {} is another device",
                printable(&self.path)
            ));
        }
        let point = tree.open(&directory.path.join(name), IfMissing::CreateFile)?;
        tree.check_mount_point(&point, false)?;
        mount.attach_to_fd(&point.fd)?;
        Ok(())
    }
}
