//! The description of a bind mount.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use crate::{Api, FlagChange, Flags, Propagation};

/// A bind mount of a directory, a file or a device.
///
/// Flags and propagation are set before the mount is attached, so a read-only bind is read-only in
/// every namespace that it reaches. A failed call leaves no mount, directory or descriptor behind,
/// except as [`Error::not_undone`] lists. It takes `CAP_SYS_ADMIN` over the mount namespace.
///
/// ```no_run
/// use mountns::{Bind, Outcome};
///
/// let publish = Bind::new("/csi/staging/db").read_only(true).create_target(true);
/// assert_eq!(publish.ensure("/csi/per-alloc/a/db")?, Outcome::Changed);
/// assert_eq!(publish.ensure("/csi/per-alloc/a/db")?, Outcome::Unchanged);
/// # Ok::<(), mountns::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Bind {
    pub(super) source: PathBuf,
    pub(super) recursive: bool,
    pub(super) read_only: bool,
    pub(super) flags: FlagChange,
    pub(super) recursive_flags: FlagChange,
    /// The user namespace, and whether it maps submounts too.
    pub(super) id_map: Option<(Arc<OwnedFd>, bool)>,
    pub(super) propagation: Option<Propagation>,
    pub(super) max_copies: usize,
    pub(super) create_target: bool,
    pub(super) create_parents: bool,
    pub(super) api: Api,
}

impl Bind {
    /// A bind of `source` that inherits its flags and is cut from its peer group.
    pub fn new(source: impl Into<PathBuf>) -> Self {
        Self {
            source: source.into(),
            recursive: false,
            read_only: false,
            flags: FlagChange::new(),
            recursive_flags: FlagChange::new(),
            id_map: None,
            propagation: None,
            max_copies: 1024,
            create_target: false,
            create_parents: false,
            api: Api::Auto,
        }
    }

    /// Takes the mounts below the source along.
    pub fn recursive(self, recursive: bool) -> Self {
        Self { recursive, ..self }
    }

    /// Makes every mount of the bind read-only. With `false`, a read-only source stays read-only.
    ///
    /// This does not stop writes to a device through its node.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Sets and clears flags of the top mount.
    pub fn flags(self, flags: FlagChange) -> Self {
        Self { flags, ..self }
    }

    /// Sets and clears flags of every mount of the bind. These win over [`flags`](Self::flags).
    pub fn recursive_flags(self, recursive_flags: FlagChange) -> Self {
        Self { recursive_flags, ..self }
    }

    /// Maps the owners of files in the top mount by a user namespace, such as one from
    /// [`user_namespace`](crate::user_namespace). It takes Linux 5.12 and a filesystem that allows it.
    pub fn id_map(self, user_namespace: impl Into<OwnedFd>) -> Self {
        Self { id_map: Some((Arc::new(user_namespace.into()), false)), ..self }
    }

    /// As [`id_map`](Self::id_map), for every mount of the bind.
    pub fn recursive_id_map(self, user_namespace: impl Into<OwnedFd>) -> Self {
        Self { id_map: Some((Arc::new(user_namespace.into()), true)), ..self }
    }

    /// How every mount of the bind relates to its source.
    ///
    /// - `Private`, the default, cuts it off. Unmounting it can then never take the source's
    ///   submounts, and no writable submount arrives later under a read-only bind.
    /// - `Slave` receives the source's later submounts, with their own flags.
    /// - `Shared` stays its peer. This reads the mount table, to refuse a bind that would multiply.
    ///
    /// Whichever it is, a bind under a shared parent is copied to that parent's receivers, and
    /// shows as shared with those copies.
    pub fn propagation(self, propagation: Propagation) -> Self {
        Self { propagation: Some(propagation), ..self }
    }

    /// How many further mounts propagation may make of a `Shared` bind in the target's namespace:
    /// 1,024 unless set. One that would receive its own copies is refused whatever their number.
    pub fn max_copies(self, max_copies: usize) -> Self {
        Self { max_copies, ..self }
    }

    /// Makes the target's last component if it is missing: a directory, or an empty file.
    pub fn create_target(self, create_target: bool) -> Self {
        Self { create_target, ..self }
    }

    /// Makes the target and the directories above it. A CSI plugin should not: a missing parent
    /// means that the host's directory is not there.
    pub fn create_parents(self, create_parents: bool) -> Self {
        Self { create_parents, ..self }
    }

    /// Forces one of the kernel's interfaces.
    pub fn api(self, api: Api) -> Self {
        Self { api, ..self }
    }

    /// The change to every mount of the bind.
    pub(super) fn tree_flags(&self) -> FlagChange {
        self.recursive_flags.set(if self.read_only { Flags::READ_ONLY } else { Flags::empty() })
    }

    /// The propagation to set before attaching. An unbindable mount cannot go under a shared one.
    pub(super) fn first_propagation(&self) -> Propagation {
        self.propagation.filter(|to| *to != Propagation::Unbindable).unwrap_or(Propagation::Private)
    }
}
