//! One cluster volume: what it is, and how it is read and written.

mod builder;
mod flags;
pub(crate) mod options;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use csipath::Capability;
use csipath::swarm::{Scope, Sharing};
use nodekit_types::{Finding, Report, Secret, Severity};

use crate::text::{listed, shown};
pub use builder::VolumeBuilder;
pub(crate) use write::Secrets;

/// Whether tasks may use a volume.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Availability {
    /// They may.
    #[default]
    Active,
    /// Those that have it keep it, and no new one gets it.
    Pause,
    /// Those that have it are stopped.
    Drain,
}

impl Availability {
    pub(crate) const ALL: [Self; 3] = [Self::Active, Self::Pause, Self::Drain];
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

/// A part of the cluster in the plugin's own terms, such as `region=r1,zone=a`.
///
/// Collect one from pairs. Node labels play no part in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Topology(pub(crate) BTreeMap<String, String>);

impl Topology {
    /// The keys and values, by key.
    pub fn segments(&self) -> impl Iterator<Item = (&str, &str)> {
        pairs(&self.0)
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Topology {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(segments: I) -> Self {
        Self(segments.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let segments: Vec<_> = self.segments().map(|(key, value)| [key, value].join("=")).collect();
        f.write_str(&segments.join(","))
    }
}

fn pairs(map: &BTreeMap<String, String>) -> impl Iterator<Item = (&str, &str)> {
    map.iter().map(|(key, value)| (key.as_str(), value.as_str()))
}

/// A cluster volume that Swarm can create, as its owner meant it.
///
/// It serialises as the body of `POST /volumes/create`. That body and the command hold the driver
/// options and mount flags, which may be passwords; `Debug` hides them.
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
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    spec: VolumeBuilder,
    capability: Capability,
}

impl Volume {
    /// The name by which services mount it.
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// The CSI plugin's name.
    pub fn driver(&self) -> &str {
        &self.spec.driver
    }

    /// The group from which a mount of `group:NAME` may take it.
    pub fn group(&self) -> Option<&str> {
        Some(self.spec.group.as_str()).filter(|group| !group.is_empty())
    }

    /// On how many nodes it may be used at once.
    pub fn scope(&self) -> Scope {
        self.spec.scope
    }

    /// Which tasks may use it at once.
    pub fn sharing(&self) -> Sharing {
        self.spec.sharing
    }

    /// Whether tasks may use it.
    pub fn availability(&self) -> Availability {
        self.spec.availability
    }

    /// The access type, access mode and mount options that the plugin is sent.
    pub fn capability(&self) -> &Capability {
        &self.capability
    }

    /// Its least size.
    pub fn required_bytes(&self) -> Option<u64> {
        Some(self.spec.required_bytes).filter(|bytes| *bytes > 0)
    }

    /// Its greatest size.
    pub fn limit_bytes(&self) -> Option<u64> {
        Some(self.spec.limit_bytes).filter(|bytes| *bytes > 0)
    }

    /// The topologies of which it must be reachable from at least one.
    pub fn topology_required(&self) -> &[Topology] {
        &self.spec.topology_required
    }

    /// The topologies that the plugin is to try first, in order.
    pub fn topology_preferred(&self) -> &[Topology] {
        &self.spec.topology_preferred
    }

    /// The labels, by key.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        pairs(&self.spec.labels)
    }

    /// The plugin's parameters, by key. Swarm does not read them.
    pub fn driver_opts(&self) -> impl Iterator<Item = (&str, Secret<&str>)> {
        hidden_pairs(&self.spec.driver_opts)
    }

    /// The plugin's key for each secret, and the id of the Swarm secret that holds it.
    pub fn secrets(&self) -> impl Iterator<Item = (&str, Secret<&str>)> {
        hidden_pairs(&self.spec.secrets)
    }

    /// Looks for what the client would send, but the manager or the plugin would refuse.
    pub fn check(&self) -> Report {
        let mut report = Report::new();
        let name = shown(self.name());
        let mut warn = |code, message: String, fix| {
            let finding = Finding::new(Severity::Warning, code, message).with_fix(fix);
            report.push(finding.with_detail("volume", &name));
        };
        let not_ids = self.secrets().filter(|(_, id)| !options::is_swarm_id(id.expose()));
        let keys = listed(not_ids.map(|(key, _)| key).collect::<Vec<_>>());
        if !keys.is_empty() {
            let message = format!(
                "Swarm finds a volume's secrets by id alone, and {name} gives none for {keys}"
            );
            warn("secret-not-an-id", message, "use the ID column of `docker secret ls`");
        }
        let required: BTreeSet<_> = self.topology_required().iter().collect();
        let stray = self.topology_preferred().iter().find(|it| !required.contains(it));
        if let Some(stray) = stray.filter(|_| !required.is_empty()) {
            let message = format!(
                "{name} prefers the topology {}, which CSI demands be among the required ones",
                shown(&stray.to_string())
            );
            warn("preferred-topology-not-required", message, "require it too, or drop it");
        }
        report
    }
}

fn hidden_pairs(map: &BTreeMap<String, Secret>) -> impl Iterator<Item = (&str, Secret<&str>)> {
    map.iter().map(|(key, value)| (key.as_str(), Secret::new(value.expose().as_str())))
}
