//! Options that contradict each other, do nothing, or mean different things to runc and crun.

use mountns::shared::Flag;
use nodekit_types::text::printable;
use nodekit_types::{Severity, Verdict};

use super::Checker;
use crate::Runtime;
use crate::layout::Entry;
use crate::options::{OciOption, redacted};

const BY_FIX: &str = "remove it: nodekit oci fix CONFIG";

/// A fault in one mount's options.
struct Fault {
    severity: Severity,
    code: &'static str,
    /// What follows the mount's name.
    what: String,
    fix: &'static str,
    /// The one runtime that it concerns.
    runtime: Option<Runtime>,
}

impl Fault {
    fn new(
        severity: Severity,
        code: &'static str,
        what: impl Into<String>,
        fix: &'static str,
    ) -> Self {
        Self { severity, code, what: what.into(), fix, runtime: None }
    }

    fn under(self, runtime: Runtime) -> Self {
        Self { runtime: Some(runtime), ..self }
    }
}

/// The first two words that cannot both hold.
fn contradiction(entry: &Entry, among: impl Fn(OciOption) -> bool) -> Option<(usize, usize)> {
    let words: Vec<(usize, OciOption)> =
        entry.parsed_options().enumerate().filter(|(_, word)| among(*word)).collect();
    words.iter().enumerate().find_map(|(count, (second, word))| {
        let (first, _) = words[..count].iter().find(|(_, earlier)| earlier.contradicts(*word))?;
        Some((*first, *second))
    })
}

/// Whether the options alone make `runtime` give up, in every version that was tested.
pub(super) fn is_fatal(entry: &Entry, runtime: Runtime) -> bool {
    let two_modes = contradiction(entry, |word| word.propagation().is_some()).is_some();
    (entry.is_bind() && !entry.has_bind_option()) || (two_modes && runtime == Runtime::Crun)
}

fn contradictions(entry: &Entry) -> impl Iterator<Item = Fault> {
    [true, false].into_iter().filter_map(|of_modes| {
        let (first, second) =
            contradiction(entry, |word| word.propagation().is_some() == of_modes)?;
        let (first, second) = (&entry.options[first], &entry.options[second]);
        let (severity, outcome) = match OciOption::parse(first).flag() {
            Some((flag, _)) if flag.is_atime() => (Severity::Warning, "only one can hold".into()),
            Some((_, true)) => {
                (Severity::Warning, format!("runc goes by \"{second}\", and crun by \"{first}\""))
            }
            Some(_) => (Severity::Warning, format!("runc and crun go by \"{second}\"")),
            None => (Severity::Error, "runc applies them in turn, and crun fails to start".into()),
        };
        let what = format!("has both \"{first}\" and \"{second}\": {outcome}");
        Some(Fault::new(severity, "contradictory-options", what, "keep the one that is meant"))
    })
}

fn useless(entry: &Entry, is_bind: bool, option: &str) -> Option<Fault> {
    let fault = |severity, why: &str, fix| {
        Some(Fault::new(
            severity,
            "useless-option",
            format!("has {}, {why}", redacted(option)),
            fix,
        ))
    };
    match OciOption::parse(option) {
        OciOption::Defaults => {
            fault(Severity::Warning, "which crun skips and runc takes for filesystem data", BY_FIX)
        }
        OciOption::Data if is_bind => fault(
            Severity::Warning,
            "which is no option of a bind: runc 1.1 and crun skip it, and runc 1.4 fails to start",
            "remove it, or correct it: options are in lower case, one to a string",
        ),
        OciOption::Flag(flag, _) if is_bind && !flag.is_per_mount() => fault(
            Severity::Warning,
            "which belongs to a whole filesystem, so a bind cannot have it",
            "remove it",
        ),
        OciOption::TmpCopyUp if is_bind || entry.fs_type != "tmpfs" => fault(
            Severity::Warning,
            "which is for a tmpfs: runc skips it, and crun fails to start",
            "remove it",
        ),
        _ => None,
    }
}

fn uneven(is_bind: bool, option: &str) -> Option<Fault> {
    let fault = |why: &str, fix, runtime| {
        let what = format!("has {}, {why}", redacted(option));
        Some(Fault::new(Severity::Warning, "unsupported-option", what, fix).under(runtime))
    };
    match OciOption::parse(option) {
        OciOption::Crun => {
            fault("which crun has and runc does not", "remove it, or use crun", Runtime::Runc)
        }
        OciOption::Flag(Flag::NoSymFollow, _) | OciOption::RecursiveFlag(Flag::NoSymFollow, _) => {
            fault(
                "which runc honours and crun does not know",
                "use runc, or set it on the source's mount",
                Runtime::Crun,
            )
        }
        OciOption::Flag(Flag::IVersion | Flag::Silent, _) if !is_bind => fault(
            "which runc honours and crun takes for filesystem data",
            "remove it",
            Runtime::Crun,
        ),
        OciOption::RecursiveFlag(..) if !is_bind => fault(
            "which crun honours, and runc skips on anything but a bind",
            "use the word without its first r",
            Runtime::Runc,
        ),
        _ => None,
    }
}

impl Checker<'_> {
    pub(super) fn check_options(&mut self, index: usize, entry: &Entry) {
        let is_bind = entry.is_bind();
        // One of each kind is enough to act on, and keeps the report as short as the config.
        let faults = contradictions(entry).map(Some).chain([
            entry.options.iter().find_map(|option| useless(entry, is_bind, option)),
            entry
                .options
                .iter()
                .filter_map(|option| uneven(is_bind, option))
                .find(|fault| self.concerns(fault)),
            self.bind_words(index, entry),
            self.id_mapping(entry),
            self.lacking_feature(entry),
        ]);
        let faults: Vec<Fault> = faults.flatten().filter(|fault| self.concerns(fault)).collect();
        for Fault { severity, code, what, fix, runtime } in faults {
            let finding =
                self.about(index, severity, code, format!("{entry} {what}")).with_fix(fix);
            self.findings.push(
                runtime
                    .into_iter()
                    .fold(finding, |finding, runtime| finding.with_detail("runtime", runtime)),
            );
        }
    }

    fn concerns(&self, fault: &Fault) -> bool {
        fault.runtime.is_none_or(|runtime| self.inputs.includes(runtime))
    }

    fn bind_words(&self, index: usize, entry: &Entry) -> Option<Fault> {
        let has_writable_submount =
            self.runs.iter().any(|run| run.outcomes[index].has_writable_submount);
        let recursive_mode =
            entry.propagation_options().find(|mode| mode.recursive).filter(|_| !entry.is_rbind());
        Some(match recursive_mode {
            _ if !entry.is_bind() => return None,
            _ if !entry.has_bind_option() => Fault::new(
                Severity::Error,
                "bind-option-missing",
                format!(
                    "has the type \"{}\" but no \"bind\" or \"rbind\" option, so it fails with \"no such device\"",
                    printable(&entry.fs_type)
                ),
                "add \"rbind\": nodekit oci fix CONFIG",
            ),
            _ if entry.source.as_os_str().is_empty() => {
                Fault::new(Severity::Error, "source-missing", "is a bind with no source", "give it one")
            }
            Some(mode) => Fault::new(
                Severity::Info,
                "bind-made-recursive",
                format!("has \"bind\" and \"{mode}\": crun takes the source's submounts along, and runc does not"),
                "use \"rbind\", or the propagation word without its r",
            )
            .under(Runtime::Crun),
            None if entry.is_read_only() && has_writable_submount => Fault::new(
                Severity::Info,
                "submounts-writable",
                "is read-only, but the mounts below its source stay writable",
                "if that is not meant, use \"rro\" (Linux 5.12)",
            ),
            None => return None,
        })
    }

    fn id_mapping(&self, entry: &Entry) -> Option<Fault> {
        let has_word = entry.parsed_options().any(|word| matches!(word, OciOption::IdMap(_)));
        let fault =
            |severity, what, fix| Some(Fault::new(severity, "id-mapping-incomplete", what, fix));
        match (!entry.uid_map.is_empty(), !entry.gid_map.is_empty()) {
            (true, false) | (false, true) => {
                fault(Severity::Error, "has only one of uidMappings and gidMappings", "give both")
            }
            (false, false) if has_word && self.layout.namespace("user").is_none() => fault(
                Severity::Error,
                "is to be id-mapped, but has no mappings, and the container has no user namespace",
                "give it uidMappings and gidMappings",
            ),
            (true, true) if !has_word => fault(
                Severity::Warning,
                "has mappings but no \"idmap\" or \"ridmap\" option, and runc 1.1 skips them, so files get the wrong owners",
                "add the option, and check the runtime's features",
            ),
            _ => None,
        }
    }

    fn lacking_feature(&self, entry: &Entry) -> Option<Fault> {
        let features = self.inputs.features?;
        let is_lacking = |option: &&String| {
            let is_listed_kind =
                OciOption::parse(option) != OciOption::Data && !option.contains('=');
            is_listed_kind && features.mount_option(option) == Verdict::No
        };
        let what = match entry.options.iter().find(is_lacking) {
            Some(option) => format!("has \"{option}\", which the runtime's features do not list"),
            None if !entry.uid_map.is_empty() && features.id_mapped_mounts() == Verdict::No => {
                "has id mappings, which the runtime's features say that it lacks".to_owned()
            }
            None => return None,
        };
        Some(Fault::new(
            Severity::Error,
            "runtime-lacks-feature",
            what,
            "remove it, or use a newer runtime",
        ))
    }
}
