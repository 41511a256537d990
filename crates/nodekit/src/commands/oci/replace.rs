//! Replacing a file atomically.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::Context;
use nodekit_types::text::printable;
use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, XattrFlags, fgetxattr, fremovexattr, fsetxattr, linkat, open,
};
use rustix::io::Errno;

/// The kernel's limit on an extended attribute's value.
const XATTR_MAX: usize = 1 << 16;
const ACL: &[u8] = b"system.posix_acl_access";
const PREFIX: &str = ".nodekit-";
/// Until the new file has the old one's owner, only this user can read the secrets in it.
const PRIVATE: Mode = Mode::RUSR.union(Mode::WUSR);

/// Gives the file that `path` leads to new contents, and keeps its owner, mode, ACL and SELinux
/// label. After a failure it is as it was.
pub fn replace(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    write_and_rename(path, contents).with_context(|| format!("cannot replace {}", printable(path)))
}

fn write_and_rename(path: &Path, contents: &[u8]) -> io::Result<()> {
    let path = fs::canonicalize(path)?;
    let (old, directory) = (File::open(&path)?, path.with_file_name(""));
    // The new file gets a name only when it is complete, so a kill until then leaves nothing.
    if let Ok(new) = open(&directory, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, PRIVATE) {
        let new = File::from(new);
        fill(&new, contents, &old)?;
        if let Ok(name) = link_beside(&path, &new) {
            return fs::rename(&name, &path).inspect_err(|_| _ = fs::remove_file(&name));
        }
    }
    // NFS and FUSE may lack O_TMPFILE.
    let new = tempfile::Builder::new().prefix(PREFIX).tempfile_in(directory)?;
    fill(new.as_file(), contents, &old)?;
    new.persist(&path)?;
    Ok(())
}

/// Gives `file` a name beside `path`. It is the same each time, and replaces what a killed run left.
fn link_beside(path: &Path, file: &File) -> io::Result<PathBuf> {
    let mut name = OsString::from(PREFIX);
    name.extend(path.file_name());
    let name = path.with_file_name(name);
    let _ = fs::remove_file(&name);
    let descriptor = format!("/proc/self/fd/{}", file.as_raw_fd());
    linkat(CWD, descriptor, CWD, &name, AtFlags::SYMLINK_FOLLOW)?;
    Ok(name)
}

fn fill(mut file: &File, contents: &[u8], old: &File) -> io::Result<()> {
    let metadata = old.metadata()?;
    file.write_all(contents)?;
    fchown(file, Some(metadata.uid()), Some(metadata.gid()))?;
    for name in [ACL, b"security.selinux"] {
        match (attribute(old, name)?, attribute(file, name)?) {
            (wanted, actual) if wanted == actual => {}
            (Some(value), _) => fsetxattr(file, name, &value, XattrFlags::empty())?,
            // The directory's default ACL has given it one.
            (None, _) => fremovexattr(file, name)?,
        }
    }
    file.set_permissions(metadata.permissions())?;
    file.sync_all()
}

fn attribute(file: &File, name: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let mut value = vec![0; XATTR_MAX];
    match fgetxattr(file, name, &mut value[..]) {
        Ok(length) => Ok(Some(value[..length].to_vec())),
        Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}
