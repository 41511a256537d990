//! A reading, for people and as JSON.

use std::fmt;

use nodekit_types::text::printable;

use super::{Orchestrator, ParsedPath};
use crate::{AccessType, id};

/// A UUID or a hash cut as the orchestrators' own commands cut it.
fn short(id: &str) -> &str {
    match id {
        _ if id::is_uuid(id) => &id[..8],
        _ if id::is_hex(id, 64) => &id[..12],
        _ => id,
    }
}

impl fmt::Display for ParsedPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let block = if self.access_type == Some(AccessType::Block) { "block " } else { "" };
        write!(f, "{} {block}{}", self.orchestrator, self.role)?;
        let volume = match (self.namespace(), self.volume()) {
            (Some(namespace), Some(volume)) => Some(format!("{namespace}/{volume}")),
            (_, volume) => volume.map(str::to_owned),
        };
        let hash = self.handle_hash.map(|hash| hash.to_string());
        let workload = if self.orchestrator == Orchestrator::Nomad { "allocation" } else { "pod" };
        let parts = [
            ("volume", volume.as_deref()),
            ("handle hash", hash.as_deref().map(short)),
            (workload, self.workload().map(short)),
            ("container", self.container()),
            ("plugin", self.plugin().map(short)),
        ];
        let mut separator = ':';
        for (name, value) in parts {
            if let Some(value) = value {
                write!(f, "{separator} {name} {}", printable(value))?;
                separator = ',';
            }
        }
        Ok(())
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for ParsedPath {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use nodekit_types::shared::serialize_path;
        use serde::ser::SerializeMap;

        fn optional<M: SerializeMap>(
            map: &mut M,
            key: &str,
            value: Option<impl serde::Serialize>,
        ) -> Result<(), M::Error> {
            value.map_or(Ok(()), |value| map.serialize_entry(key, &value))
        }

        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("orchestrator", &self.orchestrator)?;
        map.serialize_entry("role", &self.role)?;
        map.serialize_entry("side", &self.side)?;
        serialize_path(&mut map, "path", &self.path)?;
        for (key, path) in [("root", self.root()), ("remainder", self.remainder())] {
            path.map_or(Ok(()), |path| serialize_path(&mut map, key, path))?;
        }
        optional(&mut map, "plugin", self.plugin())?;
        optional(&mut map, "plugin_type", self.plugin_type)?;
        optional(&mut map, "namespace", self.namespace())?;
        optional(&mut map, "volume", self.volume())?;
        optional(&mut map, "handle_hash", self.handle_hash.map(|hash| hash.to_string()))?;
        let workload = if self.orchestrator == Orchestrator::Nomad { "allocation" } else { "pod" };
        optional(&mut map, workload, self.workload())?;
        optional(&mut map, "container", self.container())?;
        optional(&mut map, "mount_index", self.mount_index())?;
        optional(&mut map, "access_type", self.access_type)?;
        if let Some(usage) = self.usage {
            map.serialize_entry("usage", &usage.to_string())?;
            map.serialize_entry("attachment_mode", usage.access_type().to_nomad())?;
            map.serialize_entry("access_mode", &usage.access_mode())?;
            map.serialize_entry("read_only", &usage.is_read_only())?;
        }
        map.end()
    }
}
