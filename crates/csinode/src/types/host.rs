//! Which mount namespace must see a published volume.

use std::path::PathBuf;

/// The mount namespace in which a published volume must be visible.
///
/// ```
/// use csinode::{Driver, Host, Node};
///
/// /// For a plugin that runs in the host's PID namespace.
/// fn node<D: Driver>(driver: D) -> Node<D> {
///     Node::new(driver).host(Host::Process(1))
/// }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Host {
    /// The namespace of the process that sent the request. A plugin with its own PID namespace
    /// cannot see that process. It then checks only its own mount table, which can prove that the
    /// host will not see a mount, but not that it will.
    #[default]
    Caller,
    /// The namespace of the process with this PID. Use 1 if the plugin is in the host's PID
    /// namespace.
    Process(u32),
    /// The namespace that this `mountinfo` file describes, such as `/host/proc/1/mountinfo`. The
    /// file is read for each stage and publish.
    Table(PathBuf),
    /// The plugin's own namespace. Use it if the plugin runs on the host, where nothing has to
    /// propagate.
    Here,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct HostPolicy {
    pub(crate) host: Host,
    pub(crate) refuse_unknown: bool,
}
