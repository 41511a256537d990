//! Where a filesystem type departs from what the fields of mountinfo usually mean.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::threads::has_server;
use crate::{Device, Mount, Options, bytes};

/// Splits a source of the form `server:/path`. The server may be an IPv6 address in brackets.
pub fn split_server(source: &OsStr) -> Option<(&OsStr, &Path)> {
    let source = source.as_bytes();
    let colon = memchr::memmem::find(source, b":/")?;
    Some((OsStr::from_bytes(&source[..colon]), bytes::to_path(&source[colon + 1..])))
}

/// Returns whether this is a type of the kernel's NFS client.
pub fn is_nfs(fs_type: &OsStr) -> bool {
    fs_type == "nfs" || fs_type == "nfs4"
}

/// Returns the directory of its filesystem that a mount shows. That is its root, except that NFS
/// lists every root as `/`, and has the path in the source.
pub fn shown_directory<'a>(fs_type: &OsStr, root: &'a Path, source: &'a OsStr) -> &'a Path {
    split_server(source).filter(|_| is_nfs(fs_type)).map_or(root, |(_, path)| path)
}

/// [`shown_directory`] for a row of a mount table.
pub fn directory_of(mount: Mount<'_>) -> &Path {
    shown_directory(mount.fs_type(), mount.root(), mount.source())
}

/// Returns whether the device number of a mount is that of a block device. Lustre makes its number
/// from a hash, so that every client has the same one.
pub fn is_on_block_device(fs_type: &OsStr, device: Device) -> bool {
    let main_type = fs_type.as_bytes().split(|byte| *byte == b'.').next().unwrap_or_default();
    device.major() != 0
        && (!has_server(main_type) || matches!(main_type, b"fuseblk" | b"gfs2" | b"ocfs2"))
}

/// Returns whether the options `wanted` name a Btrfs subvolume, and the options of a mount show
/// that it is of another one.
pub fn is_other_subvolume(wanted: &Options, actual: &Options) -> bool {
    let id = |options: &Options| match options.get("subvolid")?.to_str()?.parse().ok()? {
        // Both 0 and 5 name the top level.
        0 => Some(5_u64),
        id => Some(id),
    };
    let path = |options: &Options| options.get("subvol").map(|it| Path::new("/").join(it));
    id(wanted).zip(id(actual)).is_some_and(|(wanted, actual)| wanted != actual)
        || path(wanted).zip(path(actual)).is_some_and(|(wanted, actual)| wanted != actual)
}
