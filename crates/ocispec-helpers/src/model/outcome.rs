//! What the model predicts for one mount.

use std::path::PathBuf;

use nodekit_types::MountPropagation;

use crate::proc_mounts::ProcRefusal;

/// The reason why the runtime fails at a mount.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    SourceMissing,
    SourceUnbindable,
    SymlinkLoop,
    /// The mount point would have to be created in a read-only mount: the one with this index in
    /// `mounts`, or else the rootfs.
    ReadOnlyParent(Option<usize>),
    /// The mount point would have to be created in a filesystem such as sysfs, whose files only
    /// the kernel creates: the one with this index in `mounts`.
    KernelParent(usize),
    /// The mount point, or a directory above it, is a file. The path is in the container.
    NotADirectory(PathBuf),
    /// The source is a file, and the mount point at this path in the container is a directory.
    IsADirectory(PathBuf),
    /// proc or sysfs would be mounted through a symlink.
    OnSymlink,
    Proc(ProcRefusal),
    /// It has no filesystem type, and is no bind.
    NoType,
    /// In a user namespace, the filesystem needs a namespace of this kind that it owns.
    NeedsNamespace(&'static str),
    NotInUserNamespace,
    BadOption(String),
    /// A `uid=` or `gid=` option names an ID that the user namespace does not map.
    UnmappedOption(String),
}

/// What disconnects a bind from the peer group of its source. A path is a mount point on the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    HostPrivate(PathBuf),
    HostSlave(PathBuf),
    RootfsPropagation,
    /// The source is on the mount that contains the rootfs, which the runtime makes private.
    RootfsParent(PathBuf),
    UserNamespace,
}

/// What happens to one item of `mounts`. A `usize` is the index of another item.
#[derive(Clone, Debug, Default)]
pub(crate) struct MountOutcome {
    /// The destination, with symlinks resolved.
    pub(crate) target: PathBuf,
    /// A bind's source on the host, with symlinks resolved.
    pub(crate) source: Option<PathBuf>,
    pub(crate) failure: Option<Failure>,
    /// A mount in which the mount point must already exist, but could not be looked for.
    pub(crate) unchecked_parent: Option<usize>,
    pub(crate) covered_by: Option<usize>,
    /// The propagation between a bind and its source, before its own options are applied.
    pub(crate) inherited_propagation: MountPropagation,
    /// The same, after its options are applied.
    pub(crate) propagation: MountPropagation,
    /// The reasons why `propagation` is less than the options ask for.
    pub(crate) obstacles: Vec<Obstacle>,
    /// Whether one of its submounts propagates to the host.
    pub(crate) submount_sends: bool,
    pub(crate) has_writable_submount: bool,
    /// The mount points on the host that it is propagated to.
    pub(crate) leaks: Vec<PathBuf>,
    /// The mount that it is attached to, unless that is the rootfs.
    pub(crate) parent: Option<usize>,
    /// Whether, once the container runs, the host's new mounts appear at the destination.
    pub(crate) receives: bool,
    /// Whether, once the container runs, new mounts at the destination appear on the host.
    pub(crate) sends: bool,
}
