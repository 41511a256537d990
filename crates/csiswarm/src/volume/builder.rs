use std::collections::BTreeMap;
use std::fmt;

use csipath::AccessType;
use csipath::swarm::{Scope, Sharing};
use nodekit_types::Secret;

use super::Topology;

/// Whether tasks may use a volume. This is `--availability` of `docker volume create`.
///
/// ```
/// assert_eq!(csiswarm::Availability::default().to_string(), "active");
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Availability {
    /// Tasks may use the volume.
    #[default]
    Active,
    /// Tasks that use the volume keep running, but no new task may use it.
    Pause,
    /// Tasks that use the volume are stopped, and no new task may use it.
    Drain,
}

impl fmt::Display for Availability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Active => "active",
            Self::Pause => "pause",
            Self::Drain => "drain",
        })
    }
}

/// A builder for a [`Volume`](crate::Volume).
///
/// The defaults are Docker's: scope `single`, sharing `none` and availability `active`.
///
/// ```
/// use csiswarm::{AccessType, Topology, VolumeBuilder};
///
/// let volume = VolumeBuilder::new("db", "ebs", AccessType::Mount)
///     .fs_type("xfs")
///     .required_bytes(10 << 30)
///     .topology_required(Topology::from_iter([("zone", "a")]))
///     .build()?;
/// assert_eq!(volume.capability().fs_type(), Some("xfs"));
/// # Ok::<(), csiswarm::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct VolumeBuilder {
    pub(crate) name: String,
    pub(crate) driver: String,
    pub(crate) access_type: AccessType,
    pub(crate) group: String,
    pub(crate) scope: Scope,
    pub(crate) sharing: Sharing,
    pub(crate) availability: Availability,
    pub(crate) fs_type: String,
    pub(crate) mount_flags: Secret<Vec<String>>,
    pub(crate) required_bytes: u64,
    pub(crate) limit_bytes: u64,
    pub(crate) topology_required: Vec<Topology>,
    pub(crate) topology_preferred: Vec<Topology>,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) driver_opts: BTreeMap<String, Secret>,
    /// These should be ids. They are hidden because people put the password itself here by mistake.
    pub(crate) secrets: BTreeMap<String, Secret>,
}

impl VolumeBuilder {
    /// Creates a builder for the volume `name`, which the CSI plugin `driver` provides.
    pub fn new(
        name: impl Into<String>,
        driver: impl Into<String>,
        access_type: AccessType,
    ) -> Self {
        Self {
            name: name.into(),
            driver: driver.into(),
            access_type,
            group: String::new(),
            scope: Scope::default(),
            sharing: Sharing::default(),
            availability: Availability::default(),
            fs_type: String::new(),
            mount_flags: Secret::default(),
            required_bytes: 0,
            limit_bytes: 0,
            topology_required: Vec::new(),
            topology_preferred: Vec::new(),
            labels: BTreeMap::new(),
            driver_opts: BTreeMap::new(),
            secrets: BTreeMap::new(),
        }
    }

    /// Puts the volume in a group. A mount of `group:NAME` may use any volume in the group.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.group = group.into();
        self
    }

    /// Sets how many nodes may use the volume at once.
    pub fn scope(mut self, scope: Scope) -> Self {
        self.scope = scope;
        self
    }

    /// Sets which tasks may use the volume at once.
    pub fn sharing(mut self, sharing: Sharing) -> Self {
        self.sharing = sharing;
        self
    }

    /// Sets whether tasks may use the volume.
    pub fn availability(mut self, availability: Availability) -> Self {
        self.availability = availability;
        self
    }

    /// Sets the filesystem type. `docker volume create` has no flag for this.
    pub fn fs_type(mut self, fs_type: impl Into<String>) -> Self {
        self.fs_type = fs_type.into();
        self
    }

    /// Sets the mount options. `docker volume create` has no flag for these.
    pub fn mount_flags(mut self, flags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.mount_flags = Secret::new(flags.into_iter().map(Into::into).collect());
        self
    }

    /// Sets the minimum size. Zero leaves the choice to the plugin.
    pub fn required_bytes(mut self, bytes: u64) -> Self {
        self.required_bytes = bytes;
        self
    }

    /// Sets the maximum size. Zero leaves the choice to the plugin.
    pub fn limit_bytes(mut self, bytes: u64) -> Self {
        self.limit_bytes = bytes;
        self
    }

    /// Adds a requisite topology. The volume must be accessible from at least one of them.
    #[doc(alias = "requisite")]
    pub fn topology_required(mut self, topology: Topology) -> Self {
        self.topology_required.push(topology);
        self
    }

    /// Adds a preferred topology. The plugin tries these first, in order.
    pub fn topology_preferred(mut self, topology: Topology) -> Self {
        self.topology_preferred.push(topology);
        self
    }

    /// Sets a label.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Sets a parameter that Swarm passes to the plugin's `CreateVolume`.
    pub fn driver_opt(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.driver_opts.insert(key.into(), Secret::new(value.into()));
        self
    }

    /// Passes the Swarm secret that has this `id` to the plugin as `key`. Swarm does not accept the
    /// secret's name here.
    pub fn secret(mut self, key: impl Into<String>, id: impl Into<String>) -> Self {
        self.secrets.insert(key.into(), Secret::new(id.into()));
        self
    }
}
