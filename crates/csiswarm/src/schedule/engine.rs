//! The defects of Docker Engine that depend on its version.

use std::ops::Range;

use csipath::Version;
use nodekit_types::Verdict;

/// These engines do not give swarmkit the address of a plugin (moby issue 48133).
const WITHOUT_CSI: Range<Version> = Version::new(26, 1, 0)..Version::new(28, 2, 0);

// Swarm's volume filter keeps a pointer to its loop variable, so under the rules of Go before 1.22
// it checks only a task's last mount.

/// The releases that Docker built with Go before 1.22. Up to 28 the engine is built without
/// modules, so the compiler's version chooses the rules.
const OLD_COMPILER: [Range<Version>; 3] = [
    Version::new(0, 0, 0)..Version::new(23, 0, 15),
    Version::new(24, 0, 0)..Version::new(25, 0, 7),
    Version::new(26, 0, 0)..Version::new(27, 2, 1),
];
/// The releases that are built as a module, with a swarmkit that declares Go 1.18.
const OLD_MODULE: Range<Version> = Version::new(29, 0, 0)..Version::new(29, 1, 0);

/// The version that a node's engine reports.
#[derive(Clone, Debug)]
pub(super) struct Engine {
    version: Option<Version>,
    /// Whether the version has a suffix such as `+dfsg1`. A distribution uses its own compiler.
    is_rebuilt: bool,
}

impl Engine {
    pub(super) fn new(version: &str) -> Self {
        Self { version: version.parse().ok(), is_rebuilt: version.contains('+') }
    }

    pub(super) fn has_version(&self) -> bool {
        self.version.is_some()
    }

    pub(super) fn cannot_run_csi(&self) -> bool {
        self.version.is_some_and(|version| WITHOUT_CSI.contains(&version))
    }

    /// Returns whether this engine, as the leader, checks only the last mount of a task.
    pub(super) fn checks_only_last_mount(&self) -> Verdict {
        let Some(version) = self.version else { return Verdict::Unknown };
        match OLD_COMPILER.iter().any(|releases| releases.contains(&version)) {
            true if self.is_rebuilt => Verdict::Unknown,
            true => Verdict::Yes,
            false => OLD_MODULE.contains(&version).into(),
        }
    }
}
