//! Replacing a file atomically.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use anyhow::Context;
use nodekit_types::text::printable;
use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr};
use rustix::io::Errno;

/// The kernel's limit on an extended attribute's value.
const XATTR_MAX: usize = 1 << 16;
const ACL: &[u8] = b"system.posix_acl_access";

/// Gives the file that `path` leads to new contents, and keeps its owner, mode, ACL and SELinux
/// label. After a failure it is as it was.
pub fn replace(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    write_and_rename(path, contents).with_context(|| format!("cannot replace {}", printable(path)))
}

fn write_and_rename(path: &Path, contents: &[u8]) -> io::Result<()> {
    let path = fs::canonicalize(path)?;
    let old = File::open(&path)?;
    let metadata = old.metadata()?;
    // Until it has the old file's owner, only this user can read the secrets in it.
    let new = tempfile::Builder::new().prefix(".nodekit-").tempfile_in(path.with_file_name(""))?;
    let mut file = new.as_file();
    file.write_all(contents)?;
    fchown(file, Some(metadata.uid()), Some(metadata.gid()))?;
    for name in [ACL, b"security.selinux"] {
        match (attribute(&old, name)?, attribute(file, name)?) {
            (wanted, actual) if wanted == actual => {}
            (Some(value), _) => fsetxattr(file, name, &value, XattrFlags::empty())?,
            // The directory's default ACL has given it one.
            (None, _) => fremovexattr(file, name)?,
        }
    }
    file.set_permissions(metadata.permissions())?;
    file.sync_all()?;
    new.persist(&path)?;
    Ok(())
}

fn attribute(file: &File, name: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let mut value = vec![0; XATTR_MAX];
    match fgetxattr(file, name, &mut value[..]) {
        Ok(length) => Ok(Some(value[..length].to_vec())),
        Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}
