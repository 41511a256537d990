//! A volume's cluster options, from `driver_opts` and from `x-cluster-spec`.

use csipath::AccessType;
use nodekit_types::Severity;

use super::reader::{Reader, finding};
use super::yaml::{Node, malformed};
use crate::error::Fault;
use crate::text::shown;
use crate::volume::options::{ClusterOption, is_swarm_id};
use crate::{Result, VolumeBuilder};

/// The option that a key is named after, in either spelling.
fn option_of(key: &str) -> Option<ClusterOption> {
    ClusterOption::from_flag(&key.trim_start_matches('-').replace('_', "-").to_ascii_lowercase())
}

/// The option that an entry of `driver_opts` stands for. Plugins have a `type` and a `secret` of
/// their own, so those count only with a value that Docker's flag would take.
fn driver_option(key: &str, value: &str) -> Option<ClusterOption> {
    option_of(key).filter(|option| match option {
        ClusterOption::Type => ["mount", "block"].iter().any(|it| it.eq_ignore_ascii_case(value)),
        ClusterOption::Secret => value.split_once('=').is_some_and(|(_, id)| is_swarm_id(id)),
        _ => true,
    })
}

/// Whether `driver_opts` has a key that no plugin's own parameter is likely to share.
pub(super) fn has_telling_option(volume: &Node) -> bool {
    use ClusterOption::*;
    let options = volume.get("driver_opts").and_then(|node| node.entries("").ok());
    options.into_iter().flatten().any(|(key, _)| {
        let option = option_of(key);
        matches!(
            option,
            Some(Sharing | RequiredBytes | LimitBytes | TopologyRequired | TopologyPreferred)
        )
    })
}

/// A volume while it is being read.
pub(super) struct Draft<'r, 'v> {
    reader: &'r mut Reader<'v>,
    pub(super) volume: VolumeBuilder,
    pub(super) faults: Vec<(usize, Fault)>,
    /// The keys of `driver_opts` that are cluster options.
    pub(super) misplaced: Vec<String>,
    pub(super) has_type: bool,
    /// Whether the file's schema demands that sizes be strings.
    is_strict: bool,
}

impl<'r, 'v> Draft<'r, 'v> {
    /// Compose defines no default type. A mount's target is nearly always meant as a directory.
    pub(super) fn read(
        reader: &'r mut Reader<'v>,
        name: &str,
        node: &Node,
        is_strict: bool,
    ) -> Result<Self> {
        let volume = VolumeBuilder::new(name, reader.field(node, "driver")?, AccessType::Mount);
        let (faults, misplaced) = (Vec::new(), Vec::new());
        let mut draft = Self { reader, volume, faults, misplaced, has_type: false, is_strict };
        if let Some(labels) = node.get("labels") {
            draft.volume.labels.extend(draft.reader.pairs(labels, "labels")?);
        }
        let spec = node.get("x-cluster-spec");
        if let Some(options) = node.get("driver_opts") {
            draft.driver_opts(options, spec.is_none() || has_telling_option(node))?;
        }
        if let Some(spec) = spec {
            draft.spec(spec)?;
        }
        Ok(draft)
    }

    fn set(&mut self, option: ClusterOption, value: &str, line: usize) {
        self.has_type |= option == ClusterOption::Type;
        let value = if option.takes_a_word() { &value.to_ascii_lowercase() } else { value };
        self.faults.extend(option.set(&mut self.volume, value).err().map(|fault| (line, fault)));
    }

    /// Sets an option from each of a key's values. An empty one leaves it as it is.
    fn set_from(&mut self, option: ClusterOption, key: &str, node: &Node) -> Result<()> {
        for item in node.one_or_more() {
            let value = self.reader.text(item, &shown(key))?;
            if !value.is_empty() {
                self.set(option, &value, item.line);
            }
        }
        Ok(())
    }

    fn driver_opts(&mut self, options: &Node, may_be_misplaced: bool) -> Result<()> {
        for (key, node) in options.entries("driver_opts")? {
            let value = self.reader.peek(|reader| reader.text(node, key)).unwrap_or_default();
            if let Some(option) = driver_option(key, &value).filter(|_| may_be_misplaced) {
                self.misplaced.push(key.to_owned());
                self.set_from(option, key, node)?;
            } else {
                let value = self.reader.text(node, "each entry of driver_opts")?;
                self.volume.driver_opts.insert(key.to_owned(), value.into());
            }
        }
        Ok(())
    }

    /// A key that the schema does not have where it stands. A flag's name is read as that flag.
    fn other(&mut self, key: &str, node: &Node) -> Result<()> {
        if let Some(option) = option_of(key) {
            return self.set_from(option, key, node);
        }
        if !key.starts_with("x-") {
            let message =
                format!("x-cluster-spec has no key {} here, so it is left out", shown(key));
            let finding = finding(Severity::Warning, "unknown-cluster-key", node.line, message);
            self.reader.findings.push(finding.with_fix("check its spelling and its indentation"));
        }
        Ok(())
    }

    fn spec(&mut self, spec: &Node) -> Result<()> {
        for (key, node) in spec.entries("x-cluster-spec")? {
            match key {
                "access_mode" => self.access_mode(node)?,
                "accessibility_requirements" => self.topologies(node)?,
                "capacity_range" => self.capacity(node)?,
                "secrets" => self.secrets(node)?,
                _ => self.other(key, node)?,
            }
        }
        Ok(())
    }

    fn access_mode(&mut self, mode: &Node) -> Result<()> {
        for (key, node) in mode.entries("access_mode")? {
            match key {
                "block_volume" => self.set(ClusterOption::Type, "block", node.line),
                "mount_volume" => self.mount_volume(node)?,
                _ => self.other(key, node)?,
            }
        }
        if mode.has("block_volume") && mode.has("mount_volume") {
            let message = "access_mode has both block_volume and mount_volume";
            self.faults.push((mode.line, Fault::new("two-access-types", message, "remove one")));
        }
        Ok(())
    }

    fn mount_volume(&mut self, options: &Node) -> Result<()> {
        self.set(ClusterOption::Type, "mount", options.line);
        for (key, node) in options.entries("mount_volume")? {
            match key {
                "fs_type" => self.volume.fs_type = self.reader.text(node, key)?,
                "mount_flags" => {
                    let flags = node.one_or_more().iter();
                    let flags = flags.map(|flag| self.reader.text(flag, "each mount flag"));
                    self.volume.mount_flags = flags.collect::<Result<Vec<_>>>()?.into();
                }
                _ => self.other(key, node)?,
            }
        }
        Ok(())
    }

    fn topologies(&mut self, requirements: &Node) -> Result<()> {
        for (key, node) in requirements.entries("accessibility_requirements")? {
            if !matches!(key, "requisite" | "preferred") {
                self.other(key, node)?;
                continue;
            }
            let mut topologies = Vec::new();
            for item in node.one_or_more() {
                let lacking =
                    || malformed(item.line, format!("each entry of {key} needs segments"));
                let segments = item.get("segments").ok_or_else(lacking)?;
                topologies.push(self.reader.pairs(segments, "segments")?.into_iter().collect());
            }
            match key {
                "requisite" => self.volume.topology_required = topologies,
                _ => self.volume.topology_preferred = topologies,
            }
        }
        Ok(())
    }

    fn capacity(&mut self, range: &Node) -> Result<()> {
        for (key, node) in range.entries("capacity_range")? {
            if self.is_strict && node.is_number() && matches!(key, "required_bytes" | "limit_bytes")
            {
                let message = format!("stack deploy refuses the file, because {key} is a number");
                let fix = format!("write {key}: \"{}\"", shown(node.scalar().unwrap_or_default()));
                let finding = finding(Severity::Error, "size-must-be-string", node.line, message);
                self.reader.findings.push(finding.with_fix(fix));
            }
            self.other(key, node)?;
        }
        Ok(())
    }

    fn secrets(&mut self, list: &Node) -> Result<()> {
        for item in list.one_or_more() {
            let (key, id) = (self.reader.field(item, "key")?, self.reader.field(item, "secret")?);
            if !item.has("key") || !item.has("secret") {
                return Err(malformed(item.line, "each entry of secrets needs key and secret"));
            }
            self.volume.secrets.insert(key, id.into());
        }
        Ok(())
    }
}
