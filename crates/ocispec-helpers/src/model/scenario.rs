//! The inputs of the model, apart from the config.

use std::path::PathBuf;

use mountns::MountTable;

use super::files::HostFiles;
use crate::Runtime;
use crate::layout::Layout;

/// The runtimes and versions that behave differently in the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RuntimeVersion {
    /// runc 1.1, which does not make the rootfs's parent mount private if that mount is a slave.
    OldRunc,
    Runc,
    Crun,
}

impl RuntimeVersion {
    pub(crate) fn runtime(self) -> Runtime {
        if self == Self::Crun { Runtime::Crun } else { Runtime::Runc }
    }
}

/// One assumption for each thing that the config and the environment do not say.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scenario {
    pub(crate) version: RuntimeVersion,
    /// Without a host table, assume that the binds' sources are not on the host's root mount.
    pub(crate) separate_source_mounts: bool,
}

/// What is known about the host on which the runtime starts.
#[derive(Clone, Debug, Default)]
pub(crate) struct Environment<'a> {
    pub(crate) table: Option<&'a MountTable>,
    pub(crate) host_files: Option<PathBuf>,
    pub(crate) bundle: Option<PathBuf>,
    pub(crate) rootfs: Option<PathBuf>,
}

impl Environment<'_> {
    pub(crate) fn host(&self) -> HostFiles {
        HostFiles::new(self.host_files.clone())
    }

    /// Returns true if the table can be trusted to show whether the rootfs is a separate mount.
    pub(crate) fn shows_rootfs(&self, layout: &Layout) -> bool {
        let has_path = layout.root.is_absolute() || self.bundle.is_some();
        has_path && self.table.is_some() && self.host_files.is_some() && self.rootfs.is_some()
    }
}
