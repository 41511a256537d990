//! Whether the mount on a target is the filesystem that was asked for.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use nodekit_types::text::printable;
use rustix::io::Errno;

use super::Filesystem;
use crate::attach::{LockedTarget, mounted_as};
use crate::{
    Api, Device, Error, ErrorKind, Flags, MountStatus, Options, Result, bytes, errno, mask,
};

/// The mount that is already on the target.
pub(crate) struct ExistingMount {
    status: MountStatus,
    source: Vec<u8>,
    options: Options,
    fd: std::os::fd::OwnedFd,
}

impl ExistingMount {
    pub(super) fn at(locked: &LockedTarget) -> Result<Self> {
        let status = MountStatus::of_fd(&locked.fd, Api::Auto)?;
        let (source, options) = (status.source()?.into_vec(), status.fs_options()?);
        Ok(Self { status, source, options, fd: locked.fd.try_clone().map_err(Error::io)? })
    }

    pub(super) fn check_alive(&self) -> Result<()> {
        match rustix::fs::fstatfs(&self.fd).and_then(|_| rustix::fs::fstat(&self.fd)) {
            // A server that rejects the request is alive.
            Ok(_) | Err(Errno::ACCESS | Errno::NOSYS | Errno::OPNOTSUPP | Errno::INVAL) => Ok(()),
            Err(errno) if errno::is_transient(errno) => Err(Error::os(errno)),
            Err(errno) => {
                let message = "the filesystem is mounted there, but its server or device is gone";
                Err(Error::new(ErrorKind::Broken, "mount-broken", message)
                    .with_errno(errno)
                    .fix("replace the mount, or unmount it and mount it again"))
            }
        }
    }
}

/// Parses a tmpfs size into a number of pages. Returns `None` for a percentage.
fn pages(size: &OsStr) -> Option<u64> {
    let size = size.to_str()?.to_ascii_lowercase();
    let unit = size.chars().last().and_then(|last| "kmgtpe".find(last));
    let number: u64 = size[..size.len() - usize::from(unit.is_some())].parse().ok()?;
    let bytes = number.checked_mul(1 << unit.map_or(0, |unit| 10 * (unit + 1)))?;
    Some(bytes.div_ceil(rustix::param::page_size() as u64))
}

fn mode(text: &OsStr) -> Option<u64> {
    u64::from_str_radix(text.to_str()?, 8).ok()
}

/// Lists an overlay's lower layers and then its upper one, from either form of its options.
fn layers(options: &Options) -> Vec<PathBuf> {
    let split = |list: &[u8]| {
        let (mut paths, mut rest) = (vec![Vec::new()], list.iter());
        while let Some(byte) = rest.next() {
            match (byte, paths.last_mut()) {
                (b'\\', Some(path)) => path.extend(rest.next()),
                (b':', _) | (_, None) => paths.push(Vec::new()),
                (_, Some(path)) => path.push(*byte),
            }
        }
        paths
    };
    let lower = options.iter().flat_map(|(name, value)| match (name.as_bytes(), value) {
        (b"lowerdir", Some(list)) => split(list.as_bytes()),
        (b"lowerdir+" | b"datadir+", Some(path)) => vec![path.as_bytes().to_vec()],
        _ => Vec::new(),
    });
    let upper = options.get("upperdir").map(|path| split(path.as_bytes()).join(&b':'));
    lower.chain(upper).filter(|path| !path.is_empty()).map(|p| bytes::to_path(&p).into()).collect()
}

/// A mount helper may pick a version (`nfs4`, `smb3`), or mount its type through FUSE.
fn is_family(wanted: &[u8], actual: &[u8]) -> bool {
    matches!(
        (wanted, actual),
        (b"nfs" | b"nfs4", b"nfs" | b"nfs4") | (b"cifs" | b"smb3", b"cifs" | b"smb3")
    ) || actual.starts_with(b"fuse")
}

impl Filesystem {
    /// Describes how the existing mount differs. The text follows "the target" in a message.
    pub(super) fn compare(&self, found: &ExistingMount, by_helper: bool) -> Result<Option<String>> {
        let (actual, device) = (&found.status, Self::block_device(self.source.as_bytes())?);
        let (wanted_type, actual_type) = (self.fs_type.as_bytes(), actual.fs_type().as_bytes());
        let same_type =
            wanted_type == actual_type || (by_helper && is_family(wanted_type, actual_type));
        if !same_type || !self.is_source_of(found, device)? {
            let source = mask::url_password(&found.source);
            let source = printable(bytes::to_path(&source));
            let (root, fs_type) = (printable(actual.root()), printable(actual.fs_type()));
            return Ok(Some(format!("has a mount of {root} from {fs_type} {source}")));
        }
        // A helper adds its own flags, such as nosuid, but never ro.
        let mut wanted = self.attributes();
        if by_helper {
            let read_only = wanted.flags & Flags::READ_ONLY;
            wanted = actual.attributes.after(self.requested_flags());
            wanted.flags = (wanted.flags - Flags::READ_ONLY) | read_only;
        }
        if actual.attributes != wanted {
            return Ok(Some(mounted_as(actual.attributes, wanted)));
        }
        if (actual.is_fs_read_only() || found.options.contains("emergency_ro"))
            && !wanted.flags.contains(Flags::READ_ONLY)
            && device.is_some()
            && !matches!(wanted_type, b"squashfs" | b"erofs" | b"iso9660")
        {
            let how = "has this filesystem mounted, but it has become read-only, as after an error";
            return Ok(Some(how.to_owned()));
        }
        let differs = |name, read: fn(&OsStr) -> Option<u64>| {
            let values =
                self.options.get(name).and_then(read).zip(found.options.get(name).and_then(read));
            values.is_some_and(|(wanted, actual)| wanted != actual)
        };
        Ok(match wanted_type {
            b"tmpfs" if differs("size", pages) || differs("mode", mode) => {
                Some(format!("has a tmpfs with different options: {}", found.options))
            }
            b"btrfs" if crate::fs_type::is_other_subvolume(&self.options, &found.options) => {
                Some(format!("has another subvolume mounted, {}", printable(actual.root())))
            }
            b"overlay" if !self.has_layers(&layers(&found.options))? => {
                Some("has an overlay with different layers".to_owned())
            }
            _ => None,
        })
    }

    /// `device` is the block device that the source names, if it names one.
    fn is_source_of(&self, found: &ExistingMount, device: Option<Device>) -> Result<bool> {
        let actual = &found.status;
        Ok(match device {
            Some(device) if actual.device().major() != 0 => {
                actual.device() == device && actual.root().as_os_str() == "/"
            }
            Some(device) => Self::block_device(&found.source)? == Some(device),
            // Compared as paths, so that `server:/export/` is `server:/export`.
            None => {
                let unnamed = self.source.is_empty() && found.source == b"none";
                unnamed || bytes::to_path(&found.source) == bytes::to_path(self.source.as_bytes())
            }
        })
    }

    fn has_layers(&self, actual: &[PathBuf]) -> Result<bool> {
        let mut wanted = self.layers.lower.clone();
        wanted.extend(layers(&self.options));
        wanted.extend(self.layers.upper_and_work.iter().map(|(upper, _)| upper.clone()));
        // A layer that was given as a descriptor is listed by its resolved path.
        for (wanted, actual) in wanted.iter().zip(actual).filter(|pair| pair.0 != pair.1) {
            match wanted.canonicalize().map_err(Error::io) {
                Ok(resolved) if resolved == *actual => {}
                Err(error) if !error.is_absent() => return Err(error.at(wanted)),
                _ => return Ok(false),
            }
        }
        Ok(wanted.len() == actual.len())
    }
}
