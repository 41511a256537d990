//! Reads the top-level `volumes`, and reports the problems of each.

use nodekit_types::text::shell_word;
use nodekit_types::{Finding, Severity};

use super::reader::{Reader, finding};
use super::snippets::{self, step};
use super::spec::{self, Spec};
use super::yaml::{Node, malformed};
use crate::text::{escape, list_names};
use crate::{Result, Volume};

pub(super) const MAX_NAME_BYTES: usize = 1024;

/// An entry of `volumes` that describes a cluster volume.
pub(super) struct DeclaredVolume<'a> {
    pub(super) key: &'a str,
    line: usize,
    /// The name that Swarm looks up for the mounts of this entry.
    pub(super) name: String,
    /// The volume, if the file has enough valid options to create it.
    pub(super) volume: Option<Volume>,
}

/// Reads one entry of `volumes`, or returns `None` if nothing indicates a cluster volume.
/// `is_mounted` is whether any mount of type cluster refers to the entry.
pub(super) fn read<'a>(
    reader: &mut Reader<'_>,
    stack: Option<&str>,
    (key, node): (&'a str, &Node),
    is_mounted: bool,
) -> Result<Option<DeclaredVolume<'a>>> {
    let driver = reader.peek(|reader| reader.field(node, "driver")).unwrap_or_default();
    let has_plugin = !matches!(driver.as_str(), "" | "local");
    let has_spec = node.has("x-cluster-spec");
    if !(is_mounted || has_spec || has_plugin && spec::has_cluster_driver_opts(node)) {
        return Ok(None);
    }
    node.entries(&format!("the volume {}", escape(key)))?;
    // The deprecated form is `external: {name: NAME}`.
    let old_form = node.get("external").filter(|external| external.is_map());
    let is_external = old_form.is_some() || reader.boolean(node, "external")?;
    let own_name = reader.field(old_form.filter(|old| old.has("name")).unwrap_or(node), "name")?;
    let is_prefixed = own_name.is_empty() && !is_external;
    let name = match stack {
        _ if !own_name.is_empty() => own_name,
        Some(stack) if is_prefixed => format!("{stack}_{key}"),
        _ => key.to_owned(),
    };
    if name.len() > MAX_NAME_BYTES {
        return Err(malformed(node.line, format!("the name exceeds {MAX_NAME_BYTES} bytes")));
    }

    let mut declared = DeclaredVolume { key, line: node.line, name, volume: None };
    let mut options = vec!["driver", "driver_opts", "labels"];
    options.retain(|key| node.get(key).is_some());
    if is_external && !options.is_empty() {
        reader.findings.push(declared.external_has_options(&options));
    }
    if !options.is_empty() || !is_external && has_spec {
        let spec = Spec::read(reader, &declared.name, node)?;
        if !spec.misplaced.is_empty() {
            let line = node.get("driver_opts").map_or(node.line, |options| options.line);
            reader.findings.push(declared.misplaced_options(&spec.misplaced, line));
        }
        declared.build(spec, is_external, &mut reader.findings);
    } else if is_prefixed {
        reader.findings.push(declared.never_created("create it on a manager"));
    } else if has_spec {
        // The spec only documents an existing volume, but stack deploy still checks its schema.
        Spec::read(reader, &declared.name, node)?;
    }
    if is_prefixed && is_mounted {
        reader.findings.push(declared.has_stack_prefix(stack));
    }
    Ok(Some(declared))
}

impl DeclaredVolume<'_> {
    fn finding(&self, severity: Severity, code: &'static str, line: usize, text: &str) -> Finding {
        finding(severity, code, line, text).with_detail("volume", escape(self.key))
    }

    /// Builds the volume from `spec`, and reports why deploying the file does not create it.
    fn build(&mut self, spec: Spec, is_external: bool, findings: &mut Vec<Finding>) {
        let Spec { builder, mut problems, .. } = spec;
        if problems.is_empty() {
            match builder.validate() {
                Ok(volume) => self.volume = Some(volume),
                Err(problem) => problems.push((self.line, problem)),
            }
        }
        for (line, problem) in problems {
            let message = format!("volume {}: {}", escape(self.key), problem.message());
            let finding = self.finding(Severity::Error, problem.code(), line, &message);
            findings.push(finding.with_fix(problem.fix().unwrap_or_default()));
        }
        if !is_external {
            findings.push(self.never_created(match self.volume {
                Some(_) => "create it on a manager",
                None => "correct its options, and create it on a manager with a command like",
            }));
        }
        if let Some(volume) = &self.volume {
            findings.extend_from_slice(volume.check().findings());
        }
    }

    fn misplaced_options(&self, keys: &[String], line: usize) -> Finding {
        let (key, keys) = (escape(self.key), list_names(keys.iter()));
        let message = format!(
            "volume {key} has {keys} under driver_opts, but Swarm passes driver_opts to the plugin \
             and does not read cluster options from them"
        );
        self.finding(Severity::Error, "cluster-options-in-driver-opts", line, &message)
            .with_fix("pass them to docker volume create as flags, and remove them from the file")
    }

    /// `advice` introduces the command that creates the volume.
    fn never_created(&self, advice: &str) -> Finding {
        let (key, name) = (escape(self.key), shell_word(&self.name));
        let message = format!(
            "stack deploy never creates a cluster volume, so tasks that mount {key} wait with \
             \"cannot fulfill requested CSI volume mounts\" until you create it"
        );
        let command = match &self.volume {
            Some(volume) => volume.to_command_without_credentials(),
            None => {
                format!("docker volume create --driver \"${{PLUGIN:?}}\" --type mount -- {name}")
            }
        };
        let compose = snippets::external(self.key, &self.name);
        self.finding(Severity::Warning, "cluster-volume-never-created", self.line, &message)
            .with_fix([step(advice, &command), step("and declare it as", &compose)].join("\n"))
            .with_detail("command", command)
            .with_detail("compose", compose)
    }

    fn has_stack_prefix(&self, stack: Option<&str>) -> Finding {
        let key = escape(self.key);
        let requested = format!("{}_{key}", escape(stack.unwrap_or("<stack>")));
        let message = format!(
            "stack deploy adds the stack's name as a prefix, so mounts of {key} request the volume \
             {requested}, and a volume that was created as {key} does not match"
        );
        let compose = snippets::external(self.key, self.key);
        self.finding(Severity::Warning, "stack-prefix-on-volume", self.line, &message)
            .with_fix(step(&format!("to use a volume named {key}, declare it as"), &compose))
            .with_detail("asked", requested)
            .with_detail("compose", compose)
    }

    fn external_has_options(&self, keys: &[&str]) -> Finding {
        let (key, keys) = (escape(self.key), keys.join(", "));
        let message = format!("stack deploy rejects the external volume {key}, as it has {keys}");
        let compose = snippets::external(self.key, &self.name);
        self.finding(Severity::Error, "external-volume-has-options", self.line, &message)
            .with_fix(step("pass those options to docker volume create, and keep only", &compose))
            .with_detail("compose", compose)
    }
}
