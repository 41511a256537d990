//! Reads a volume's cluster options from `x-cluster-spec`, and from `driver_opts`, where people
//! put them by mistake.

use csipath::AccessType;
use csipath::shared::is_swarm_id;
use nodekit_types::{Finding, Severity};

use super::reader::{Reader, finding};
use super::yaml::{Node, malformed};
use crate::error::invalid_volume;
use crate::text::escape;
use crate::volume::ClusterOption::{self, *};
use crate::{Result, Topology, VolumeBuilder};

/// Returns the option that a key is named after, such as `required_bytes` or `--required-bytes`.
fn option_named(key: &str) -> Option<ClusterOption> {
    ClusterOption::from_flag(&key.trim_start_matches('-').replace('_', "-").to_ascii_lowercase())
}

/// Returns the cluster option that an entry of `driver_opts` was meant as. Plugins have their own
/// `type` and `secret` parameters, so those count only with a value that Docker's flag accepts.
fn misplaced_option(key: &str, value: &str) -> Option<ClusterOption> {
    option_named(key).filter(|option| match option {
        Type => value.eq_ignore_ascii_case("mount") || value.eq_ignore_ascii_case("block"),
        Secret => value.split_once('=').is_some_and(|(_, id)| is_swarm_id(id)),
        _ => true,
    })
}

/// Returns true if `driver_opts` has a cluster option that is unlikely to be a plugin's parameter.
pub(super) fn has_cluster_driver_opts(volume: &Node) -> bool {
    let distinctive = [Sharing, RequiredBytes, LimitBytes, TopologyRequired, TopologyPreferred];
    let entries = volume.get("driver_opts").and_then(|node| node.entries("").ok());
    let mut options = entries.into_iter().flatten().filter_map(|(key, _)| option_named(key));
    options.any(|option| distinctive.contains(&option))
}

/// The options of one volume, before they are validated together.
pub(super) struct Spec {
    pub(super) builder: VolumeBuilder,
    /// The line and the reason for each value that was rejected.
    pub(super) problems: Vec<(usize, Finding)>,
    /// The keys of `driver_opts` that are cluster options.
    pub(super) misplaced: Vec<String>,
}

impl Spec {
    pub(super) fn read(reader: &mut Reader<'_>, name: &str, volume: &Node) -> Result<Self> {
        // Compose defines no default type. A mount's target is nearly always meant as a directory.
        let builder = VolumeBuilder::new(name, reader.field(volume, "driver")?, AccessType::Mount);
        let mut spec = Self { builder, problems: vec![], misplaced: vec![] };
        if let Some(labels) = volume.get("labels") {
            spec.builder.labels.extend(reader.pairs(labels, "labels")?);
        }
        spec.read_driver_opts(reader, volume)?;
        if let Some(node) = volume.get("x-cluster-spec") {
            spec.read_section(reader, "x-cluster-spec", node)?;
        }
        Ok(spec)
    }

    fn set(&mut self, option: ClusterOption, value: &str, line: usize) {
        let value = if option.is_enum() { &value.to_ascii_lowercase() } else { value };
        if let Err(problem) = option.set(&mut self.builder, value) {
            self.problems.push((line, problem));
        }
    }

    fn read_driver_opts(&mut self, reader: &mut Reader<'_>, volume: &Node) -> Result<()> {
        let Some(options) = volume.get("driver_opts") else { return Ok(()) };
        let is_suspect = volume.get("x-cluster-spec").is_none() || has_cluster_driver_opts(volume);
        for (key, node) in options.entries("driver_opts")? {
            let value = reader.peek(|reader| reader.text(node, key)).unwrap_or_default();
            if is_suspect && misplaced_option(key, &value).is_some() {
                self.misplaced.push(key.to_owned());
                self.read_flag(reader, key, node)?;
            } else {
                let value = reader.secret(node, "driver_opts")?;
                self.builder.driver_opts.insert(key.to_owned(), value.into());
            }
        }
        Ok(())
    }

    /// Reads `x-cluster-spec`, or one of the mappings inside it. `name` is the mapping's key.
    fn read_section(&mut self, reader: &mut Reader<'_>, name: &str, section: &Node) -> Result<()> {
        for (key, node) in section.entries(name)? {
            match (name, key) {
                ("x-cluster-spec", "access_mode" | "accessibility_requirements")
                | ("x-cluster-spec", "capacity_range") => self.read_section(reader, key, node)?,
                ("x-cluster-spec", "secrets") => self.read_secrets(reader, node)?,
                ("access_mode", "block_volume") => self.set(Type, "block", node.line),
                ("access_mode", "mount_volume") => {
                    self.set(Type, "mount", node.line);
                    self.read_section(reader, key, node)?;
                }
                ("mount_volume", "fs_type") => self.builder.fs_type = reader.text(node, key)?,
                ("mount_volume", "mount_flags") => {
                    let flags = node.one_or_more().iter();
                    let flags = flags.map(|flag| reader.secret(flag, "mount_flags"));
                    self.builder.mount_flags = flags.collect::<Result<Vec<_>>>()?.into();
                }
                ("accessibility_requirements", "requisite") => {
                    self.builder.topology_required = read_topologies(reader, key, node)?;
                }
                ("accessibility_requirements", "preferred") => {
                    self.builder.topology_preferred = read_topologies(reader, key, node)?;
                }
                ("capacity_range", "required_bytes" | "limit_bytes") => {
                    check_size_is_string(reader, key, node);
                    self.read_flag(reader, key, node)?;
                }
                _ => self.read_flag(reader, key, node)?,
            }
        }
        if name == "access_mode" && section.has("block_volume") && section.has("mount_volume") {
            let message = "access_mode has both block_volume and mount_volume";
            let problem = invalid_volume("two-access-types", message, "remove one of them");
            self.problems.push((section.line, problem));
        }
        Ok(())
    }

    /// Reads a key that is named after a flag, and warns about any other key. An empty value
    /// leaves the option unchanged.
    fn read_flag(&mut self, reader: &mut Reader<'_>, key: &str, node: &Node) -> Result<()> {
        if let Some(option) = option_named(key) {
            for item in node.one_or_more() {
                let value = match option {
                    Secret => reader.secret(item, "secret")?,
                    _ => reader.text(item, &escape(key))?,
                };
                if !value.is_empty() {
                    self.set(option, &value, item.line);
                }
            }
        } else if !key.starts_with("x-") {
            let message = format!("x-cluster-spec has no key {} here; it is ignored", escape(key));
            let finding = finding(Severity::Warning, "unknown-cluster-key", node.line, &message);
            reader.findings.push(finding.with_fix("check its spelling and its indentation"));
        }
        Ok(())
    }

    fn read_secrets(&mut self, reader: &mut Reader<'_>, list: &Node) -> Result<()> {
        for item in list.one_or_more() {
            let key = reader.field(item, "key")?;
            let id = item.get("secret").map(|id| reader.secret(id, "secrets")).transpose()?;
            if !item.has("key") || !item.has("secret") {
                return Err(malformed(item.line, "each entry of secrets requires key and secret"));
            }
            self.builder.secrets.insert(key, id.unwrap_or_default().into());
        }
        Ok(())
    }
}

fn read_topologies(reader: &mut Reader<'_>, key: &str, list: &Node) -> Result<Vec<Topology>> {
    let mut topologies = Vec::new();
    for item in list.one_or_more() {
        let error = || malformed(item.line, format!("each entry of {key} requires segments"));
        let segments = item.get("segments").ok_or_else(error)?;
        topologies.push(Topology::from_iter(reader.pairs(segments, "segments")?));
    }
    Ok(topologies)
}

fn check_size_is_string(reader: &mut Reader<'_>, key: &str, size: &Node) {
    if reader.requires_string_sizes && size.is_number() {
        let message = format!("stack deploy rejects the file, because {key} is not a string");
        let fix = format!("write {key}: \"{}\"", escape(size.scalar().unwrap_or_default()));
        let finding = finding(Severity::Error, "size-must-be-string", size.line, &message);
        reader.findings.push(finding.with_fix(fix));
    }
}
