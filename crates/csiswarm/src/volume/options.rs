//! The cluster options of `docker volume create`, which people also write in compose files.

use csipath::AccessType;
use csipath::swarm::{Scope, Sharing};

use super::{Availability, Topology, VolumeBuilder};
use crate::error::Fault;
use crate::text::shown;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClusterOption {
    Group,
    Scope,
    Sharing,
    Type,
    Availability,
    RequiredBytes,
    LimitBytes,
    Secret,
    TopologyRequired,
    TopologyPreferred,
}

impl ClusterOption {
    pub(crate) fn from_flag(name: &str) -> Option<Self> {
        Some(match name {
            "group" => Self::Group,
            "scope" => Self::Scope,
            "sharing" => Self::Sharing,
            "type" => Self::Type,
            "availability" => Self::Availability,
            "required-bytes" => Self::RequiredBytes,
            "limit-bytes" => Self::LimitBytes,
            "secret" => Self::Secret,
            "topology-required" => Self::TopologyRequired,
            "topology-preferred" => Self::TopologyPreferred,
            _ => return None,
        })
    }

    /// Whether the client asks for a cluster volume on seeing this flag.
    pub(crate) fn switches_cluster_mode_on(self) -> bool {
        !matches!(self, Self::Secret | Self::TopologyRequired | Self::TopologyPreferred)
    }

    /// Whether its value is one of a few words, which the engine takes in lower case alone.
    pub(crate) fn takes_a_word(self) -> bool {
        matches!(self, Self::Scope | Self::Sharing | Self::Type | Self::Availability)
    }

    pub(crate) fn set(self, volume: &mut VolumeBuilder, value: &str) -> Result<(), Fault> {
        match self {
            Self::Group => volume.group = value.to_owned(),
            Self::Scope => {
                let scopes = [Scope::Single, Scope::Multi];
                volume.scope = word("unknown-scope", "scope", &scopes, value)?;
            }
            Self::Sharing => {
                let kinds = [Sharing::None, Sharing::ReadOnly, Sharing::OneWriter, Sharing::All];
                volume.sharing = word("unknown-sharing", "sharing", &kinds, value)?;
            }
            Self::Type => {
                let types = [AccessType::Mount, AccessType::Block];
                volume.access_type = word("unknown-access-type", "type", &types, value)?;
            }
            Self::Availability => {
                volume.availability =
                    word("unknown-availability", "availability", &Availability::ALL, value)?;
            }
            Self::RequiredBytes => volume.required_bytes = size(value)?,
            Self::LimitBytes => volume.limit_bytes = size(value)?,
            Self::Secret => {
                let (key, id) = value.split_once('=').ok_or_else(|| {
                    Fault::new("invalid-secret", "a secret has no key", "write it as KEY=ID")
                })?;
                volume.secrets.insert(key.to_owned(), id.to_owned().into());
            }
            Self::TopologyRequired => volume.topology_required.push(topology(value)?),
            Self::TopologyPreferred => volume.topology_preferred.push(topology(value)?),
        }
        Ok(())
    }
}

fn word<T: Copy + ToString>(
    code: &'static str,
    what: &str,
    known: &[T],
    value: &str,
) -> Result<T, Fault> {
    known.iter().copied().find(|word| word.to_string() == value).ok_or_else(|| {
        let words: Vec<_> = known.iter().map(T::to_string).collect();
        let outcome = match what {
            "type" => "the manager would refuse the volume".to_owned(),
            _ => format!("the engine would silently store {}", words[0]),
        };
        let message = format!("there is no {what} \"{}\": {outcome}", shown(value));
        Fault::new(code, message, &format!("use one of {}", words.join(", ")))
    })
}

/// A size as Docker reads it: units are binary however they are spelt, and the arithmetic is
/// floating-point.
pub(crate) fn size(text: &str) -> Result<u64, Fault> {
    let lower = text.to_ascii_lowercase();
    let number = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let power = match &lower.as_bytes()[number.len()..] {
        [] | [b'b'] => Some(0),
        [unit] | [unit, b'b'] | [unit, b'i', b'b'] => b"bkmgtp".iter().rposition(|it| it == unit),
        _ => None,
    };
    let power = power.filter(|power| *power > 0 || lower.len() - number.len() < 2);
    let number = number.strip_suffix(' ').unwrap_or(number).parse::<f64>().ok();
    let bytes = number.zip(power).map(|(number, power)| number * (1u64 << (10 * power)) as f64);
    match bytes {
        Some(bytes) if (0.0..i64::MAX as f64).contains(&bytes) => Ok(bytes as u64),
        _ => Err(Fault::new(
            "invalid-size",
            format!("\"{}\" is not a size that Docker reads", shown(text)),
            "write bytes, or a number with k, m, g, t or p, such as 10G or 10GiB",
        )),
    }
}

pub(crate) fn invalid_topology() -> Fault {
    let message = "a topology is empty, or has a segment that is not KEY=VALUE";
    Fault::new("invalid-topology", message, "write it like region=r1,zone=a")
}

fn topology(text: &str) -> Result<Topology, Fault> {
    text.split(',').map(|segment| segment.split_once('=').ok_or_else(invalid_topology)).collect()
}

pub(crate) fn is_swarm_id(text: &str) -> bool {
    text.len() == 25 && text.bytes().all(|b| b.is_ascii_digit() || b.is_ascii_lowercase())
}
