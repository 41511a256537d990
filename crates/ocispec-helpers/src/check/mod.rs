//! Finding what a config will not do as its author meant.

mod cgroup;
mod mounts;
mod options;
mod prediction;
mod propagation;
mod scope;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use mountns::MountTable;
use nodekit_types::text::printable;
use nodekit_types::{Finding, Report, Severity};

pub use prediction::{PredictedMount, Prediction};

use crate::layout::{Entry, Layout};
use crate::model::{Environment, Run, RuntimeVersion, Scenario};
use crate::{CgroupDriver, Config, Error, ErrorKind, Features, Result};

/// A runtime whose behaviour the checks know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Runtime {
    /// runc, as tested from 1.1 to 1.4.
    Runc,
    /// crun, as tested from 1.8 to 1.27.
    Crun,
}

impl Runtime {
    const ALL: [Self; 2] = [Self::Runc, Self::Crun];
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Runc => "runc",
            Self::Crun => "crun",
        })
    }
}

/// From `runc` or `crun`, in any letter case.
impl FromStr for Runtime {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let is_named = |runtime: &Self| name.trim().eq_ignore_ascii_case(&runtime.to_string());
        Self::ALL.into_iter().find(is_named).ok_or_else(|| {
            let message =
                format!("\"{}\" is not a known runtime; use runc or crun", printable(name));
            Error::new(ErrorKind::InvalidInput, message)
        })
    }
}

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
    environment: Environment<'a>,
    pub(crate) runtime: Option<Runtime>,
    driver: Option<CgroupDriver>,
    features: Option<&'a Features>,
}

/// One check in progress.
struct Checker<'a> {
    check: &'a Check<'a>,
    layout: &'a Layout,
    runs: Vec<Run>,
    findings: Vec<Finding>,
    unchecked: Vec<String>,
}

impl<'a> Check<'a> {
    /// A check of the config alone, under both runc and crun.
    pub fn new() -> Self {
        Self::default()
    }

    /// The mount table of the namespace in which the runtime starts.
    #[must_use]
    pub fn host(mut self, table: &'a MountTable) -> Self {
        self.environment.table = Some(table);
        self
    }

    /// Where the host's `/` can be read, such as `/` or `/proc/1/root`. Sources are looked up
    /// there, which waits for as long as a hung filesystem on the way does.
    #[must_use]
    pub fn host_root(mut self, path: impl Into<PathBuf>) -> Self {
        self.environment.host_files = Some(path.into());
        self
    }

    /// The bundle's absolute path on the host, from which relative sources and `root.path` start.
    #[must_use]
    pub fn bundle(mut self, path: impl Into<PathBuf>) -> Self {
        self.environment.bundle = Some(path.into());
        self
    }

    /// Where the container's root filesystem can be read. Its symlinks are followed inside it.
    #[must_use]
    pub fn rootfs(mut self, path: impl Into<PathBuf>) -> Self {
        self.environment.rootfs = Some(path.into());
        self
    }

    /// Leaves out what only the other runtime would do.
    #[must_use]
    pub fn runtime(mut self, runtime: Runtime) -> Self {
        self.runtime = Some(runtime);
        self
    }

    /// The cgroup driver that the runtime is started with.
    #[must_use]
    pub fn cgroup_driver(mut self, driver: CgroupDriver) -> Self {
        self.driver = Some(driver);
        self
    }

    /// What the runtime says that it can do.
    #[must_use]
    pub fn features(mut self, features: &'a Features) -> Self {
        self.features = Some(features);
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
        Ok(Prediction::new(self, &layout, &self.runs(&layout)))
    }

    fn covers(&self, runtime: Runtime) -> bool {
        self.runtime.is_none_or(|chosen| chosen == runtime)
    }

    /// Whether there is a table that reaches up to `/`.
    fn knows_host(&self) -> bool {
        self.environment.table.is_some_and(|table| table.holding("/").is_some())
    }

    fn scenarios(&self, layout: &Layout) -> impl Iterator<Item = Scenario> {
        let shows_rootfs = self.environment.shows_rootfs(layout);
        let is_open = !self.knows_host()
            && layout.mode().is_some_and(|mode| {
                !mode.recursive && mode.sharing.flow() != crate::Flow::Bidirectional
            });
        let hosts = [false, true]
            .into_iter()
            .filter(move |separate_source_mounts| is_open || !separate_source_mounts);
        [RuntimeVersion::Runc, RuntimeVersion::OldRunc, RuntimeVersion::Crun]
            .into_iter()
            .filter(move |version| {
                self.covers(version.runtime())
                    && (shows_rootfs || *version != RuntimeVersion::OldRunc)
            })
            .flat_map(move |version| {
                hosts
                    .clone()
                    .map(move |separate_source_mounts| Scenario { version, separate_source_mounts })
            })
    }

    fn runs(&self, layout: &Layout) -> Vec<Run> {
        self.scenarios(layout)
            .map(|scenario| Run::new(layout, &self.environment, scenario))
            .collect()
    }

    /// Each mount's destination, with the symlinks resolved that can be.
    pub(crate) fn targets(&self, layout: &Layout) -> Vec<PathBuf> {
        let has_files = self.environment.rootfs.is_some() || self.environment.host_files.is_some();
        match self.scenarios(layout).next().filter(|_| has_files) {
            Some(scenario) => {
                let outcomes = Run::new(layout, &self.environment, scenario).outcomes;
                outcomes.into_iter().map(|outcome| outcome.target).collect()
            }
            None => layout.mounts.iter().map(Entry::target).collect(),
        }
    }

    pub(crate) fn report(&self, layout: &Layout) -> Report {
        if layout.foreign {
            let mut report = Report::new();
            report.push_unchecked("anything: the config is not for Linux");
            return report;
        }
        let runs = self.runs(layout);
        let mut checker =
            Checker { check: self, layout, runs, findings: Vec::new(), unchecked: Vec::new() };
        checker.check_frame();
        for (index, entry) in layout.mounts.iter().enumerate() {
            checker.check_placing(index, entry);
            checker.check_propagation(index, entry);
            checker.check_options(index, entry);
        }
        checker.check_protected_paths();
        checker.check_cgroup();
        checker.list_blind_spots();
        let mut report: Report = checker.findings.into_iter().collect();
        checker.unchecked.into_iter().for_each(|what| report.push_unchecked(what));
        report
    }
}

impl Checker<'_> {
    /// A finding about the mount at `index`.
    fn about(
        &self,
        index: usize,
        severity: Severity,
        code: &'static str,
        message: String,
    ) -> Finding {
        let destination = &self.layout.mounts[index].destination;
        Finding::new(severity, code, message).with_path(destination).with_detail("mount", index)
    }

    /// What holds for the config as a whole.
    fn check_frame(&mut self) {
        let layout = self.layout;
        if layout.mode().is_none() && !layout.root_mode.is_empty() {
            let message = format!(
                "linux.rootfsPropagation is \"{}\", which runc refuses and crun takes as \"rprivate\"",
                printable(&layout.root_mode)
            );
            let finding = Finding::new(Severity::Error, "unknown-root-mode", message);
            self.findings.push(finding.with_fix("use shared, rslave or rprivate, or remove it"));
        }
        if !layout.namespaces.is_empty() && layout.namespace("mount").is_none() {
            let message = "linux.namespaces has no mount namespace, so the container's mounts are made on the host";
            let finding = Finding::new(Severity::Warning, "no-mount-namespace", message);
            self.findings.push(finding.with_fix(r#"add {"type": "mount"} to linux.namespaces"#));
        }
        for field in layout.miscased.iter().filter(|_| self.check.covers(Runtime::Crun)) {
            let message = format!(
                "{} is in the wrong letter case: runc reads it, and crun skips it",
                printable(field)
            );
            let finding = Finding::new(Severity::Warning, "miscased-key", message);
            self.findings.push(
                finding
                    .with_fix("spell the key as the specification does")
                    .with_detail("runtime", Runtime::Crun),
            );
        }
        if self.runs.iter().any(|run| run.exhausted) {
            let message = "the mounts hold or copy each other so many times that their propagation was not followed";
            let finding = Finding::new(Severity::Warning, "too-complex", message);
            self.findings.push(
                finding.with_fix(
                    "do not mount below a bidirectional bind, or many times at one place",
                ),
            );
        }
    }

    fn list_blind_spots(&mut self) {
        let (layout, environment) = (self.layout, &self.check.environment);
        let has_binds = layout.mounts.iter().any(Entry::is_bind);
        let wants_flow = layout.mounts.iter().any(|entry| entry.flow() > Some(crate::Flow::None));
        let spots = [
            (
                has_binds && !self.check.knows_host(),
                "whether the host's mounts are shared, as was assumed: there is no host table",
            ),
            (
                has_binds && environment.host_files.is_none(),
                "whether the binds' sources exist or are symlinks: the host's files are not at hand",
            ),
            (
                !layout.mounts.is_empty() && environment.rootfs.is_none(),
                "whether symlinks in the image nest one destination in another: there is no rootfs",
            ),
            (
                wants_flow && !environment.shows_rootfs(layout),
                "whether the rootfs is a mount of its own, as was assumed: that takes the rootfs and a live host",
            ),
            (
                has_binds && layout.namespace("user").is_some() && self.check.covers(Runtime::Crun),
                "how crun propagates binds in a user namespace: it differs from version to version",
            ),
            (
                layout.namespace("mount").is_some_and(|namespace| namespace.joined),
                "the mount namespace that the container joins: a new one was assumed",
            ),
        ];
        self.unchecked
            .extend(spots.into_iter().filter(|(holds, _)| *holds).map(|(_, what)| what.to_owned()));
        if let Some(lookup) = self.runs.iter().find_map(|run| run.failed_lookup.as_ref()) {
            self.unchecked.push(format!("files that could not be looked up, such as {lookup}"));
        }
    }
}
