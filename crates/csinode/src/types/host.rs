//! Which mount namespace must see a published volume.

use std::path::PathBuf;

/// Who must see a published volume.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Host {
    /// The process that sent the request. A plugin with a PID namespace of its own cannot see it,
    /// and judges by its own mount table, which can say "no" but never "yes".
    #[default]
    Caller,
    /// This process: 1, for a plugin in the host's PID namespace.
    Process(u32),
    /// The namespace that has this `mountinfo` file, such as `/host/proc/1/mountinfo`. It is read
    /// for each stage and publish.
    Table(PathBuf),
    /// The plugin runs in the host's own mount namespace, so nothing needs to propagate.
    Here,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct HostPolicy {
    pub(crate) host: Host,
    pub(crate) refuse_unknown: bool,
}
