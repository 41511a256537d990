//! The trait that both forms of config implement. Its methods are written in `edit::methods`.

use std::borrow::Cow;
use std::path::PathBuf;

use nodekit_types::{BindRequest, Outcome};

use crate::layout::Layout;
use crate::{CgroupDriver, CgroupsPath, Changes, Result};

/// How a form of config is read and written. It seals [`Config`].
#[doc(hidden)]
pub trait Store {
    fn layout(&self) -> Result<Cow<'_, Layout>>;

    /// Writes what differs from [`layout`](Self::layout), all or nothing.
    fn store(&mut self, new: &Layout) -> Result<()>;

    /// The text of a JSON object that contains `linux.resources`.
    fn resources_json(&self) -> Result<Cow<'_, str>>;

    /// The text of a JSON object with the fields that only [`Rootfs`](crate::Rootfs) reads.
    fn rootfs_json(&self) -> Result<Cow<'_, str>>;
}

/// An OCI runtime config: an [`oci_spec::runtime::Spec`], or a [`Document`](crate::Document).
///
/// Those two types implement it, and no other can. The edits need no privilege and make no system
/// call. Each is safe to repeat, and leaves the config untouched if it fails.
pub trait Config: Store {
    /// Adds this bind mount to the config, with everything that its propagation requires.
    ///
    /// - The options are `rbind`, a propagation option, and `ro` if requested. As always in OCI,
    ///   `ro` applies to the top mount and not to its submounts.
    /// - The bind is listed after the mounts above it, and before those below it.
    /// - `linux.rootfsPropagation` is raised as far as the bind requires, and never lowered.
    /// - Other binds that would then leak mounts to the host get an option that prevents it.
    /// - A standard filesystem at the same destination is removed. A bind of `/dev` also replaces
    ///   `/dev/pts`, `/dev/shm` and `/dev/mqueue`.
    /// - If the same source is already bound there, that mount gets the options that it lacks. Its
    ///   propagation, too, is raised and never lowered.
    ///
    /// No option stops a mount below a bidirectional bind from appearing on the host too.
    /// [`Changes::remaining`] reports that.
    ///
    /// ```
    /// use ocispec_helpers::oci_spec::runtime::Spec;
    /// use ocispec_helpers::{BindRequest, Config, MountPropagation};
    ///
    /// let mut spec = Spec::default();
    /// let csi = BindRequest::new("/opt/nomad/csi/node/nfs", "/local/csi", "rshared".parse()?);
    /// spec.ensure_bind(&csi)?;
    /// let local = BindRequest::new("/alloc/task", "/local", MountPropagation::None);
    /// let changes = spec.ensure_bind(&local)?;
    /// assert!(changes.remaining().is_clean());
    ///
    /// let last = spec.mounts().iter().flatten().last().unwrap();
    /// assert_eq!(last.destination().to_str(), Some("/local/csi"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - `Conflict` if something else is mounted at the destination, or if the same bind is there
    ///   with wider propagation or with the other of `ro` and `rw`.
    /// - `Conflict` if a user namespace or `linux.rootfsPropagation` rules the propagation out.
    /// - `InvalidInput` for a destination that is relative, is `/` or contains `..`, and for a path
    ///   that JSON cannot hold.
    /// - `Unsupported` if the config is not for Linux, and `TooLarge` if the result would exceed
    ///   the limits of a [`Document`](crate::Document).
    #[doc(alias("rbind", "rshared", "rootfsPropagation", "WithMounts"))]
    fn ensure_bind(&mut self, bind: &BindRequest) -> Result<Changes>;

    /// Makes the container's own cgroup writable, and asks the runtime to delegate it.
    ///
    /// The config gets a new cgroup namespace, and a mount at `/sys/fs/cgroup` with the source
    /// `cgroup` and without `ro`. This is for hosts with cgroup v2. A container that runs as root
    /// can then create cgroups. For another user the runtime must also change the cgroup's owner,
    /// which runc does only with its systemd driver.
    ///
    /// ```
    /// use ocispec_helpers::{Config, Document, Outcome};
    ///
    /// let mut config = Document::parse(b"{}")?;
    /// assert_eq!(config.ensure_writable_cgroup()?.outcome(), Outcome::Changed);
    /// assert_eq!(config.ensure_writable_cgroup()?.outcome(), Outcome::Unchanged);
    /// # Ok::<(), ocispec_helpers::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `Conflict` if the config joins an existing cgroup namespace, mounts something else there,
    /// or lists the path as masked or read-only. `Unsupported` and `TooLarge` as for
    /// [`ensure_bind`](Self::ensure_bind).
    fn ensure_writable_cgroup(&mut self) -> Result<Changes>;

    /// Returns `root.path`, which may be relative to the bundle, or `None` if it is unset.
    ///
    /// # Errors
    ///
    /// `TooLarge` for a `Spec` that exceeds the limits of a [`Document`](crate::Document).
    fn root_path(&self) -> Result<Option<PathBuf>>;

    /// Returns `linux.cgroupsPath` as a runtime with this driver reads it, or `None` if it is unset.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the path is not valid for `driver`.
    /// `TooLarge` for a `Spec` that exceeds the limits of a [`Document`](crate::Document).
    fn cgroups_path(&self, driver: CgroupDriver) -> Result<Option<CgroupsPath>>;

    /// Sets `linux.cgroupsPath`.
    ///
    /// ```
    /// use ocispec_helpers::{CgroupDriver, CgroupsPath, Config, Document};
    ///
    /// let mut config = Document::parse(b"{}")?;
    /// let path = CgroupsPath::systemd("jobs.slice", "driver", "web")?;
    /// config.set_cgroups_path(&path)?;
    /// assert_eq!(config.cgroups_path(CgroupDriver::Systemd)?, Some(path));
    /// # Ok::<(), ocispec_helpers::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `TooLarge` if the config would exceed the limits of a [`Document`](crate::Document).
    fn set_cgroups_path(&mut self, path: &CgroupsPath) -> Result<Outcome>;
}
