//! What a check knows besides the config, and the scenarios that this leaves open.

use std::path::PathBuf;

use nodekit_types::MountPropagation;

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
    pub(super) fn includes(&self, runtime: Runtime) -> bool {
        self.runtime.is_none_or(|chosen| chosen == runtime)
    }

    /// Whether there is a table that reaches up to `/`.
    pub(super) fn knows_host(&self) -> bool {
        self.environment.table.is_some_and(|table| table.holding("/").is_some())
    }

    fn scenarios(&self, layout: &Layout) -> impl Iterator<Item = Scenario> {
        let shows_rootfs = self.environment.shows_rootfs(layout);
        let is_open = !self.knows_host()
            && layout.rootfs_option().is_some_and(|mode| {
                !mode.recursive && mode.direction() != MountPropagation::Bidirectional
            });
        let hosts = [false, true]
            .into_iter()
            .filter(move |separate_source_mounts| is_open || !separate_source_mounts);
        [RuntimeVersion::Runc, RuntimeVersion::OldRunc, RuntimeVersion::Crun]
            .into_iter()
            .filter(move |version| {
                self.includes(version.runtime())
                    && (shows_rootfs || *version != RuntimeVersion::OldRunc)
            })
            .flat_map(move |version| {
                hosts
                    .clone()
                    .map(move |separate_source_mounts| Scenario { version, separate_source_mounts })
            })
    }

    pub(super) fn runs(&self, layout: &Layout) -> Vec<Run> {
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
}
