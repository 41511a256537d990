use std::collections::BTreeMap;

use csipath::swarm::{Scope, Sharing};
use csipath::{AccessMode, AccessType, Capability, MountVolume};
use nodekit_types::Secret;

use super::{Availability, Topology, Volume};
use crate::Result;
use crate::error::Fault;

/// Describes a [`Volume`]. The defaults are Docker's: one task on one node, and active.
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
    /// Ids by rights, but people put the password itself here.
    pub(crate) secrets: BTreeMap<String, Secret>,
}

impl VolumeBuilder {
    /// Starts a volume of the CSI plugin `driver`.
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

    /// Puts it in a group.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.group = group.into();
        self
    }

    /// Sets on how many nodes it may be used at once.
    pub fn scope(mut self, scope: Scope) -> Self {
        self.scope = scope;
        self
    }

    /// Sets which tasks may use it at once.
    pub fn sharing(mut self, sharing: Sharing) -> Self {
        self.sharing = sharing;
        self
    }

    /// Sets whether tasks may use it.
    pub fn availability(mut self, availability: Availability) -> Self {
        self.availability = availability;
        self
    }

    /// Sets the filesystem's type, which no flag of `docker volume create` can.
    pub fn fs_type(mut self, fs_type: impl Into<String>) -> Self {
        self.fs_type = fs_type.into();
        self
    }

    /// Sets the mount options, which no flag of `docker volume create` can.
    pub fn mount_flags(mut self, flags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.mount_flags = Secret::new(flags.into_iter().map(Into::into).collect());
        self
    }

    /// Sets its least size. Zero leaves that to the plugin.
    pub fn required_bytes(mut self, bytes: u64) -> Self {
        self.required_bytes = bytes;
        self
    }

    /// Sets its greatest size. Zero leaves that to the plugin.
    pub fn limit_bytes(mut self, bytes: u64) -> Self {
        self.limit_bytes = bytes;
        self
    }

    /// Adds a topology to those of which it must be reachable from at least one.
    pub fn topology_required(mut self, topology: Topology) -> Self {
        self.topology_required.push(topology);
        self
    }

    /// Adds a topology to those that the plugin is to try first.
    pub fn topology_preferred(mut self, topology: Topology) -> Self {
        self.topology_preferred.push(topology);
        self
    }

    /// Sets a label.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Sets a parameter of the plugin.
    pub fn driver_opt(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.driver_opts.insert(key.into(), Secret::new(value.into()));
        self
    }

    /// Gives the plugin, under `key`, the Swarm secret with this id. A name does not work.
    pub fn secret(mut self, key: impl Into<String>, id: impl Into<String>) -> Self {
        self.secrets.insert(key.into(), Secret::new(id.into()));
        self
    }

    /// Refuses what has no meaning. The error's [`finding`](crate::Error::finding) has the code.
    pub fn build(self) -> Result<Volume> {
        Ok(self.finish()?)
    }

    pub(crate) fn finish(self) -> Result<Volume, Fault> {
        self.check_names()?;
        self.check_sizes()?;
        let mode = AccessMode::from_swarm(self.scope, self.sharing).map_err(|_| {
            Fault::new(
                "no-csi-access-mode",
                "scope multi with sharing none has no CSI access mode: the plugin is sent UNKNOWN",
                "set sharing to readonly, onewriter or all, or scope to single",
            )
        })?;
        let options =
            MountVolume::new().fs_type(&self.fs_type).mount_flags(self.mount_flags.expose());
        let capability = Capability::new(self.access_type, mode, options).map_err(|error| {
            Fault::new("invalid-mount-options", error.to_string(), "correct the mount options")
        })?;
        Ok(Volume { spec: self, capability })
    }

    fn check_names(&self) -> Result<(), Fault> {
        if matches!(self.driver.as_str(), "" | "local") {
            return Err(Fault::new(
                "cluster-driver-missing",
                "a cluster volume needs a CSI plugin as its driver, and Docker's default is local",
                "name a plugin from `docker plugin ls` as the driver",
            ));
        }
        if self.name.is_empty() || self.name.starts_with("group:") {
            return Err(Fault::new(
                "invalid-volume-name",
                "a cluster volume needs a name, and one that does not start with \"group:\"",
                "give it such a name",
            ));
        }
        let topologies = || self.topology_required.iter().chain(&self.topology_preferred);
        if topologies().any(|topology| topology.0.is_empty() || topology.0.contains_key("")) {
            return Err(super::options::invalid_topology());
        }
        let entries = || {
            let hidden = self.driver_opts.iter().chain(&self.secrets);
            let plain = self.labels.iter().chain(topologies().flat_map(|topology| &topology.0));
            plain.chain(hidden.map(|(key, value)| (key, value.expose())))
        };
        let texts = entries().flat_map(|(key, value)| [key, value]);
        let mut texts = texts.chain([&self.name, &self.driver, &self.group]);
        if entries().any(|(key, _)| key.is_empty()) || texts.any(|text| text.contains('\0')) {
            return Err(Fault::new(
                "invalid-volume-text",
                "a label, option or secret has an empty key, or some text holds a NUL",
                "write each as KEY=VALUE, in plain text",
            ));
        }
        Ok(())
    }

    fn check_sizes(&self) -> Result<(), Fault> {
        let (required, limit) = (self.required_bytes, self.limit_bytes);
        if i64::try_from(required.max(limit)).is_err() {
            return Err(Fault::new("invalid-size", "a size is 8 EiB or more", "ask for less"));
        }
        if limit != 0 && limit < required {
            return Err(Fault::new(
                "limit-below-required",
                format!("the limit of {limit} bytes is below the required {required}"),
                "required is the minimum and limit the maximum; docker's help has them swapped",
            ));
        }
        Ok(())
    }
}
