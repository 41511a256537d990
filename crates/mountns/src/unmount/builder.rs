//! The description of an unmount.

/// An unmount of one mount, a stack of mounts or a whole tree.
///
/// A target that is missing or not mounted gives `Unchanged`. A mount whose server has died is
/// removed like any other. The copies that propagation made are unmounted too, unless something is
/// mounted inside them. It requires `CAP_SYS_ADMIN` over the mount namespace.
///
/// After a plain `mount --rbind`, a tree is a peer of its source. If the tree has such a peer in
/// this namespace or on the host, it is made private first, so that the source keeps its submounts.
/// Its copies are then unmounted from inside their namespaces. If the tree turns out to be busy,
/// its propagation is restored, which requires Linux 5.15.
///
/// ```no_run
/// mountns::Unmount::new().remove_target(true).ensure("/csi/per-alloc/a/db")?;
/// # Ok::<(), mountns::Error>(())
/// ```
#[doc(alias("umount", "umount2"))]
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Unmount {
    pub(super) recursive: bool,
    pub(super) top_only: bool,
    pub(super) lazy: bool,
    pub(super) force: bool,
    pub(super) remove_target: bool,
}

impl Unmount {
    /// Describes an unmount of every mount that is stacked at a target. It is neither lazy nor
    /// forced.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also unmounts every mount below the target. This reads the mount table.
    ///
    /// The target does not have to be a mount point. If it is not one, each unmount propagates to
    /// the peers of the mount that contains the target, even to the source of a `mount --rbind`.
    #[doc(alias = "RecursiveUnmount")]
    pub fn recursive(self, recursive: bool) -> Self {
        Self { recursive, ..self }
    }

    /// Unmounts only the top mount of a stack. Repeating the call unmounts the next one.
    pub fn top_only(self, top_only: bool) -> Self {
        Self { top_only, ..self }
    }

    /// Detaches the mount and its submounts at once, even if they are in use.
    ///
    /// The device stays in use until its last user is done. This reads the mount table.
    #[doc(alias = "MNT_DETACH")]
    pub fn lazy(self, lazy: bool) -> Self {
        Self { lazy, ..self }
    }

    /// Aborts the pending requests of a FUSE or network filesystem.
    ///
    /// That affects every user of the filesystem, through any mount, and can lose their data. With
    /// [`recursive`](Self::recursive), the mounts inside such a filesystem are detached with it,
    /// because no path leads to them afterwards.
    ///
    /// The kernel aborts the requests even if the mount then turns out to be busy. A call that
    /// fails lists that in [`Error::not_undone`](crate::Error::not_undone).
    #[doc(alias("MNT_FORCE", "UnmountWithForce"))]
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Removes the target afterwards, if it is an empty directory or an empty file.
    ///
    /// Anything else is left alone, and the call fails with
    /// [`NotEmpty`](crate::ErrorKind::NotEmpty).
    #[doc(alias = "CleanupMountPoint")]
    pub fn remove_target(self, remove_target: bool) -> Self {
        Self { remove_target, ..self }
    }
}
