//! The public entry point to the checks.

use std::path::PathBuf;

use mountns::MountTable;
use nodekit_types::Report;

use super::report::report;
use super::{Inputs, Prediction};
use crate::layout::Layout;
use crate::{CgroupDriver, Config, Features, Result, Runtime};

/// Checks a config's mounts and cgroup settings, against whatever else is at hand.
///
/// It mounts nothing and needs no privilege. With only the config it makes no system call, takes
/// the host's mounts to be shared, and lists what it could not look at.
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
#[derive(Clone, Debug, Default)]
pub struct Check<'a> {
    pub(crate) inputs: Inputs<'a>,
}

impl<'a> Check<'a> {
    /// A check of the config alone, under both runc and crun.
    pub fn new() -> Self {
        Self::default()
    }

    /// The mount table of the namespace in which the runtime starts.
    #[must_use]
    pub fn host(mut self, table: &'a MountTable) -> Self {
        self.inputs.environment.table = Some(table);
        self
    }

    /// Where the host's `/` can be read, such as `/` or `/proc/1/root`. Sources are looked up
    /// there, which waits for as long as a hung filesystem on the way does.
    #[must_use]
    pub fn host_root(mut self, path: impl Into<PathBuf>) -> Self {
        self.inputs.environment.host_files = Some(path.into());
        self
    }

    /// The bundle's absolute path on the host, from which relative sources and `root.path` start.
    #[must_use]
    pub fn bundle(mut self, path: impl Into<PathBuf>) -> Self {
        self.inputs.environment.bundle = Some(path.into());
        self
    }

    /// Where the container's root filesystem can be read. Its symlinks are followed inside it.
    #[must_use]
    pub fn rootfs(mut self, path: impl Into<PathBuf>) -> Self {
        self.inputs.environment.rootfs = Some(path.into());
        self
    }

    /// Leaves out what only the other runtime would do.
    #[must_use]
    pub fn runtime(mut self, runtime: Runtime) -> Self {
        self.inputs.runtime = Some(runtime);
        self
    }

    /// The cgroup driver that the runtime is started with.
    #[must_use]
    pub fn cgroup_driver(mut self, driver: CgroupDriver) -> Self {
        self.inputs.driver = Some(driver);
        self
    }

    /// What the runtime says that it can do.
    #[must_use]
    pub fn features(mut self, features: &'a Features) -> Self {
        self.inputs.features = Some(features);
        self
    }

    /// The findings, the worst first, and what could not be looked at.
    ///
    /// A finding's paths start with the destination of the mount at fault. Its details give that
    /// mount's place in the list as `mount`, and `runtime` if it holds under only one.
    ///
    /// # Errors
    ///
    /// `TooLarge` for a `Spec` past the limits of a [`Document`](crate::Document).
    pub fn run(&self, config: &(impl Config + ?Sized)) -> Result<Report> {
        Ok(self.report(&*config.layout()?))
    }

    /// What becomes of each mount. The findings about covering and leaks come from this.
    pub fn predict(&self, config: &(impl Config + ?Sized)) -> Result<Prediction> {
        let layout = config.layout()?;
        Ok(Prediction::new(&self.inputs, &layout, &self.inputs.runs(&layout)))
    }

    pub(crate) fn report(&self, layout: &Layout) -> Report {
        report(&self.inputs, layout)
    }
}
