//! Mount options that contradict each other, do nothing, or mean different things to runc and crun.

use mountns::shared::Flag;
use nodekit_types::Severity::{self, Error, Info, Warning};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Verdict};

use super::Checker;
use crate::Runtime;
use crate::layout::Entry;
use crate::options::{OciOption, redacted};

/// The first two options that contradict each other, among the propagation options or the rest.
fn contradiction(entry: &Entry, of_propagation: bool) -> Option<(&String, &String)> {
    let options = entry.options.iter().zip(entry.parsed_options());
    let options: Vec<_> =
        options.filter(|(_, option)| option.propagation().is_some() == of_propagation).collect();
    options.iter().enumerate().find_map(|(count, (second, option))| {
        let (first, _) = options[..count].iter().find(|(_, other)| other.contradicts(*option))?;
        Some((*first, *second))
    })
}

/// Whether the options alone make `runtime` fail, in every version that was tested.
pub(super) fn is_fatal(entry: &Entry, runtime: Runtime) -> bool {
    (entry.is_bind() && !entry.has_bind_option())
        || (runtime == Runtime::Crun && contradiction(entry, true).is_some())
}

impl Checker<'_> {
    /// Reports the first fault of each kind. That is enough to act on, and keeps the report short.
    pub(super) fn check_options(&mut self, index: usize, entry: &Entry) {
        let rules = OptionRules { checker: self, index, entry, is_bind: entry.is_bind() };
        let findings = [
            rules.contradictory(true),
            rules.contradictory(false),
            entry.options.iter().find_map(|option| rules.useless(option)),
            entry.options.iter().find_map(|option| rules.unsupported(option)),
            rules.bind(),
            rules.id_mapping(),
            rules.missing_feature(),
        ];
        self.findings.extend(findings.into_iter().flatten());
    }
}

/// The rules for the options of one mount.
struct OptionRules<'a> {
    checker: &'a Checker<'a>,
    index: usize,
    entry: &'a Entry,
    is_bind: bool,
}

impl OptionRules<'_> {
    /// A finding whose message is the mount's destination followed by `what`.
    fn finding(&self, severity: Severity, code: &'static str, what: &str, fix: &str) -> Finding {
        let message = format!("{} {what}", self.entry);
        self.checker.about(self.index, severity, code, message).with_fix(fix)
    }

    /// Marks a finding as holding under one runtime, or drops it if the other one was chosen.
    fn only_under(&self, runtime: Runtime, finding: Finding) -> Option<Finding> {
        self.checker.inputs.includes(runtime).then(|| finding.with_detail("runtime", runtime))
    }

    fn contradictory(&self, of_propagation: bool) -> Option<Finding> {
        let (first, second) = contradiction(self.entry, of_propagation)?;
        let (severity, result) = match OciOption::parse(first).flag() {
            Some((flag, _)) if flag.is_atime() => (Warning, "only one can take effect".into()),
            Some((_, true)) => (Warning, format!("runc uses \"{second}\", and crun \"{first}\"")),
            Some(_) => (Warning, format!("runc and crun use \"{second}\"")),
            None => (Error, "runc applies them in turn, and crun fails to start".into()),
        };
        let what = format!("has both \"{first}\" and \"{second}\": {result}");
        Some(self.finding(severity, "contradictory-options", &what, "remove one of the two"))
    }

    fn useless(&self, option: &str) -> Option<Finding> {
        let (why, fix) = match OciOption::parse(option) {
            OciOption::Defaults => (
                "crun ignores and runc passes to the filesystem as data",
                "remove it: nodekit oci fix CONFIG",
            ),
            OciOption::Data if self.is_bind => (
                "is not an option of a bind mount: runc 1.1 and crun ignore it, and runc 1.4 fails \
                 to start",
                "remove it, or correct it: each option is a string of its own, in lower case",
            ),
            OciOption::Flag(flag, _) if self.is_bind && !flag.is_per_mount() => {
                ("applies to a whole filesystem, so a bind mount cannot have it", "remove it")
            }
            OciOption::TmpCopyUp if self.is_bind || self.entry.fs_type != "tmpfs" => {
                ("is only for a tmpfs: runc ignores it, and crun fails to start", "remove it")
            }
            _ => return None,
        };
        let what = format!("has {}, which {why}", redacted(option));
        Some(self.finding(Warning, "useless-option", &what, fix))
    }

    /// An option that only one of the runtimes supports.
    fn unsupported(&self, option: &str) -> Option<Finding> {
        use {OciOption::RecursiveFlag, Runtime::Crun, Runtime::Runc};
        let (runtime, why, fix) = match OciOption::parse(option) {
            OciOption::Crun => (Runc, "crun supports and runc does not", "remove it, or use crun"),
            OciOption::Flag(Flag::NoSymFollow, _) | RecursiveFlag(Flag::NoSymFollow, _) => (
                Crun,
                "runc supports and crun does not",
                "use runc, or set it on the source's mount",
            ),
            OciOption::Flag(Flag::IVersion | Flag::Silent, _) if !self.is_bind => {
                (Crun, "runc supports and crun passes to the filesystem as data", "remove it")
            }
            RecursiveFlag(..) if !self.is_bind => {
                (Runc, "runc ignores except on a bind mount", "use the option without its first r")
            }
            _ => return None,
        };
        let what = format!("has {}, which {why}", redacted(option));
        self.only_under(runtime, self.finding(Warning, "unsupported-option", &what, fix))
    }

    fn bind(&self) -> Option<Finding> {
        let (entry, runs) = (self.entry, &self.checker.runs);
        let recursive = entry.propagation_options().find(|option| option.recursive);
        if !self.is_bind {
            None
        } else if !entry.has_bind_option() {
            let what = format!(
                "has the type \"{}\" but no \"bind\" or \"rbind\" option, so it fails with \
                 \"no such device\"",
                printable(&entry.fs_type)
            );
            let fix = "add \"rbind\": nodekit oci fix CONFIG";
            Some(self.finding(Error, "bind-option-missing", &what, fix))
        } else if entry.source.as_os_str().is_empty() {
            Some(self.finding(
                Error,
                "source-missing",
                "is a bind with no source",
                "set its source",
            ))
        } else if let Some(option) = recursive.filter(|_| !entry.is_rbind()) {
            let what = format!(
                "has \"bind\" and \"{option}\": crun also binds the source's submounts, and runc \
                 does not"
            );
            let fix = "use \"rbind\", or the propagation option without its r";
            self.only_under(Runtime::Crun, self.finding(Info, "bind-made-recursive", &what, fix))
        } else if entry.is_read_only()
            && runs.iter().any(|run| run.outcomes[self.index].has_writable_submount)
        {
            let what = "is read-only, but the mounts below its source stay writable";
            let fix = "to make them read-only too, use \"rro\", which requires Linux 5.12";
            Some(self.finding(Info, "submounts-writable", what, fix))
        } else {
            None
        }
    }

    fn id_mapping(&self) -> Option<Finding> {
        let entry = self.entry;
        let has_option = entry.parsed_options().any(|it| matches!(it, OciOption::IdMap(_)));
        let (severity, what, fix) = match (!entry.uid_map.is_empty(), !entry.gid_map.is_empty()) {
            (true, false) | (false, true) => {
                (Error, "has only one of uidMappings and gidMappings", "set both")
            }
            (false, false) if has_option && self.checker.layout.namespace("user").is_none() => (
                Error,
                "asks for id mapping, but has no mappings, and the container has no user namespace",
                "set its uidMappings and gidMappings",
            ),
            (true, true) if !has_option => (
                Warning,
                "has id mappings but no \"idmap\" or \"ridmap\" option, so runc 1.1 ignores them \
                 and files get the wrong owners",
                "add the option, and check the runtime's features",
            ),
            _ => return None,
        };
        Some(self.finding(severity, "id-mapping-incomplete", what, fix))
    }

    fn missing_feature(&self) -> Option<Finding> {
        let (entry, features) = (self.entry, self.checker.inputs.features?);
        let is_missing = |option: &&String| {
            let can_be_listed =
                OciOption::parse(option) != OciOption::Data && !option.contains('=');
            can_be_listed && features.mount_option(option) == Verdict::No
        };
        let what = match entry.options.iter().find(is_missing) {
            Some(option) => format!("has \"{option}\", which the runtime's features do not list"),
            None if !entry.uid_map.is_empty() && features.id_mapped_mounts() == Verdict::No => {
                "has id mappings, which the runtime's features say it does not support".to_owned()
            }
            None => return None,
        };
        let fix = "remove it, or use a newer runtime";
        Some(self.finding(Error, "runtime-lacks-feature", &what, fix))
    }
}
