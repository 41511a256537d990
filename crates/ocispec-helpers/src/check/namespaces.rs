//! The rules for `linux.namespaces`, and for the settings that need one.

use std::collections::HashSet;

use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};

use super::Checker;
use crate::Runtime;
use crate::model::FileState;
use crate::startup::{MAX_RANGES, may_be_mapped};

const KINDS: [&str; 8] = ["cgroup", "ipc", "mount", "network", "pid", "time", "user", "uts"];

/// Returns the kind of namespace that a sysctl belongs to, or `None` if it is the whole machine's.
fn namespace_of(sysctl: &str) -> Option<&'static str> {
    Some(match sysctl.split(['.', '/']).take(3).collect::<Vec<_>>()[..] {
        ["net", _, ..] => "network",
        ["user", _] => "user",
        ["kernel", "domainname"] => "uts",
        ["fs", "mqueue", _]
        | ["kernel", "msgmax" | "msgmnb" | "msgmni" | "sem"]
        | ["kernel", "shmall" | "shmmax" | "shmmni" | "shm_rmid_forced"] => "ipc",
        _ => return None,
    })
}

impl Checker<'_> {
    pub(super) fn check_namespaces(&mut self) {
        let (layout, startup) = (self.layout, &self.layout.startup);
        let mut seen = HashSet::new();
        let kinds = || layout.namespaces.iter().map(|namespace| namespace.kind.as_str());
        if let Some(kind) = kinds().find(|kind| !KINDS.contains(kind)) {
            let message = format!("linux.namespaces has the unknown type \"{}\"", printable(kind));
            self.invalid(&message, &format!("use one of {}", KINDS.join(", ")));
        } else if let Some(kind) = kinds().find(|kind| !seen.insert(*kind)) {
            let what = format!("linux.namespaces lists {kind} twice, so the config is refused");
            self.stops_only(Runtime::Runc, "field-invalid", &what, "remove one of the two");
        }
        let mut host = self.inputs.environment.host();
        for path in startup.joined.iter().filter(|it| host.look_up(it).1 == FileState::Missing) {
            let message = format!("the namespace {} does not exist on the host", printable(path));
            let finding = Finding::new(Severity::Error, "namespace-missing", message);
            let fix = "start the container that owns it first, or remove the path";
            self.findings.push(finding.with_path(path).with_fix(fix));
        }
        // An excerpt may leave the namespaces out.
        if layout.namespaces.is_empty() {
            return;
        }
        startup.uts_fields.iter().for_each(|field| self.require_namespace("uts", field));
        if !layout.protected.is_empty() {
            self.require_namespace("mount", "a masked or read-only path");
        }
        self.check_sysctls();
        self.check_id_mappings();
    }

    fn require_namespace(&mut self, kind: &str, setting: &str) {
        if self.layout.namespace(kind).is_none() {
            let message = format!("{setting} is set, and there is no {kind} namespace for it");
            let fix = format!(r#"add {{"type": "{kind}"}} to linux.namespaces, or remove it"#);
            self.add(Severity::Error, "namespace-missing", &message, &fix);
        }
    }

    /// Reports the first faulty sysctl of each kind of namespace.
    fn check_sysctls(&mut self) {
        let mut seen = HashSet::new();
        let sysctls = self.layout.startup.sysctls.iter().map(|name| (name, namespace_of(name)));
        for (name, kind) in sysctls.filter(|(_, kind)| seen.insert(*kind)) {
            let setting = format!("the sysctl {}", printable(name));
            match kind {
                Some(kind) => self.require_namespace(kind, &setting),
                None if name == "kernel.hostname" => {
                    self.invalid(&format!("{setting} is refused"), "use the field hostname");
                }
                None => self.invalid(
                    &format!("{setting} belongs to no namespace, so a container may not set it"),
                    "remove it, and set it on the host",
                ),
            }
        }
    }

    fn check_id_mappings(&mut self) {
        let startup = &self.layout.startup;
        let Some(user) = self.layout.namespace("user") else {
            if !(startup.uids.is_empty() && startup.gids.is_empty()) {
                let message = "there are ID mappings and no user namespace: runc 1.1 and crun ignore \
                               them, and later versions of runc refuse them";
                let fix = r#"add {"type": "user"} to linux.namespaces, or remove the mappings"#;
                self.add(Severity::Warning, "namespace-missing", message, fix);
            }
            return;
        };
        let fix = "map the container's ID 0, and every ID in process.user";
        let process = startup.process.as_ref();
        let more_groups = process.iter().flat_map(|it| it.additional_gids.iter().copied());
        let uids: Vec<_> = process.map(|it| it.uid).into_iter().chain([0]).collect();
        let gids: Vec<_> =
            process.map(|it| it.gid).into_iter().chain([0]).chain(more_groups).collect();
        for (field, ranges, ids) in
            [("linux.uidMappings", &startup.uids, uids), ("linux.gidMappings", &startup.gids, gids)]
        {
            let fault = if ranges.len() > MAX_RANGES {
                format!("has more than the kernel's limit of {MAX_RANGES} ranges")
            } else if ranges.is_empty() && !user.joined && self.is_whole_bundle() {
                let what = format!("{field} is empty, so the new user namespace is refused");
                match self.inputs.runtime {
                    // crun chooses mappings itself, and `crun spec --rootless` writes none.
                    None => self.unchecked.push(format!(
                        "whether the runtime is runc, under which {what}. To check, use --runtime"
                    )),
                    Some(_) => self.stops_only(Runtime::Runc, "id-not-mapped", &what, fix),
                }
                continue;
            } else if let Some(id) = ids.into_iter().find(|id| !may_be_mapped(ranges, *id)) {
                format!("does not map the ID {id}, which the runtime or the process uses")
            } else {
                continue;
            };
            self.add(Severity::Error, "id-not-mapped", &format!("{field} {fault}"), fix);
        }
    }
}
