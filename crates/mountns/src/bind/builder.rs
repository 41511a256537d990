//! The description of a bind mount.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use crate::path_or_fd::PathOrFd;
use crate::{Api, FlagChange, Flags, Propagation};

/// A bind mount of a directory, a file or a device node.
///
/// The flags and the propagation type are set before the mount is attached, so a read-only bind is
/// read-only in every namespace that it propagates to. A failed call leaves no mount, directory or
/// descriptor behind, except what [`Error::not_undone`](crate::Error::not_undone) lists. It
/// requires `CAP_SYS_ADMIN` over the mount namespace.
///
/// ```no_run
/// use mountns::{Bind, Outcome};
///
/// let publish = Bind::new("/csi/staging/db").read_only(true).create_target(true);
/// assert_eq!(publish.ensure("/csi/per-alloc/a/db")?, Outcome::Changed);
/// assert_eq!(publish.ensure("/csi/per-alloc/a/db")?, Outcome::Unchanged);
/// # Ok::<(), mountns::Error>(())
/// ```
#[doc(alias("MS_BIND", "open_tree", "move_mount"))]
#[derive(Clone, Debug)]
#[must_use]
pub struct Bind {
    pub(super) source: PathOrFd,
    pub(super) recursive: bool,
    pub(super) read_only: bool,
    pub(super) flags: FlagChange,
    pub(super) recursive_flags: FlagChange,
    /// The user namespace, and whether it maps submounts too.
    pub(super) id_map: Option<(Arc<OwnedFd>, bool)>,
    pub(super) propagation: Option<Propagation>,
    pub(super) peer: bool,
    pub(super) max_copies: usize,
    pub(super) create_target: bool,
    pub(super) create_parents: bool,
    pub(super) api: Api,
}

impl Bind {
    /// Describes a bind mount of `source` that inherits its flags and is private.
    pub fn new(source: impl Into<PathBuf>) -> Self {
        Self::of(PathOrFd::Path(source.into()))
    }

    /// Like [`new`](Self::new), with a source that is open already, so that no path is resolved.
    ///
    /// `O_PATH` is enough. The source must be on a mount of the caller's namespace. To hand a source
    /// to a process in another namespace, use [`detach`](Self::detach).
    ///
    /// ```no_run
    /// let source = std::fs::File::open("/srv/data")?;
    /// mountns::Bind::from_fd(source).read_only(true).ensure("/mnt/data")?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn from_fd(source: impl Into<OwnedFd>) -> Self {
        Self::of(PathOrFd::Fd(Arc::new(source.into())))
    }

    fn of(source: PathOrFd) -> Self {
        Self {
            source,
            recursive: false,
            read_only: false,
            flags: FlagChange::new(),
            recursive_flags: FlagChange::new(),
            id_map: None,
            propagation: None,
            peer: false,
            max_copies: 1024,
            create_target: false,
            create_parents: false,
            api: Api::Auto,
        }
    }

    /// Includes the mounts below the source, like `mount --rbind`.
    #[doc(alias("rbind", "MS_REC", "AT_RECURSIVE"))]
    pub fn recursive(self, recursive: bool) -> Self {
        Self { recursive, ..self }
    }

    /// Makes the bind and all of its submounts read-only.
    ///
    /// With `false`, a bind of a read-only source is still read-only. A read-only bind of a device
    /// node does not prevent writes to the device.
    #[doc(alias("MS_RDONLY", "rro"))]
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Sets and clears flags of the top mount only.
    pub fn flags(self, flags: FlagChange) -> Self {
        Self { flags, ..self }
    }

    /// Sets and clears flags of the bind and all of its submounts. These override
    /// [`flags`](Self::flags).
    pub fn recursive_flags(self, recursive_flags: FlagChange) -> Self {
        Self { recursive_flags, ..self }
    }

    /// Makes the top mount an ID-mapped mount, with the mappings of a user namespace.
    ///
    /// [`user_namespace`](crate::user_namespace) creates one, and has an example. It requires Linux
    /// 5.12 and a filesystem that supports ID mapping.
    #[doc(alias("MOUNT_ATTR_IDMAP", "idmap"))]
    pub fn id_map(self, user_namespace: impl Into<OwnedFd>) -> Self {
        Self { id_map: Some((Arc::new(user_namespace.into()), false)), ..self }
    }

    /// Like [`id_map`](Self::id_map), but also for the submounts.
    pub fn recursive_id_map(self, user_namespace: impl Into<OwnedFd>) -> Self {
        Self { id_map: Some((Arc::new(user_namespace.into()), true)), ..self }
    }

    /// Sets the propagation type of the bind and all of its submounts, relative to the source.
    ///
    /// - `Private`, the default, disconnects the bind from its source. Unmounting it can then never
    ///   unmount the source's submounts, and no writable submount can appear later under a
    ///   read-only bind.
    /// - `Slave` receives the mounts that are later made under the source, with their own flags.
    /// - `Shared` stays a peer of the source. This reads the mount table, to refuse a bind that
    ///   would multiply mounts.
    ///
    /// In every case, a bind under a shared parent is copied to that parent's peers and slaves. It
    /// is then shown as shared, with those copies as its peers.
    pub fn propagation(self, propagation: Propagation) -> Self {
        Self { propagation: Some(propagation), ..self }
    }

    /// Keeps the bind a peer of its source, so that later mounts below either appear below both.
    /// They keep their own flags, so they can be writable below a read-only bind.
    ///
    /// This overrides [`propagation`](Self::propagation) with `Shared`, and refuses two requests
    /// that `Shared` accepts. One has a source that is not shared, and so can have no peer. The
    /// other has a target in another namespace, on a mount that would copy the bind back to this one.
    ///
    /// ```no_run
    /// use mountns::{Bind, Namespace, Target};
    ///
    /// let plugin = Namespace::of_process(4242)?;
    /// let bind = Bind::new("/opt/nomad/client/csi/node/nfs").recursive(true).peer(true);
    /// bind.create_target(true).ensure(Target::inside(&plugin, "/local/csi"))?;
    /// # Ok::<(), mountns::Error>(())
    /// ```
    pub fn peer(self, peer: bool) -> Self {
        Self { peer, ..self }
    }

    /// Limits the extra mounts that propagation of a `Shared` bind may create in the target's
    /// namespace.
    ///
    /// The default is 1,024. A bind that would receive its own copies is always refused.
    pub fn max_copies(self, max_copies: usize) -> Self {
        Self { max_copies, ..self }
    }

    /// Creates the target if it is missing, as a directory or an empty file. Its parent must exist.
    pub fn create_target(self, create_target: bool) -> Self {
        Self { create_target, ..self }
    }

    /// Creates the target and any missing directories above it.
    ///
    /// A CSI plugin should not use this. There, a missing parent means that the host's directory is
    /// not mounted in the plugin's container.
    pub fn create_parents(self, create_parents: bool) -> Self {
        Self { create_parents, ..self }
    }

    /// Chooses the kernel interface. The default is [`Api::Auto`].
    pub fn api(self, api: Api) -> Self {
        Self { api, ..self }
    }

    /// The flag change for the bind and all of its submounts.
    pub(super) fn flags_of_all_mounts(&self) -> FlagChange {
        self.recursive_flags.set(if self.read_only { Flags::READ_ONLY } else { Flags::empty() })
    }

    pub(super) fn wanted_propagation(&self) -> Option<Propagation> {
        if self.peer { Some(Propagation::Shared) } else { self.propagation }
    }

    /// An unbindable mount cannot be attached under a shared one, so it starts as private.
    pub(super) fn propagation_before_attaching(&self) -> Propagation {
        self.wanted_propagation()
            .filter(|to| *to != Propagation::Unbindable)
            .unwrap_or(Propagation::Private)
    }
}
