//! What the services mount.

use nodekit_types::Severity;

use super::reader::{Reader, finding};
use super::yaml::{Node, malformed};
use crate::Result;
use crate::text::shown;

const MOUNT_TYPES: [&str; 7] = ["", "volume", "bind", "tmpfs", "npipe", "image", "cluster"];

pub(super) struct Service<'a> {
    pub(super) name: &'a str,
    /// How many tasks run at once, or `None` for one on each node.
    pub(super) replicas: Option<u64>,
    pub(super) mounts: Vec<Use>,
    /// The line of its last mount, if that is not of type cluster.
    pub(super) ends_otherwise: Option<usize>,
}

/// A mount of a named volume or of a group.
pub(super) struct Use {
    pub(super) line: usize,
    pub(super) is_cluster: bool,
    pub(super) source: String,
    pub(super) target: String,
    pub(super) read_only: bool,
}

pub(super) fn read<'a>(reader: &mut Reader<'_>, root: &'a Node) -> Result<Vec<Service<'a>>> {
    let Some(services) = root.get("services") else { return Ok(Vec::new()) };
    let services = services.entries("services")?.into_iter();
    services.map(|(name, node)| service(reader, name, node)).collect()
}

fn service<'a>(reader: &mut Reader<'_>, name: &'a str, node: &Node) -> Result<Service<'a>> {
    node.entries(&format!("the service {}", shown(name)))?;
    let mut service = Service { name, replicas: Some(1), mounts: Vec::new(), ends_otherwise: None };
    let Some(list) = node.get("volumes") else { return Ok(service) };
    let not_a_list = || malformed(list.line, "a service's volumes must be a list");
    for item in list.list().ok_or_else(not_a_list)? {
        let kind = reader.field(item, "type")?;
        // Docker takes one spelling, but the others show what was meant.
        let is_cluster = ["cluster", "csi"].iter().any(|word| word.eq_ignore_ascii_case(&kind));
        if !MOUNT_TYPES.contains(&kind.as_str()) {
            let (name, kind) = (shown(name), shown(&kind));
            let message = format!("stack deploy refuses the mount type {kind} of service {name}");
            let finding = finding(Severity::Error, "unknown-mount-type", item.line, message);
            let fix = "write type: cluster for a CSI volume, or else volume, bind or tmpfs";
            reader.findings.push(finding.with_fix(fix).with_detail("service", name));
        }
        service.ends_otherwise = (!is_cluster).then_some(item.line);
        service.mounts.extend(if is_cluster {
            cluster(reader, name, item)?
        } else if !item.is_map() {
            reader.peek(|reader| reader.text(item, "a mount")).and_then(|it| short(&it, item.line))
        } else if matches!(kind.as_str(), "volume" | "") {
            reader.peek(|reader| long(reader, item, false))
        } else {
            None
        });
    }
    if let Some(deploy) = node.get("deploy") {
        let mut field = |key| reader.peek(|reader| reader.field(deploy, key)).unwrap_or_default();
        service.replicas = match field("mode").as_str() {
            "global" => None,
            "" | "replicated" => Some(field("replicas").parse().unwrap_or(1)),
            // A job's tasks can take turns.
            _ => Some(1),
        };
    }
    Ok(service)
}

/// `SOURCE:TARGET[:OPTIONS]`, which is never of type cluster.
fn short(text: &str, line: usize) -> Option<Use> {
    let mut parts = text.split(':');
    let (source, target) = (parts.next()?.to_owned(), parts.next()?.to_owned());
    let access = parts.next().unwrap_or_default().rsplit(',').find(|it| matches!(*it, "ro" | "rw"));
    Some(Use { line, is_cluster: false, source, target, read_only: access == Some("ro") })
}

fn long(reader: &mut Reader<'_>, item: &Node, is_cluster: bool) -> Result<Use> {
    Ok(Use {
        line: item.line,
        is_cluster,
        source: reader.field(item, "source")?,
        target: reader.field(item, "target")?,
        read_only: reader.boolean(item, "read_only")?,
    })
}

fn cluster(reader: &mut Reader<'_>, service: &str, item: &Node) -> Result<Option<Use>> {
    let mount = long(reader, item, true)?;
    let is_known =
        |key: &&str| ["type", "source", "target", "read_only", "consistency"].contains(key);
    let stray = item.entries("a mount")?.into_iter().map(|(key, _)| key).find(|it| !is_known(it));
    let (fault, fix) = if mount.source.is_empty() {
        ("has no source".to_owned(), "give it a key of volumes, or group:NAME".to_owned())
    } else if mount.target.is_empty() {
        ("has no target".to_owned(), "give it a path in the container".to_owned())
    } else if let Some(key) = stray.map(shown) {
        (format!("has the key {key}"), format!("remove {key}"))
    } else {
        return Ok(Some(mount));
    };
    let message = format!("Docker refuses a cluster mount of {}: it {fault}", shown(service));
    let finding = finding(Severity::Error, "invalid-cluster-mount", item.line, message);
    reader.findings.push(finding.with_fix(fix).with_detail("service", shown(service)));
    Ok(Some(mount).filter(|mount| !mount.source.is_empty()))
}
