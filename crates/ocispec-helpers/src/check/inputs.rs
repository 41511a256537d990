//! What a check knows besides the config, and the scenarios that this leaves open.

use std::path::PathBuf;

use mountns::Propagation::Shared;

use crate::layout::{Entry, Layout};
use crate::model::{Environment, Run, RuntimeVersion, Scenario};
use crate::{CgroupDriver, Features, Runtime};

#[derive(Clone, Debug, Default)]
pub(crate) struct Inputs<'a> {
    pub(super) environment: Environment<'a>,
    pub(crate) runtime: Option<Runtime>,
    pub(super) driver: Option<CgroupDriver>,
    pub(super) features: Option<&'a Features>,
}

impl Inputs<'_> {
    /// Whether the check applies to `runtime`.
    pub(super) fn includes(&self, runtime: Runtime) -> bool {
        self.runtime.is_none_or(|chosen| chosen == runtime)
    }

    /// Whether there is a mount table of the host that includes its `/`.
    pub(super) fn knows_host(&self) -> bool {
        self.environment.table.is_some_and(|table| table.holding("/").is_some())
    }

    fn scenarios(&self, layout: &Layout) -> Vec<Scenario> {
        // A non-recursive `private` or `slave` affects only the sources on the host's root mount,
        // and without a table it is not known which those are.
        let depends_on_host = !self.knows_host()
            && layout.rootfs_option().is_some_and(|it| !it.recursive && it.kind != Shared);
        let mut scenarios = Vec::new();
        for version in [RuntimeVersion::Runc, RuntimeVersion::OldRunc, RuntimeVersion::Crun] {
            // The versions of runc differ only in how they treat the mount that holds the rootfs.
            let matters =
                version != RuntimeVersion::OldRunc || self.environment.shows_rootfs(layout);
            if matters && self.includes(version.runtime()) {
                let scenario =
                    |separate_source_mounts| Scenario { version, separate_source_mounts };
                scenarios.push(scenario(false));
                scenarios.extend(depends_on_host.then(|| scenario(true)));
            }
        }
        scenarios
    }

    /// Runs the model for each scenario. There is always at least one.
    pub(super) fn runs(&self, layout: &Layout) -> Vec<Run> {
        let run = |scenario| Run::new(layout, &self.environment, scenario);
        self.scenarios(layout).into_iter().map(run).collect()
    }

    /// Each mount's destination, with symlinks resolved as far as the files are available.
    pub(crate) fn targets(&self, layout: &Layout) -> Vec<PathBuf> {
        if self.environment.rootfs.is_none() && self.environment.host_files.is_none() {
            return layout.mounts.iter().map(Entry::target).collect();
        }
        let run = Run::new(layout, &self.environment, self.scenarios(layout)[0]);
        run.outcomes.into_iter().map(|outcome| outcome.target).collect()
    }
}
