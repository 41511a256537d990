//! The ways to apply `volume_mount_group`.

/// How the node applies a request's `volume_mount_group`, which is kubelet's `fsGroup`.
///
/// A walk gives every file that group and the group's read and write permissions. It happens in a
/// writable publish, and never in a stage, which cannot tell whether the workload only reads. On a
/// network or FUSE filesystem it ends with a warning if its first change is refused or ignored.
///
/// ```
/// use std::time::Instant;
/// use csinode::{Driver, GroupPolicy, Request, Result, Share, Source};
///
/// struct Sshfs;
///
/// impl Driver for Sshfs {
///     fn attach(&self, _: &Request, _: Instant) -> Result<Source> {
///         Ok(Source::Share(Share::new("fuse.sshfs", "me@filer:/data")))
///     }
///
///     fn group_policy(&self, _: &Request) -> GroupPolicy {
///         GroupPolicy::MountOption
///     }
/// }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupPolicy {
    /// `MountOption` for SMB, FAT and NTFS. For the rest it is `OnRootMismatch`, or `Ignore` in a
    /// multi-node access mode, where the files are in use on other nodes.
    #[default]
    Auto,
    /// Mounts the filesystem with `gid=`, unless the options already have that.
    MountOption,
    /// Walks the files unless the volume's root has the group, which it gets last.
    OnRootMismatch,
    /// Also walks the files whenever a target is mounted.
    Always,
    /// Does nothing. The driver may apply the group itself.
    Ignore,
}
