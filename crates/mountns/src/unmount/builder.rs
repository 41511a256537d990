//! The description of an unmount.

/// An unmount. The copies that propagation made go too, unless something is mounted inside them.
///
/// A target that is missing or not mounted is `Unchanged`. A mount whose server has died is removed
/// like any other. If the tree is a peer of another in this namespace or on the host, as a plain
/// `mount --rbind` leaves it, it is made private first so that the other keeps its submounts. Its
/// copies are then unmounted from inside their namespaces, and if it proves busy it gets its
/// propagation back (Linux 5.15). It requires `CAP_SYS_ADMIN` over the mount namespace.
///
/// ```no_run
/// mountns::Unmount::new().remove_target(true).ensure("/csi/per-alloc/a/db")?;
/// # Ok::<(), mountns::Error>(())
/// ```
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
    /// An unmount of the whole stack at a target, neither lazy nor forced.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes every mount below the target too. The target need not be a mount point then. If it is
    /// not, each mount below it takes its copies in the peers of the mount that holds the target,
    /// even in the source of a `mount --rbind`. This reads the table.
    pub fn recursive(self, recursive: bool) -> Self {
        Self { recursive, ..self }
    }

    /// Takes only the top of a stack, and leaves what that covers. A repeat takes the next one.
    pub fn top_only(self, top_only: bool) -> Self {
        Self { top_only, ..self }
    }

    /// Detaches it at once, with its submounts, even if it is in use. Its device stays in use until
    /// the last user is done. This reads the table.
    pub fn lazy(self, lazy: bool) -> Self {
        Self { lazy, ..self }
    }

    /// Aborts the requests that a FUSE or network filesystem has pending. That hits every user of
    /// the filesystem, through any mount, and can lose their data. With `recursive`, mounts inside
    /// such a filesystem are detached with it, since no path leads to them afterwards.
    ///
    /// The kernel aborts the requests even if the mount then proves busy. A call that fails lists
    /// that in [`Error::not_undone`].
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Then removes the target if it is an empty directory or an empty file. Anything else is an
    /// [`ErrorKind::NotEmpty`], and stays.
    pub fn remove_target(self, remove_target: bool) -> Self {
        Self { remove_target, ..self }
    }
}
