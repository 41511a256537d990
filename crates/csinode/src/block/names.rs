//! Comparing paths from different mount namespaces, of which only the ends agree.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use mountns::Device;

use crate::{Error, Result, block};

fn from_the_end(path: &Path) -> impl Iterator<Item = &OsStr> {
    path.components().rev().filter(|it| matches!(it, Component::Normal(_))).map(|it| it.as_os_str())
}

/// How many components at their ends are the same.
pub(crate) fn common_end(one: &Path, other: &Path) -> usize {
    from_the_end(one).zip(from_the_end(other)).take_while(|(one, other)| one == other).count()
}

/// Whether their last two components are the same, as far as both have them.
pub(crate) fn end_alike(one: &Path, other: &Path) -> bool {
    from_the_end(one).zip(from_the_end(other)).take(2).all(|(one, other)| one == other)
}

/// Whether a volume's id, or a file's name, is too long to turn up by chance.
pub(crate) fn is_unmistakable(name: impl AsRef<OsStr>) -> bool {
    name.as_ref().len() >= 16
}

fn is_id(name: &OsStr, volume_id: &str) -> bool {
    name == volume_id || Path::new(name).file_stem().is_some_and(|stem| stem == volume_id)
}

/// Whether the file or its directory is named after the volume, as `ID/image` and `ID.img` are.
pub(crate) fn is_named_after(path: &Path, volume_id: &str) -> bool {
    from_the_end(path).take(2).any(|name| is_id(name, volume_id))
}

/// Whether any directory on the way to it is named after the volume, or it is.
pub(crate) fn is_within_namesake(path: &Path, volume_id: &str) -> bool {
    from_the_end(path).any(|name| is_id(name, volume_id))
}

/// A mount's root, without the kernel's mark for one that has been deleted.
pub(crate) fn before_deletion(root: &Path) -> &Path {
    let root = root.as_os_str().as_bytes();
    Path::new(OsStr::from_bytes(root.strip_suffix(b"//deleted").unwrap_or(root)))
}

/// The file names that a device's node can have: that of the node at `path`, and the kernel's.
pub(crate) fn of_device(path: &Path, device: Device) -> Result<Vec<PathBuf>> {
    let node = path.canonicalize().map_err(|error| Error::io("examine", path, error))?;
    let mut names = Vec::from_iter(node.file_name().map(PathBuf::from));
    match block::name(device) {
        Err(error) if error.is(rustix::io::Errno::NOENT) => {}
        name => names.push(name?),
    }
    Ok(names)
}
