//! The top-level `volumes`, and what is wrong with each.

use nodekit_types::text::shell_word;
use nodekit_types::{Finding, Severity};

use super::lines::{self, step};
use super::reader::{Reader, finding};
use super::spec::{Draft, has_telling_option};
use super::yaml::{Node, malformed};
use crate::error::Fault;
use crate::text::{listed, shown};
use crate::volume::Secrets;
use crate::{Result, Volume};

pub(super) const MAX_NAME_BYTES: usize = 1024;

/// What is the same for every volume of a file.
pub(super) struct Context<'a> {
    pub(super) stack: Option<&'a str>,
    /// Whether the file's schema checks `x-cluster-spec`.
    pub(super) is_strict: bool,
}

/// A key of `volumes` that stands for a cluster volume.
pub(super) struct Declared<'a> {
    key: &'a str,
    line: usize,
    /// The name that its mounts ask for.
    pub(super) name: String,
    /// The volume, if the file says enough to create it.
    pub(super) volume: Option<Volume>,
}

/// Reads one volume, unless nothing says that it is a cluster volume.
pub(super) fn read<'a>(
    reader: &mut Reader<'_>,
    context: &Context<'_>,
    (key, node): (&'a str, &Node),
    is_mounted: bool,
) -> Result<Option<Declared<'a>>> {
    let driver = reader.peek(|reader| reader.field(node, "driver")).unwrap_or_default();
    let has_plugin = !matches!(driver.as_str(), "" | "local");
    if !(is_mounted || node.has("x-cluster-spec") || has_plugin && has_telling_option(node)) {
        return Ok(None);
    }
    node.entries(&format!("the volume {}", shown(key)))?;
    let old_form = node.get("external").filter(|external| external.is_map());
    let is_external = old_form.is_some() || reader.boolean(node, "external")?;
    let own_name = reader.field(old_form.filter(|it| it.has("name")).unwrap_or(node), "name")?;
    let is_prefixed = own_name.is_empty() && !is_external;
    let name = match context.stack {
        _ if !own_name.is_empty() => own_name,
        Some(stack) if is_prefixed => format!("{stack}_{key}"),
        _ => key.to_owned(),
    };
    if name.len() > MAX_NAME_BYTES {
        return Err(malformed(node.line, format!("a name has over {MAX_NAME_BYTES} bytes")));
    }

    let mut declared = Declared { key, line: node.line, name, volume: None };
    let options = ["driver", "driver_opts", "labels"].into_iter();
    let options: Vec<_> = options.filter(|key| node.get(key).is_some()).collect();
    if is_external && !options.is_empty() {
        reader.findings.push(declared.external_with(&options));
    }
    if !options.is_empty() || !is_external && node.has("x-cluster-spec") {
        let draft = Draft::read(reader, &declared.name, node, context.is_strict)?;
        let line = node.get("driver_opts").map_or(node.line, |options| options.line);
        let findings = declared.describe(draft, line, is_external);
        reader.findings.extend(findings);
    } else if is_prefixed {
        reader.findings.push(declared.never_created(None));
    } else if node.has("x-cluster-spec") {
        // It only documents a volume that exists, yet stack deploy still checks its schema.
        let _ = Draft::read(reader, &declared.name, node, context.is_strict)?;
    }
    if is_prefixed && is_mounted {
        reader.findings.push(declared.prefixed(context.stack));
    }
    Ok(Some(declared))
}

impl Declared<'_> {
    fn finding(
        &self,
        severity: Severity,
        code: &'static str,
        line: usize,
        text: String,
    ) -> Finding {
        finding(severity, code, line, text).with_detail("volume", shown(self.key))
    }

    /// Takes the volume from `draft`, and says what stands between the file and that volume.
    fn describe(&mut self, draft: Draft<'_, '_>, line: usize, is_external: bool) -> Vec<Finding> {
        let Draft { volume, mut faults, misplaced, has_type, .. } = draft;
        if faults.is_empty() {
            self.volume = volume.finish().map_err(|fault| faults.push((self.line, fault))).ok();
        }
        let mut findings = Vec::new();
        if !misplaced.is_empty() {
            findings.push(self.misplaced(&misplaced, line));
        }
        for (line, Fault { code, message, fix }) in faults {
            let message = format!("volume {}: {message}", shown(self.key));
            findings.push(self.finding(Severity::Error, code, line, message).with_fix(fix));
        }
        if !is_external {
            findings.push(self.never_created(Some(has_type)));
        }
        findings.extend(self.volume.iter().flat_map(|volume| volume.check().findings().to_vec()));
        findings
    }

    fn misplaced(&self, keys: &[String], line: usize) -> Finding {
        let message = format!(
            "volume {} has {} under driver_opts, which are the plugin's own parameters: Swarm \
             reads no cluster option there",
            shown(self.key),
            listed(keys)
        );
        self.finding(Severity::Error, "cluster-options-in-driver-opts", line, message)
            .with_fix("give them to docker volume create as flags, and take them out of the file")
    }

    /// `has_type` is `None` if the file does not describe the volume at all.
    fn never_created(&self, has_type: Option<bool>) -> Finding {
        let message = format!(
            "stack deploy never creates a cluster volume, so tasks that mount {} wait with \
             \"cannot fulfill requested CSI volume mounts\" until something else does",
            shown(self.key)
        );
        let command = match &self.volume {
            Some(volume) => volume.command(Secrets::Hidden),
            None => {
                let name = shell_word(&self.name);
                format!("docker volume create --driver \"${{PLUGIN:?}}\" --type mount -- {name}")
            }
        };
        let create = match (&self.volume, has_type) {
            (Some(_), Some(false)) => "create it on a manager (--type block for a raw device)",
            (None, Some(_)) => "mend its options, then create it on a manager along these lines",
            _ => "create it on a manager",
        };
        let compose = lines::external(self.key, &self.name);
        self.finding(Severity::Warning, "cluster-volume-never-created", self.line, message)
            .with_fix([step(create, &command), step("and declare it as", &compose)].join("\n"))
            .with_detail("command", command)
            .with_detail("compose", compose)
    }

    fn prefixed(&self, stack: Option<&str>) -> Finding {
        let key = shown(self.key);
        let asked = format!("{}_{key}", stack.map_or("<stack>".to_owned(), shown));
        let message = format!(
            "stack deploy adds the stack's prefix, so mounts of {key} ask for {asked}, and a \
             volume that was created as {key} does not match"
        );
        let compose = lines::external(self.key, self.key);
        self.finding(Severity::Warning, "stack-prefix-on-volume", self.line, message)
            .with_fix(step(&format!("to use a volume called {key}, declare it as"), &compose))
            .with_detail("asked", asked)
            .with_detail("compose", compose)
    }

    fn external_with(&self, options: &[&str]) -> Finding {
        let message = format!(
            "stack deploy refuses the file, because the external volume {} has {}",
            shown(self.key),
            listed(options)
        );
        let compose = lines::external(self.key, &self.name);
        self.finding(Severity::Error, "external-volume-has-options", self.line, message)
            .with_fix(step("give those to docker volume create, and keep only", &compose))
            .with_detail("compose", compose)
    }
}
