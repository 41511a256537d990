//! The public entry point to the checks.

use std::path::PathBuf;

use mountns::MountTable;
use nodekit_types::Report;

use super::report::report;
use super::{Inputs, Prediction};
use crate::layout::Layout;
use crate::{CgroupDriver, Config, Features, Result, Runtime};

/// Checks a config's mounts and cgroup settings, and whether the container can start.
///
/// The more it is told about the host and the runtime, the more it can check.
///
/// It mounts nothing and needs no privilege. With only the config it makes no system call, assumes
/// that the host's mounts are shared, and lists what it could not check.
///
/// ```
/// use ocispec_helpers::{Check, Document};
///
/// let config = Document::parse(br#"{"mounts": [
///     {"destination": "/data", "source": "/srv", "options": ["rbind", "rshared"]}
/// ]}"#)?;
/// let report = Check::new().run(&config)?;
/// assert_eq!(report.findings()[0].code(), "root-defeats-propagation");
/// # Ok::<(), ocispec_helpers::Error>(())
/// ```
#[doc(alias("validate", "lint"))]
#[derive(Clone, Debug, Default)]
pub struct Check<'a> {
    pub(crate) inputs: Inputs<'a>,
}

impl<'a> Check<'a> {
    /// Returns a check of the config alone, under both runc and crun.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the mount table of the namespace in which the runtime starts.
    #[must_use]
    pub fn host(mut self, table: &'a MountTable) -> Self {
        self.inputs.environment.table = Some(table);
        self
    }

    /// Sets the directory in which the host's `/` can be read, such as `/` or `/proc/1/root`.
    ///
    /// The sources of bind mounts are looked up there. A hung filesystem blocks the lookup.
    #[must_use]
    pub fn host_root(mut self, path: impl Into<PathBuf>) -> Self {
        self.inputs.environment.host_files = Some(path.into());
        self
    }

    /// Sets the bundle's absolute path on the host. Relative sources and `root.path` start from it.
    #[must_use]
    pub fn bundle(mut self, path: impl Into<PathBuf>) -> Self {
        self.inputs.environment.bundle = Some(path.into());
        self
    }

    /// Sets where the container's root filesystem can be read. Its symlinks are resolved inside it.
    #[must_use]
    pub fn rootfs(mut self, path: impl Into<PathBuf>) -> Self {
        self.inputs.environment.rootfs = Some(path.into());
        self
    }

    /// Checks for this runtime only, and leaves out the findings that apply only to the other.
    #[must_use]
    pub fn runtime(mut self, runtime: Runtime) -> Self {
        self.inputs.runtime = Some(runtime);
        self
    }

    /// Sets the cgroup driver that the runtime is started with.
    #[must_use]
    pub fn cgroup_driver(mut self, driver: CgroupDriver) -> Self {
        self.inputs.driver = Some(driver);
        self
    }

    /// Sets the features that the runtime reports.
    #[must_use]
    pub fn features(mut self, features: &'a Features) -> Self {
        self.inputs.features = Some(features);
        self
    }

    /// Returns the findings, the worst first, and a list of what could not be checked.
    ///
    /// A finding's paths start with the destination of the mount at fault. The detail `mount` is
    /// that mount's index. The detail `runtime` is set if the finding applies to only one runtime.
    ///
    /// # Errors
    ///
    /// `TooLarge` for a `Spec` that exceeds the limits of a [`Document`](crate::Document).
    pub fn run(&self, config: &(impl Config + ?Sized)) -> Result<Report> {
        Ok(self.report(&*config.layout()?))
    }

    /// Predicts what the runtime will do with each mount. The findings about hidden and leaking
    /// mounts come from the same model. See [`Prediction`] for an example.
    ///
    /// # Errors
    ///
    /// `TooLarge` for a `Spec` that exceeds the limits of a [`Document`](crate::Document).
    pub fn predict(&self, config: &(impl Config + ?Sized)) -> Result<Prediction> {
        let layout = config.layout()?;
        Ok(Prediction::new(&self.inputs, &layout, &self.inputs.runs(&layout)))
    }

    pub(crate) fn report(&self, layout: &Layout) -> Report {
        report(&self.inputs, layout)
    }
}
