//! What `linux.resources` can be read from.

use std::borrow::Cow;

use oci_spec::runtime::LinuxResources;

use crate::spec::resources_json;
use crate::{CgroupDriver, CgroupsPath, Config, Result};

/// How a source is read. It seals [`ResourceSource`].
#[doc(hidden)]
pub trait ReadResources {
    /// The text of a JSON object that contains `linux.resources`.
    fn json(&self) -> Result<Cow<'_, str>>;

    fn cgroupfs_path(&self) -> Result<Option<CgroupsPath>>;
}

/// A whole [`Config`], or a bare [`LinuxResources`], as a task driver or an update request has it.
///
/// ```
/// use ocispec_helpers::Resources;
/// use ocispec_helpers::cgroupv2::KernelFeatures;
/// use ocispec_helpers::oci_spec::runtime::LinuxResources;
///
/// let bare: LinuxResources = serde_json::from_str(r#"{"pids": {"limit": 64}}"#)?;
/// let converted = Resources::new().convert(&bare, &KernelFeatures::new())?;
/// assert_eq!(converted.plan().files()["pids.max"], "64");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait ResourceSource: ReadResources {}

impl<T: Config + ?Sized> ResourceSource for T {}

impl<T: Config + ?Sized> ReadResources for T {
    fn json(&self) -> Result<Cow<'_, str>> {
        self.resources_json()
    }

    fn cgroupfs_path(&self) -> Result<Option<CgroupsPath>> {
        self.cgroups_path(CgroupDriver::Cgroupfs)
    }
}

impl ResourceSource for LinuxResources {}

impl ReadResources for LinuxResources {
    fn json(&self) -> Result<Cow<'_, str>> {
        resources_json(Some(self)).map(Cow::Owned)
    }

    fn cgroupfs_path(&self) -> Result<Option<CgroupsPath>> {
        Ok(None)
    }
}
