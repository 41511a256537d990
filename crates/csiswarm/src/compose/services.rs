//! Reads the mounts of the `services`.

use nodekit_types::{Finding, Severity};

use super::reader::{Reader, finding};
use super::yaml::{Node, malformed};
use crate::Result;
use crate::text::escape;

const MOUNT_TYPES: [&str; 7] = ["", "volume", "bind", "tmpfs", "npipe", "image", "cluster"];
const CLUSTER_MOUNT_KEYS: [&str; 5] = ["type", "source", "target", "read_only", "consistency"];

pub(super) struct Service<'a> {
    pub(super) name: &'a str,
    /// How many tasks run at once, or `None` for one on each node.
    pub(super) replicas: Option<u64>,
    pub(super) mounts: Vec<VolumeMount>,
    /// The line of the service's last mount, if that mount is not of type cluster.
    pub(super) non_cluster_last_mount: Option<usize>,
}

/// A service's mount of a named volume or of a group, as it is written in the file.
pub(super) struct VolumeMount {
    pub(super) line: usize,
    pub(super) is_cluster: bool,
    pub(super) source: String,
    pub(super) target: String,
    pub(super) read_only: bool,
}

pub(super) fn read<'a>(reader: &mut Reader<'_>, name: &'a str, node: &Node) -> Result<Service<'a>> {
    node.entries(&format!("the service {}", escape(name)))?;
    let mut service =
        Service { name, replicas: Some(1), mounts: Vec::new(), non_cluster_last_mount: None };
    let Some(list) = node.get("volumes") else { return Ok(service) };
    let not_a_list = || malformed(list.line, "a service's volumes must be a list");
    for item in list.list().ok_or_else(not_a_list)? {
        let kind = reader.field(item, "type")?;
        // Docker accepts only "cluster", but the other spellings show what was intended.
        let is_cluster = kind.eq_ignore_ascii_case("cluster") || kind.eq_ignore_ascii_case("csi");
        if !MOUNT_TYPES.contains(&kind.as_str()) {
            let problem = format!("has a mount of type {}, which Docker rejects", escape(&kind));
            let fix = "write type: cluster for a CSI volume, and otherwise volume, bind or tmpfs";
            reader.findings.push(service.error("unknown-mount-type", item.line, &problem, fix));
        }
        service.non_cluster_last_mount = (!is_cluster).then_some(item.line);
        service.mounts.extend(if is_cluster {
            read_cluster_mount(reader, &service, item)?
        } else if !item.is_map() {
            let text = reader.peek(|reader| reader.text(item, "a mount"));
            text.and_then(|text| parse_short_syntax(&text, item.line))
        } else if matches!(kind.as_str(), "volume" | "") {
            reader.peek(|reader| read_long_syntax(reader, item, false))
        } else {
            None
        });
    }
    if let Some(deploy) = node.get("deploy") {
        let mut field = |key| reader.peek(|reader| reader.field(deploy, key)).unwrap_or_default();
        service.replicas = match field("mode").as_str() {
            "global" => None,
            "" | "replicated" => Some(field("replicas").parse().unwrap_or(1)),
            // The tasks of a job can run one after another.
            _ => Some(1),
        };
    }
    Ok(service)
}

impl Service<'_> {
    /// Creates an error finding whose message is "service NAME" followed by `problem`.
    pub(super) fn error(
        &self,
        code: &'static str,
        line: usize,
        problem: &str,
        fix: &str,
    ) -> Finding {
        let name = escape(self.name);
        let finding = finding(Severity::Error, code, line, &format!("service {name} {problem}"));
        finding.with_fix(fix).with_detail("service", name)
    }
}

/// Parses `SOURCE:TARGET[:OPTIONS]`, which is never of type cluster.
fn parse_short_syntax(text: &str, line: usize) -> Option<VolumeMount> {
    let mut parts = text.split(':');
    let (source, target) = (parts.next()?.to_owned(), parts.next()?.to_owned());
    let mut options = parts.next().unwrap_or_default().split(',');
    let read_only = options.rfind(|option| matches!(*option, "ro" | "rw")) == Some("ro");
    Some(VolumeMount { line, is_cluster: false, source, target, read_only })
}

fn read_long_syntax(reader: &mut Reader<'_>, item: &Node, is_cluster: bool) -> Result<VolumeMount> {
    let (source, target) = (reader.field(item, "source")?, reader.field(item, "target")?);
    let read_only = reader.boolean(item, "read_only")?;
    Ok(VolumeMount { line: item.line, is_cluster, source, target, read_only })
}

fn read_cluster_mount(
    reader: &mut Reader<'_>,
    service: &Service<'_>,
    item: &Node,
) -> Result<Option<VolumeMount>> {
    let mount = read_long_syntax(reader, item, true)?;
    let mut keys = item.entries("a mount")?.into_iter().map(|(key, _)| key);
    let (problem, fix) = if mount.source.is_empty() {
        ("no source".to_owned(), "set source to a key of volumes, or to group:NAME".to_owned())
    } else if mount.target.is_empty() {
        ("no target".to_owned(), "set target to a path in the container".to_owned())
    } else if let Some(key) = keys.find(|key| !CLUSTER_MOUNT_KEYS.contains(key)).map(escape) {
        (format!("the key {key}"), format!("remove {key}"))
    } else {
        return Ok(Some(mount));
    };
    let problem = format!("has a cluster mount with {problem}, which Docker rejects");
    reader.findings.push(service.error("invalid-cluster-mount", item.line, &problem, &fix));
    Ok(Some(mount).filter(|mount| !mount.source.is_empty()))
}
