//! What the model says of one mount.

use std::path::PathBuf;

use nodekit_types::Flow;

/// Why the runtime gives up at a mount.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    SourceMissing,
    SourceUnbindable,
    SymlinkLoop,
    /// The mount point would have to be made in a read-only mount: this item's, or the rootfs.
    ReadOnlyParent(Option<usize>),
}

/// What keeps a bind from its source's peers. A path is the host's mount point.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    HostPrivate(PathBuf),
    HostSlave(PathBuf),
    RootMode,
    RootfsHolder(PathBuf),
    UserNamespace,
}

/// What becomes of one mount.
#[derive(Clone, Debug, Default)]
pub(crate) struct MountOutcome {
    /// Its destination, with symlinks resolved.
    pub(crate) target: PathBuf,
    pub(crate) failure: Option<Failure>,
    /// A read-only bind in which its mount point must exist, and could not be looked for.
    pub(crate) unchecked_parent: Option<usize>,
    pub(crate) covered_by: Option<usize>,
    /// How a bind is tied to its source, before and after its own words.
    pub(crate) inherited: Flow,
    pub(crate) link: Flow,
    /// Why it has less than the flow that its words ask for.
    pub(crate) obstacles: Vec<Obstacle>,
    /// A mount below the top one sends to the host.
    pub(crate) submount_sends: bool,
    pub(crate) has_writable_submount: bool,
    /// The mount points that it leaves on the host, and the item that carries it there.
    pub(crate) leaks: Vec<PathBuf>,
    pub(crate) carrier: Option<usize>,
    /// At the end, whether new mounts cross at its destination, from the host and to it.
    pub(crate) receives: bool,
    pub(crate) sends: bool,
}
