//! Recognizes a Kubernetes CSI node plugin, and checks its binds of kubelet's directories.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use csipath::kubelet::Layout as KubeletLayout;
use csipath::{Directory, DirectoryKind, Orchestrator};
use nodekit_types::MountPropagation::Bidirectional;
use nodekit_types::text::printable;
use nodekit_types::{BindRequest, Finding, Severity};

use super::Checker;
use crate::layout::{Layout, clean};
use crate::model::FileState;
use crate::startup::mentions_csi;

const DEFAULT_ROOT: &str = "/var/lib/kubelet";

/// Parts of the names of the containers that share a plugin's socket, and mount nothing.
const SIDECARS: [&str; 7] =
    ["registrar", "liveness", "provisioner", "attacher", "resizer", "snapshotter", "monitor"];

/// How many of the process's sockets are followed through the binds.
const MAX_SOCKETS: usize = 16;

/// Returns kubelet's root according to the files, such as `/etc/hosts`, that it gives every pod.
fn root_of_pod_files(binds: &[BindRequest]) -> Option<PathBuf> {
    binds.iter().find_map(|bind| {
        let pod = Directory::deleted_above(bind.source())?;
        let root = pod.path().as_path().ancestors().nth(2)?;
        (pod.kind() == DirectoryKind::KubeletPod).then(|| root.to_owned())
    })
}

/// Returns kubelet's root, if `path` is at or below a plugin's own directory `ROOT/plugins/NAME`.
fn root_above_socket<'p>(path: &'p Path, known_root: Option<&Path>) -> Option<&'p Path> {
    path.ancestors().filter(|it| !it.ends_with("kubernetes.io")).find_map(|directory| {
        let plugins = directory.parent().filter(|parent| parent.ends_with("plugins"))?;
        let root = plugins.parent()?;
        (Some(root) == known_root || Directory::given_to_plugin(plugins).is_some()).then_some(root)
    })
}

fn is_for_volumes(bind: &BindRequest) -> bool {
    let directory = Directory::given_to_plugin(bind.source());
    !bind.is_read_only() && directory.is_some_and(|it| it.orchestrator() == Orchestrator::Kubelet)
}

/// Returns kubelet's root, if the config is that of a CSI node plugin.
fn plugin_root(layout: &Layout, binds: &[BindRequest]) -> Option<PathBuf> {
    let (process, pod) = (layout.startup.process.as_ref(), layout.startup.pod.as_ref());
    let known_root = root_of_pod_files(binds);
    let on_host = |socket: &PathBuf| {
        let in_bind = |bind: &BindRequest| {
            Some(bind.source().join(socket.strip_prefix(bind.destination()).ok()?))
        };
        Some((binds.iter().rev().find_map(in_bind)?, socket.clone()))
    };
    let sockets = process.iter().flat_map(|it| &it.sockets).take(MAX_SOCKETS).filter_map(on_host);
    let directories = binds.iter().map(|it| (it.source().to_owned(), it.destination().to_owned()));

    let program = process.and_then(|it| it.program.as_deref()?.file_name()?.to_str());
    let names = pod.iter().flat_map(|it| [it.container.as_str(), &it.image]).chain(program);
    // Drivers for dynamic resource allocation have a directory in `plugins` too.
    let is_csi = process.is_some_and(|it| it.mentions_csi) || names.clone().any(mentions_csi);
    let root = directories.chain(sockets).find_map(|(host, inside)| {
        let root = root_above_socket(&host, known_root.as_deref())?;
        let paths = [host.strip_prefix(root).ok()?, &inside];
        (is_csi || paths.iter().any(|it| mentions_csi(&it.to_string_lossy()))).then(|| root.into())
    })?;

    let is_sidecar = process.is_some_and(|it| it.has_csi_address)
        || names.into_iter().any(|name| SIDECARS.iter().any(|part| name.contains(part)));
    let mut for_volumes = binds.iter().filter(|bind| is_for_volumes(bind));
    let is_plugin = match is_sidecar {
        true => for_volumes.any(|bind| bind.propagation() == Bidirectional),
        false => process.is_none_or(|it| it.may_mount) || for_volumes.next().is_some(),
    };
    is_plugin.then(|| known_root.unwrap_or(root))
}

/// Returns what csipath finds, without its note on `/dev`, which many plugins do not need.
fn faults(root: &Path, binds: &[BindRequest]) -> Vec<Finding> {
    // The volumes' directories do not depend on the driver's name.
    let report = KubeletLayout::new(root, "driver").map(|layout| layout.check_binds(binds));
    let findings = report.iter().flat_map(|report| report.findings());
    findings.filter(|finding| finding.severity() > Severity::Info).cloned().collect()
}

/// Returns the binds as they were asked for, if [`DEFAULT_ROOT`] is a symlink to `root`.
fn before_resolving(root: &Path, binds: &[BindRequest]) -> Vec<BindRequest> {
    let restore = |bind: &BindRequest| match bind.source().strip_prefix(root) {
        Ok(rest) => {
            let source = clean(&Path::new(DEFAULT_ROOT).join(rest));
            BindRequest::new(source, bind.destination(), bind.propagation())
                .read_only(bind.is_read_only())
        }
        Err(_) => bind.clone(),
    };
    binds.iter().map(restore).collect()
}

fn pod_spec_fix(code: &str, required: &Path, binds: &[BindRequest], container: &str) -> String {
    let bind = binds.iter().rfind(|bind| required.starts_with(bind.destination()));
    let mount_path = printable(bind.map_or(required, BindRequest::destination));
    let mount = format!("the volumeMount with `mountPath: {mount_path}`");
    let path = printable(required);
    match code {
        "plugin-bind-not-bidirectional" => format!(
            "in {container}, set `mountPropagation: Bidirectional` on {mount}. That requires \
             `privileged: true`"
        ),
        "plugin-bind-read-only" => format!("in {container}, remove `readOnly: true` from {mount}"),
        "plugin-bind-hidden" => format!("in {container}, remove {mount}"),
        "plugin-bind-leaks" => format!(
            "in {container}, remove `mountPropagation: Bidirectional` from the volumeMount that \
             contains {path}"
        ),
        _ => format!(
            "give {container} a volume with `hostPath: {{path: {path}}}`, and a volumeMount of it \
             with `mountPath: {path}` and `mountPropagation: Bidirectional`"
        ),
    }
}

/// Returns how grave it is that a plugin lacks the staging directory, which a plugin that does not
/// stage has no use for. One that is given the host's devices nearly always stages.
fn staging_severity(staging: &Path, binds: &[BindRequest]) -> Severity {
    let is_drivers_own = |bind: &BindRequest| {
        bind.source().parent() == Some(staging)
            && bind.source() == bind.destination()
            && bind.propagation() == Bidirectional
    };
    let suggests_staging = |bind: &BindRequest| {
        bind.source() == Path::new("/dev") || bind.source().starts_with(staging)
    };
    match binds.iter().any(suggests_staging) && !binds.iter().any(is_drivers_own) {
        true => Severity::Warning,
        false => Severity::Info,
    }
}

impl Checker<'_> {
    /// The binds, each with the propagation that it asks for or else inherits. Other rules report
    /// one that does not get what it asks for.
    fn binds(&self) -> Vec<BindRequest> {
        let mounts = self.layout.mounts.iter().zip(&self.runs[0].outcomes);
        let binds = mounts.filter(|(entry, _)| entry.is_bind()).map(|(entry, outcome)| {
            let propagation = entry.direction().unwrap_or(outcome.propagation);
            BindRequest::new(clean(&entry.source), entry.target(), propagation)
                .read_only(entry.is_read_only())
        });
        binds.collect()
    }

    fn container_name(&self) -> String {
        match &self.layout.startup.pod {
            Some(it) if !it.container.is_empty() && !it.pod.is_empty() => format!(
                "the container {} of the pod {}/{}",
                printable(&it.container),
                printable(&it.namespace),
                printable(&it.pod)
            ),
            _ => "the plugin's container".to_owned(),
        }
    }

    pub(super) fn check_kubernetes_plugin(&mut self) {
        let mut binds = self.binds();
        let Some(mut root) = plugin_root(self.layout, &binds) else { return };
        // The engine resolves symlinks in a source, and kubelet sends its root as it was given.
        let (default, unresolved) = (Path::new(DEFAULT_ROOT), before_resolving(&root, &binds));
        let mut doubt = "";
        if faults(default, &unresolved).len() < faults(&root, &binds).len() {
            match self.inputs.environment.host().look_up(default) {
                (resolved, _) if resolved == root => {
                    self.unchecked.push(format!(
                        "whether kubelet's --root-dir is the symlink {DEFAULT_ROOT} (assumed: yes). \
                         If it is {}, each mountPath must start with that",
                        printable(&root)
                    ));
                    (root, binds) = (default.to_owned(), unresolved);
                }
                (_, FileState::Unknown) => {
                    doubt = ", unless kubelet's --root-dir is a symlink at /var/lib/kubelet";
                }
                _ => {}
            }
        }

        let (container, pods, mut fixes) =
            (self.container_name(), root.join("pods"), HashSet::new());
        for fault in faults(&root, &binds) {
            let Some(required) = fault.paths().next() else { continue };
            let is_absent =
                matches!(fault.code(), "plugin-bind-missing" | "plugin-bind-too-narrow");
            let (severity, note) = match required != pods && is_absent {
                true => (
                    staging_severity(required, &binds),
                    ". That matters if the plugin stages volumes",
                ),
                false if doubt.is_empty() => (fault.severity(), ""),
                false => (Severity::Warning, doubt),
            };
            let fix = pod_spec_fix(fault.code(), required, &binds, &container);
            // One volumeMount of kubelet's root serves both directories.
            if fixes.insert(fix.clone()) {
                let finding =
                    Finding::new(severity, fault.code(), [fault.message(), note].concat());
                self.findings.push(finding.with_path(required).with_fix(fix));
            }
        }
    }
}
