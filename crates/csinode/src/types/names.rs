//! Comparing paths from different mount namespaces. Only their last components can be expected to
//! match.

use std::ffi::OsStr;
use std::path::{Component, Path};

fn from_the_end(path: &Path) -> impl Iterator<Item = &OsStr> {
    path.components().rev().filter(|it| matches!(it, Component::Normal(_))).map(|it| it.as_os_str())
}

/// Counts the trailing components that two paths have in common.
pub(crate) fn common_suffix_len(one: &Path, other: &Path) -> usize {
    from_the_end(one).zip(from_the_end(other)).take_while(|(one, other)| one == other).count()
}

/// Whether the last two components of the paths match, as far as both paths have them.
pub(crate) fn have_same_suffix(one: &Path, other: &Path) -> bool {
    from_the_end(one).zip(from_the_end(other)).take(2).all(|(one, other)| one == other)
}

/// Whether a volume ID or a file name is too long to match another by chance.
pub(crate) fn is_distinctive(name: impl AsRef<OsStr>) -> bool {
    name.as_ref().len() >= 16
}

fn is_id(name: &OsStr, volume_id: &str) -> bool {
    name == volume_id || Path::new(name).file_stem().is_some_and(|stem| stem == volume_id)
}

/// Whether the file or its directory is named after the volume, as `ID/image` and `ID.img` are.
pub(crate) fn is_named_after(path: &Path, volume_id: &str) -> bool {
    from_the_end(path).take(2).any(|name| is_id(name, volume_id))
}

/// Whether any component of `path` is named after the volume.
pub(crate) fn has_component_named_after(path: &Path, volume_id: &str) -> bool {
    from_the_end(path).any(|name| is_id(name, volume_id))
}
