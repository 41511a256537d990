//! Plugins whose mounts will not reach their orchestrator.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use csipath::{
    Directory, DirectoryKind, MountPropagation, Orchestrator, ParsedPath, Role, Side, kubelet,
};
use mountns::{Flags, Mount, MountId};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};

use super::binds::{Cause, Judge, Need};
use super::outcome::Outcome;
use super::{bind_fixes, messages, roots};
use crate::faults::MissingBind;
use crate::node::{Evidence, Node, Plugin, Root, kubelet_root_above};

/// One need of a plugin that is not met.
struct Fault<'a, 't> {
    severity: Severity,
    need: Need<'a, 't>,
    cause: Cause<'t>,
    /// The fix, if it is not the usual one for the cause.
    fix: Option<String>,
}

/// The check of one plugin.
struct Check<'a, 't> {
    node: &'a Node<'t>,
    judge: &'a Judge<'a, 't>,
    plugin: &'a Plugin<'t>,
    faults: Vec<Fault<'a, 't>>,
    unknown: Vec<String>,
}

/// Checks each plugin. Returns the orchestrators' unshared mounts whose fix has been given.
pub(super) fn check<'t>(
    node: &Node<'t>,
    plugins: &[Plugin<'t>],
    outcome: &mut Outcome,
) -> HashSet<MountId> {
    let (judge, mut explained) = (Judge::new(node), HashSet::new());
    for plugin in plugins {
        let mut check =
            Check { node, judge: &judge, plugin, faults: Vec::new(), unknown: Vec::new() };
        match check.kubelet_root() {
            Some(root) => check.kubelet(root),
            None if plugin.orchestrator == Orchestrator::Nomad && plugin.has_socket => {
                check.nomad()
            }
            None => plugin.binds.iter().for_each(|(mount, it)| check.given_bind(*mount, it)),
        }
        for fault in check
            .faults
            .iter()
            .filter(|it| it.cause.bind.is_some() && it.severity == Severity::Error)
        {
            let holder = bind_fixes::unshared_holder(node, fault.need.view, &fault.need.source);
            explained.extend(holder.map(Mount::id));
        }
        check.report(outcome);
    }
    explained
}

impl<'a, 't> Check<'a, 't> {
    fn add(
        &mut self,
        severity: Severity,
        need: Need<'a, 't>,
        result: Result<Option<Cause<'t>>, String>,
    ) {
        match result {
            Ok(cause) => {
                self.faults.extend(cause.map(|cause| Fault { severity, need, cause, fix: None }))
            }
            Err(reason) => self.unknown.push(reason),
        }
    }

    /// Returns the root of the plugin's kubelet, if more than the plugin's own binds say where it is.
    fn kubelet_root(&self) -> Option<&'a Root> {
        let (node, plugin) = (self.node, self.plugin);
        let is_in_use = |root: &&Root| {
            root.orchestrator == Orchestrator::Kubelet && root.evidence >= Evidence::PodMounts
        };
        let is_contained = plugin.namespace.has_other_root_than(node.host().namespace);
        if plugin.orchestrator != Orchestrator::Kubelet || !plugin.has_socket || !is_contained {
            return None;
        }
        let given = plugin.socket_root.as_deref().into_iter().chain(plugin.given_roots());
        let mut given = given.filter_map(|path| node.root_at(Orchestrator::Kubelet, path));
        let mut all = node.roots.iter().filter(is_in_use);
        given.find(is_in_use).or_else(|| all.next().filter(|_| all.next().is_none()))
    }

    /// Returns the root as kubelet spells it in requests. If its process does not say, then any
    /// symlink to the root that the plugin uses may be right.
    fn sent_root(&self, root: &'a Root) -> &'a Path {
        let view = self.node.view_of(root);
        let wanted = self.node.locate(view, &root.main_directory());
        let mut used =
            self.plugin.binds.iter().map(|(mount, _)| kubelet_root_above(mount.mount_point()));
        let same = used.find(|path| self.node.locate(view, &path.join("pods")) == wanted);
        same.filter(|_| root.evidence < Evidence::Process).unwrap_or(&root.path)
    }

    fn kubelet(&mut self, root: &'a Root) {
        let (view, sent_root) = (self.node.view_of(root), self.sent_root(root));
        let need = |path: &Path| Need { view, source: path.to_owned(), sent: path.to_owned() };
        // The directories for volumes do not depend on the driver's name.
        let Ok(layout) = kubelet::Layout::new(sent_root, "driver") else {
            return self
                .unknown
                .push(format!("kubelet's root {} is not a usable path", printable(sent_root)));
        };
        let required = layout.required_binds().into_iter();
        for bind in required.filter(|bind| bind.propagation() == MountPropagation::Bidirectional) {
            let need = need(bind.destination());
            if need.sent.ends_with("pods") {
                let result = self.judge.check(self.plugin.namespace, &need);
                self.add(Severity::Error, need, result);
            } else if self.plugin.stages != Some(false) {
                self.kubelet_staging(need);
            }
        }
        self.blame_wrong_root(root, sent_root);
        for fault in
            self.faults.iter_mut().filter(|it| it.cause.code == "plugin-bind-wrong-destination")
        {
            if self.node.survey.links.is_none() && root.evidence < Evidence::Process {
                fault.severity = fault.severity.min(Severity::Warning);
                fault.cause.message +=
                    ". That is right only if kubelet reaches its root by a symlink";
            }
        }
    }

    /// Many drivers do not stage, and need no bind of the staging directory.
    fn kubelet_staging(&mut self, need: Need<'a, 't>) {
        let (plugin, judge) = (self.plugin, self.judge);
        let own = plugin.name.as_ref().map(|name| need.sent.join(name));
        let own = own.map(|path| Need { view: need.view, source: path.clone(), sent: path });
        let result = judge.check(plugin.namespace, &need);
        let Ok(Some(Cause { code, bind: None, .. })) = result else {
            return self.add(Severity::Error, need, result);
        };
        if let Some(own) = own.filter(|own| judge.bind_for(plugin.namespace, own).is_some()) {
            let own_result = judge.check(plugin.namespace, &own);
            self.add(Severity::Error, own, own_result);
            return self.add_note(
                need,
                result,
                "That is enough unless the driver has raw block volumes",
            );
        }
        let is_staging =
            |it: &ParsedPath| it.role() == Role::Staging && it.plugin() == plugin.name.as_deref();
        let has_staged = need.view.volumes().any(|(_, parsed)| is_staging(parsed))
            || plugin.namespace.csi_mounts().any(|(_, parsed)| is_staging(parsed));
        if plugin.stages == Some(true) || has_staged || code == "plugin-bind-too-narrow" {
            self.add(Severity::Error, need, result);
        } else if let Some(first) = self.faults.first().filter(|first| first.cause.code == code) {
            self.add(first.severity, need, result);
        } else {
            self.add_note(
                need,
                result,
                "That matters only if the driver stages volumes, and it has not said",
            );
        }
    }

    fn add_note(
        &mut self,
        need: Need<'a, 't>,
        result: Result<Option<Cause<'t>>, String>,
        note: &str,
    ) {
        let with_note =
            |cause: Cause<'t>| Cause { message: format!("{}. {note}", cause.message), ..cause };
        self.add(Severity::Info, need, result.map(|cause| cause.map(with_note)));
    }

    /// Replaces the symptoms with their cause, if the manifest was written for another root.
    fn blame_wrong_root(&mut self, root: &Root, sent_root: &Path) {
        let (node, plugin) = (self.node, self.plugin);
        let is_other = |path: &&Path| {
            node.root_at(Orchestrator::Kubelet, path).is_none_or(|it| !std::ptr::eq(it, root))
        };
        let Some(other) = plugin.given_roots().find(is_other) else { return };
        let (wrong, right) = (printable(other), printable(sent_root));
        let is_symptom = |fault: &&mut Fault<'_, '_>| {
            matches!(fault.cause.code, "plugin-bind-missing" | "plugin-bind-wrong-source")
        };
        for fault in
            self.faults.iter_mut().filter(is_symptom).filter(|it| it.severity == Severity::Error)
        {
            fault.cause.code = "plugin-wrong-root";
            fault.cause.message =
                format!("it is given the directories of {wrong}, but kubelet's root is {right}");
            fault.fix = Some(roots::replace_root(other, sent_root));
        }
    }

    fn nomad(&mut self) {
        let plugin = self.plugin;
        let binds =
            plugin.binds.iter().filter(|(_, it)| it.kind() == DirectoryKind::NomadPluginRoot);
        if binds.clone().next().is_some() {
            return binds.for_each(|(mount, directory)| self.given_bind(*mount, directory));
        }
        let root =
            plugin.socket_root.as_ref().and_then(|it| self.node.root_at(Orchestrator::Nomad, it));
        let Some(root) = root else { return };
        // Only the job says which plugin this is, and where it expects Nomad's directory.
        let source =
            root.main_directory().join("TYPE").join(plugin.name.as_deref().unwrap_or("ID"));
        let need =
            Need { view: self.node.view_of(root), source, sent: PathBuf::from("/local/csi") };
        let message = format!(
            "it has no bind mount of its directory under {}",
            printable(&root.main_directory())
        );
        let fix = Some(csipath::shared::add_bind(Orchestrator::Nomad, &need.source, &need.sent));
        let cause = Cause { code: "plugin-bind-missing", message, bind: None };
        self.faults.push(Fault { severity: Severity::Error, need, cause, fix });
    }

    /// Checks a bind mount whose destination is taken to be right.
    fn given_bind(&mut self, mount: Mount<'t>, directory: &Directory) {
        let (node, plugin) = (self.node, self.plugin);
        let only_receives = mount.propagation().is_slave() && !mount.propagation().is_shared();
        // Backup agents and log shippers mount kubelet's directories too, and only need to read them.
        let severity = match directory.kind() {
            _ if mount.flags().contains(Flags::READ_ONLY) => return,
            _ if plugin.is_certain() => Severity::Error,
            DirectoryKind::KubeletPods if only_receives && mount.covered_by().is_none() => {
                Severity::Info
            }
            _ => Severity::Warning,
        };
        let mut given =
            plugin.given_roots().filter_map(|it| node.root_at(directory.orchestrator(), it));
        let view = given.next().map_or(node.host(), |root| node.view_of(root));
        let below = (directory.kind() == DirectoryKind::KubeletRoot).then_some("pods");
        let join = |path: &Path| below.iter().fold(path.to_owned(), |path, name| path.join(name));
        let mut need = Need {
            view,
            source: join(directory.path().as_path()),
            sent: join(mount.mount_point()),
        };
        let result = match self.nomad_base().filter(|base| *base != need.sent) {
            Some(base) => {
                need.sent = base;
                self.judge.check(plugin.namespace, &need)
            }
            None => self.judge.check_propagation(plugin.namespace, &need, mount),
        };
        self.add(severity, need, result);
    }

    /// Returns where a Nomad plugin has been told to mount, if that is outside all its bind mounts.
    fn nomad_base(&self) -> Option<PathBuf> {
        let plugin = self.plugin;
        let mut mounts =
            plugin.namespace.table.iter().filter(|_| plugin.orchestrator == Orchestrator::Nomad);
        mounts.find_map(|mount| {
            let parsed = csipath::parse(mount.mount_point()).into_iter().next()?;
            let is_sent = parsed.side() == Side::Plugin && parsed.role() == Role::Target;
            let is_bound =
                plugin.binds.iter().any(|(bind, _)| parsed.path().starts_with(bind.mount_point()));
            parsed.root().filter(|_| is_sent && !is_bound).map(Path::to_owned)
        })
    }

    fn report(mut self, outcome: &mut Outcome) {
        let (node, plugin) = (self.node, self.plugin);
        if self.faults.is_empty() && self.unknown.is_empty() {
            return;
        }
        let (label, daemon) =
            (node.container_label(plugin.namespace), messages::daemon(plugin.orchestrator));
        for reason in &self.unknown {
            let what = format!("whether the mounts of {} reach {daemon}: {reason}", label.text);
            outcome.report.push_unchecked(what);
        }
        // A covered bind and the one that replaces it have the same path.
        let mut seen = HashSet::new();
        self.faults.retain(|fault| seen.insert((fault.cause.code, fault.need.sent.clone())));
        let is_known = |fault: &&Fault<'_, '_>| {
            plugin.orchestrator != Orchestrator::Nomad
                || plugin.name.is_some()
                || fault.fix.is_none()
        };
        for fault in self.faults.iter().filter(|it| it.severity == Severity::Error).filter(is_known)
        {
            outcome.faults.missing_binds.push(MissingBind {
                code: fault.cause.code,
                plugin: node.process(plugin.namespace),
                orchestrator: node.process(fault.need.view.namespace),
                source: node.resolve(fault.need.view.namespace, &fault.need.source),
                destination: node.resolve(plugin.namespace, &fault.need.sent),
            });
        }
        let subject = match &plugin.name {
            Some(id) => format!(
                "the volumes of plugin {} in {}",
                printable(node.plugin_name(id)),
                label.text
            ),
            None if plugin.is_certain() => format!("the volumes of the plugin in {}", label.text),
            None => format!("if {} is a CSI plugin, its volumes", label.text),
        };
        let kind = |fault: &Fault<'_, '_>| (fault.cause.code, fault.severity);
        self.faults.sort_by_key(kind);
        for faults in self.faults.chunk_by(|one, next| kind(one) == kind(next)) {
            let mut finding = label.add_to(self.describe(&subject, faults));
            if let Some(name) = &plugin.name {
                finding = finding.with_detail("plugin", name);
            }
            outcome.report.push(finding);
        }
    }

    fn may_be_repaired(&self, Fault { need, cause, fix, .. }: &Fault<'a, 't>) -> bool {
        fix.is_none()
            && cause.code != "plugin-bind-read-only"
            && bind_fixes::unshared_holder(self.node, need.view, &need.source).is_none()
    }

    /// Describes the faults of one kind.
    fn describe(&self, subject: &str, faults: &[Fault<'a, 't>]) -> Finding {
        let (node, plugin, first) = (self.node, self.plugin, &faults[0]);
        let mut causes: Vec<_> = faults.iter().map(|fault| &*fault.cause.message).collect();
        let change = |it: &Fault<'a, 't>| {
            it.fix.clone().unwrap_or_else(|| bind_fixes::change(node, plugin, &it.need, &it.cause))
        };
        let mut fixes: Vec<_> = faults.iter().map(change).collect();
        let mut paths: Vec<_> = faults
            .iter()
            .map(|it| it.cause.bind.map_or(&*it.need.sent, Mount::mount_point))
            .collect();
        causes.dedup();
        fixes.dedup();
        paths.dedup();
        let verb = if first.severity == Severity::Info { "may" } else { "will" };
        let message = format!(
            "{subject} {verb} not reach {}: {}",
            messages::daemon(plugin.orchestrator),
            causes.join("; ")
        );
        let mut fix = fixes.join(". Also, ");
        if first.severity == Severity::Error && faults.iter().all(|it| self.may_be_repaired(it)) {
            fix += ". Until then, `nodekit repair` can give the running plugin its bind mount";
        }
        if first.fix.is_none() {
            fix += &bind_fixes::nomad_cures(plugin, &first.need, &first.cause);
        }
        let finding = Finding::new(first.severity, first.cause.code, message).with_fix(fix);
        paths.into_iter().fold(finding, Finding::with_path)
    }
}
