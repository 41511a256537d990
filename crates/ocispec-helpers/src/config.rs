//! What can be done with a config in either form.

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

    /// JSON that has `linux.resources`.
    fn resources_json(&self) -> Result<Cow<'_, str>>;
}

/// An OCI runtime config: an [`oci_spec::runtime::Spec`], or a [`Document`](crate::Document).
///
/// The edits need no privilege and make no system call. Each is safe to repeat, and leaves the
/// config untouched if it fails.
pub trait Config: Store {
    /// Makes the config give the container this bind, with the flow asked for.
    ///
    /// - The options are `rbind`, a propagation word, and `ro` if asked. As always in OCI, `ro`
    ///   covers the top mount and not those below it.
    /// - The bind goes after the mounts above it, and before those below it.
    /// - `linux.rootfsPropagation` is raised as far as the flow needs, and never lowered.
    /// - Binds that this would let leak to the host get a word that stops it.
    /// - A standard filesystem at the same place goes. A bind of `/dev` also replaces `/dev/pts`,
    ///   `/dev/shm` and `/dev/mqueue`.
    /// - A bind of the same source at the same place gets the words that it lacks. Its flow, too, is
    ///   raised and never lowered.
    ///
    /// No option stops a mount below a bidirectional bind from being made on the host too.
    /// [`Changes::remaining`] reports that.
    ///
    /// ```
    /// use ocispec_helpers::oci_spec::runtime::Spec;
    /// use ocispec_helpers::{BindRequest, Config, MountPropagation};
    ///
    /// let mut spec = Spec::default();
    /// let flow: MountPropagation = "bidirectional".parse()?;
    /// spec.ensure_bind(&BindRequest::new("/opt/nomad/csi/node/nfs", "/local/csi", flow))?;
    /// let changes = spec.ensure_bind(&BindRequest::new("/alloc/task", "/local", MountPropagation::None))?;
    /// assert!(changes.remaining().is_clean());
    ///
    /// let last = spec.mounts().iter().flatten().last().unwrap();
    /// assert_eq!(last.destination().to_str(), Some("/local/csi"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `Conflict` if something else is mounted there, the same bind is there with a wider flow or the other of `ro` and `rw`,
    /// or a user namespace or an unbindable root rules the flow out. `InvalidInput` for a
    /// destination that is relative, `/` or has `..`, or a path that JSON cannot hold.
    fn ensure_bind(&mut self, bind: &BindRequest) -> Result<Changes>;

    /// Makes the container's own cgroup writable, and asks the runtime to delegate it.
    ///
    /// That is a new cgroup namespace, and a mount at `/sys/fs/cgroup` whose source is `cgroup` and
    /// that has no `ro`. It is for hosts with cgroup v2. A container that runs as root can then
    /// make cgroups. For another user the runtime must also change the cgroup's owner, which runc
    /// does only with its systemd driver.
    ///
    /// # Errors
    ///
    /// `Conflict` if the config joins an existing cgroup namespace, mounts something else there,
    /// or lists the path as masked or read-only.
    fn ensure_writable_cgroup(&mut self) -> Result<Changes>;

    /// `root.path`, which may be relative to the bundle. `None` if it is unset.
    fn root_path(&self) -> Result<Option<PathBuf>>;

    /// `linux.cgroupsPath`, as a runtime with this driver reads it. `None` if it is unset.
    fn cgroups_path(&self, driver: CgroupDriver) -> Result<Option<CgroupsPath>>;

    /// Sets `linux.cgroupsPath`.
    fn set_cgroups_path(&mut self, path: &CgroupsPath) -> Result<Outcome>;
}
