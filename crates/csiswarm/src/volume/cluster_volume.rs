//! A cluster volume whose options have been validated.

use std::collections::{BTreeMap, BTreeSet};

use csipath::shared::is_swarm_id;
use csipath::swarm::{Scope, Sharing};
use csipath::{AccessMode, Capability, MountVolume};
use nodekit_types::{Finding, Report, Secret, Severity};

use super::options::invalid_topology;
use super::{Availability, Topology, VolumeBuilder};
use crate::error::invalid_volume;
use crate::text::{escape, list_names};
use crate::{Error, Result};

/// The definition of a cluster volume that Swarm can create.
///
/// Get one from [`VolumeBuilder`], [`Volume::from_flags`] or a compose file's
/// [`Plan`](crate::Plan). It is serialized as the body of `POST /volumes/create`. That body and the
/// command contain the driver options and mount flags, which may be passwords. `Debug` hides them.
///
/// ```
/// use csiswarm::{AccessType, Scope, Sharing, Volume, VolumeBuilder};
///
/// let volume = VolumeBuilder::new("db", "nfs", AccessType::Mount)
///     .scope(Scope::Multi)
///     .sharing(Sharing::All)
///     .label("owner", "web team")
///     .build()?;
/// assert!(volume.to_command().ends_with("--label 'owner=web team' db"));
/// assert_eq!(Volume::from_flags(volume.to_flags()?)?.0, volume);
/// # Ok::<(), csiswarm::Error>(())
/// ```
#[doc(alias = "ClusterVolumeSpec")]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    pub(super) spec: VolumeBuilder,
    capability: Capability,
}

impl Volume {
    /// Returns the name by which services mount the volume.
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// Returns the name of the CSI plugin.
    pub fn driver(&self) -> &str {
        &self.spec.driver
    }

    /// Returns the volume's group. A mount of `group:NAME` may use any volume in the group.
    pub fn group(&self) -> Option<&str> {
        Some(self.spec.group.as_str()).filter(|group| !group.is_empty())
    }

    /// Returns how many nodes may use the volume at once.
    pub fn scope(&self) -> Scope {
        self.spec.scope
    }

    /// Returns which tasks may use the volume at once.
    pub fn sharing(&self) -> Sharing {
        self.spec.sharing
    }

    /// Returns whether tasks may use the volume.
    pub fn availability(&self) -> Availability {
        self.spec.availability
    }

    /// Returns the access type, access mode and mount options that Swarm sends to the plugin.
    pub fn capability(&self) -> &Capability {
        &self.capability
    }

    /// Returns the minimum size, if one is set.
    pub fn required_bytes(&self) -> Option<u64> {
        Some(self.spec.required_bytes).filter(|bytes| *bytes > 0)
    }

    /// Returns the maximum size, if one is set.
    pub fn limit_bytes(&self) -> Option<u64> {
        Some(self.spec.limit_bytes).filter(|bytes| *bytes > 0)
    }

    /// Returns the requisite topologies. The volume must be accessible from at least one of them.
    pub fn topology_required(&self) -> &[Topology] {
        &self.spec.topology_required
    }

    /// Returns the topologies that the plugin should try first, in order.
    pub fn topology_preferred(&self) -> &[Topology] {
        &self.spec.topology_preferred
    }

    /// Returns the labels, sorted by key.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.spec.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Returns the plugin's parameters, sorted by key. Swarm does not read them.
    pub fn driver_opts(&self) -> impl Iterator<Item = (&str, Secret<&str>)> {
        hidden_pairs(&self.spec.driver_opts)
    }

    /// Returns the plugin's key for each secret, and the id of the Swarm secret that has its value.
    pub fn secrets(&self) -> impl Iterator<Item = (&str, Secret<&str>)> {
        hidden_pairs(&self.spec.secrets)
    }

    /// Reports options that the `docker` client would send, but the manager or the plugin would
    /// reject or mishandle.
    ///
    /// ```
    /// use csiswarm::{AccessType, VolumeBuilder};
    ///
    /// let builder = VolumeBuilder::new("db", "nfs", AccessType::Mount).secret("key", "my-secret");
    /// assert!(builder.build()?.check().find("secret-not-an-id").is_some());
    /// # Ok::<(), csiswarm::Error>(())
    /// ```
    pub fn check(&self) -> Report {
        let mut report = Report::new();
        let name = escape(self.name());
        let mut warn = |code, message: String, fix| {
            let finding = Finding::new(Severity::Warning, code, message).with_fix(fix);
            report.push(finding.with_detail("volume", &name));
        };
        let not_ids: Vec<_> = self.secrets().filter(|(_, id)| !is_swarm_id(id.expose())).collect();
        if !not_ids.is_empty() {
            let keys = list_names(not_ids.iter().map(|(key, _)| key));
            let message =
                format!("Swarm finds secrets only by id, and {name} has no id for {keys}");
            warn("secret-not-an-id", message, "use the ID column of `docker secret ls`");
        }
        let required: BTreeSet<_> = self.topology_required().iter().collect();
        let extra = self.topology_preferred().iter().find(|topology| !required.contains(topology));
        if let Some(extra) = extra.filter(|_| !required.is_empty()) {
            let extra = escape(&extra.to_string());
            let message =
                format!("{name} prefers the topology {extra}, which is not a required one");
            let fix = "add it to the required topologies, as CSI demands, or remove it";
            warn("preferred-topology-not-required", message, fix);
        }
        if self.availability() != Availability::Active {
            let message = format!(
                "{name} starts with the availability {}, and Swarm's scheduler keeps that until \
                 the leader restarts, even after docker volume update",
                self.availability()
            );
            let fix = "create it as active, and then change it with docker volume update";
            warn("volume-created-inactive", message, fix);
        }
        report
    }
}

fn hidden_pairs(map: &BTreeMap<String, Secret>) -> impl Iterator<Item = (&str, Secret<&str>)> {
    map.iter().map(|(key, value)| (key.as_str(), Secret::new(value.expose().as_str())))
}

impl VolumeBuilder {
    /// Validates the options and returns the volume.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput`, and a [`finding`](Error::finding) that has the code, if:
    ///
    /// - the driver is empty or `local`, or the name is empty or starts with `group:`;
    /// - a topology or a key is empty, or any text contains NUL;
    /// - a size is 8 EiB or more, or the limit is less than the required size;
    /// - the scope is `multi` and the sharing is `none`;
    /// - a block volume has mount options, or they exceed CSI's limits.
    pub fn build(self) -> Result<Volume> {
        self.validate().map_err(Error::from_finding)
    }

    pub(crate) fn validate(self) -> Result<Volume, Finding> {
        self.check_text()?;
        self.check_sizes()?;
        let Ok(mode) = AccessMode::from_swarm(self.scope, self.sharing) else {
            let message = "CSI has no access mode for scope multi with sharing none";
            let fix = "set sharing to readonly, onewriter or all, or set scope to single";
            return Err(invalid_volume("no-csi-access-mode", message, fix));
        };
        let options =
            MountVolume::new().fs_type(&self.fs_type).mount_flags(self.mount_flags.expose());
        let capability = Capability::new(self.access_type, mode, options).map_err(|error| {
            invalid_volume("invalid-mount-options", &error.to_string(), "correct the mount options")
        })?;
        Ok(Volume { spec: self, capability })
    }

    fn check_text(&self) -> Result<(), Finding> {
        if matches!(self.driver.as_str(), "" | "local") {
            let message = "a cluster volume requires a CSI plugin as its driver";
            let fix = "set the driver to a plugin from `docker plugin ls`; the default is local";
            return Err(invalid_volume("cluster-driver-missing", message, fix));
        }
        if self.name.is_empty() || self.name.starts_with("group:") {
            let message = "the volume's name is missing, or starts with \"group:\"";
            return Err(invalid_volume("invalid-volume-name", message, "give it another name"));
        }
        let topologies = || self.topology_required.iter().chain(&self.topology_preferred);
        if topologies().any(|topology| topology.0.is_empty() || topology.0.contains_key("")) {
            return Err(invalid_topology());
        }
        let entries = || {
            let hidden = self.driver_opts.iter().chain(&self.secrets);
            let plain = self.labels.iter().chain(topologies().flat_map(|topology| &topology.0));
            plain.chain(hidden.map(|(key, value)| (key, value.expose())))
        };
        let texts = entries().flat_map(|(key, value)| [key, value]);
        let mut texts = texts.chain([&self.name, &self.driver, &self.group]);
        if entries().any(|(key, _)| key.is_empty()) || texts.any(|text| text.contains('\0')) {
            let message = "a label, option or secret has an empty key, or some text contains NUL";
            let fix = "write each as KEY=VALUE, in plain text";
            return Err(invalid_volume("invalid-volume-text", message, fix));
        }
        Ok(())
    }

    fn check_sizes(&self) -> Result<(), Finding> {
        let (required, limit) = (self.required_bytes, self.limit_bytes);
        if i64::try_from(required.max(limit)).is_err() {
            return Err(invalid_volume("invalid-size", "a size is 8 EiB or more", "request less"));
        }
        if limit != 0 && limit < required {
            let message = format!("the limit of {limit} bytes is below the required {required}");
            let fix = "required is the minimum and limit is the maximum; docker's help swaps them";
            return Err(invalid_volume("limit-below-required", &message, fix));
        }
        Ok(())
    }
}
