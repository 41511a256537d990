//! The cluster options of `docker volume create`, which people also write in compose files.

use csipath::AccessType;
use csipath::swarm::{Scope, Sharing};
use nodekit_types::Finding;

use super::{Availability, Topology, VolumeBuilder};
use crate::error::invalid_volume;
use crate::text::escape;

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

    /// Returns true if this flag alone makes the `docker` client request a cluster volume.
    pub(crate) fn implies_cluster_volume(self) -> bool {
        !matches!(self, Self::Secret | Self::TopologyRequired | Self::TopologyPreferred)
    }

    /// Returns true if the value comes from a fixed set. The engine accepts only lower case.
    pub(crate) fn is_enum(self) -> bool {
        matches!(self, Self::Scope | Self::Sharing | Self::Type | Self::Availability)
    }

    pub(crate) fn set(self, volume: &mut VolumeBuilder, value: &str) -> Result<(), Finding> {
        match self {
            Self::Group => volume.group = value.to_owned(),
            Self::Scope => {
                let known = [Scope::Single, Scope::Multi];
                volume.scope = one_of("unknown-scope", "scope", &known, value)?;
            }
            Self::Sharing => {
                let known = [Sharing::None, Sharing::ReadOnly, Sharing::OneWriter, Sharing::All];
                volume.sharing = one_of("unknown-sharing", "sharing", &known, value)?;
            }
            Self::Type => {
                let known = [AccessType::Mount, AccessType::Block];
                volume.access_type = one_of("unknown-access-type", "type", &known, value)?;
            }
            Self::Availability => {
                let known = [Availability::Active, Availability::Pause, Availability::Drain];
                volume.availability =
                    one_of("unknown-availability", "availability", &known, value)?;
            }
            Self::RequiredBytes => volume.required_bytes = parse_size(value)?,
            Self::LimitBytes => volume.limit_bytes = parse_size(value)?,
            Self::Secret => {
                let (key, id) = value.split_once('=').ok_or_else(|| {
                    invalid_volume("invalid-secret", "a secret has no key", "write it as KEY=ID")
                })?;
                volume.secrets.insert(key.to_owned(), id.to_owned().into());
            }
            Self::TopologyRequired => volume.topology_required.push(parse_topology(value)?),
            Self::TopologyPreferred => volume.topology_preferred.push(parse_topology(value)?),
        }
        Ok(())
    }
}

/// Returns the one of `known` that is spelled exactly as `value`. The engine would replace an
/// unknown value with the first of them, except for the option `type`.
fn one_of<T: Copy + ToString>(
    code: &'static str,
    option: &str,
    known: &[T],
    value: &str,
) -> Result<T, Finding> {
    let names: Vec<_> = known.iter().map(T::to_string).collect();
    if let Some(index) = names.iter().position(|name| name == value) {
        return Ok(known[index]);
    }
    let consequence = match option {
        "type" => "the manager would reject the volume".to_owned(),
        _ => format!("the engine would silently use {}", names[0]),
    };
    let message = format!("the {option} \"{}\" is not valid, so {consequence}", escape(value));
    Err(invalid_volume(code, &message, &format!("use one of {}", names.join(", "))))
}

/// Parses a size as Docker does. Units are powers of 1,024 however they are spelled, and the
/// arithmetic is floating-point.
pub(super) fn parse_size(text: &str) -> Result<u64, Finding> {
    let lower = text.to_ascii_lowercase();
    let number = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let power = match &lower.as_bytes()[number.len()..] {
        [] | [b'b'] => Some(0),
        [unit] | [unit, b'b'] | [unit, b'i', b'b'] => {
            b"kmgtp".iter().position(|known| known == unit).map(|index| index + 1)
        }
        _ => None,
    };
    let number = number.strip_suffix(' ').unwrap_or(number).parse::<f64>().ok();
    let bytes = number.zip(power).map(|(number, power)| number * (1u64 << (10 * power)) as f64);
    match bytes {
        Some(bytes) if (0.0..i64::MAX as f64).contains(&bytes) => Ok(bytes as u64),
        _ => Err(invalid_volume(
            "invalid-size",
            &format!("\"{}\" is not a size that Docker accepts", escape(text)),
            "write bytes, or a number with k, m, g, t or p, such as 10G or 10GiB",
        )),
    }
}

pub(super) fn invalid_topology() -> Finding {
    let message = "a topology is empty, or has a segment that is not KEY=VALUE";
    invalid_volume("invalid-topology", message, "write it like region=r1,zone=a")
}

fn parse_topology(text: &str) -> Result<Topology, Finding> {
    text.split(',').map(|segment| segment.split_once('=').ok_or_else(invalid_topology)).collect()
}
