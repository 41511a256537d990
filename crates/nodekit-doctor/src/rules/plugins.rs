//! Plugins whose mounts will not reach the host.

use std::cell::LazyCell;
use std::path::Path;

use csipath::{Directory, DirectoryKind};
use mountns::{Flags, Mount, Predictor};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Report, Severity, Verdict};

use super::nomad_cures;
use crate::host::{Container, Host, attached_to, is_stacked, source_of};

/// Returns a container's bind mounts of the directories in which plugins mount volumes.
pub(crate) fn volume_binds<'t>(
    host: &Host<'t>,
    container: &'t Container,
) -> Vec<(Mount<'t>, Directory)> {
    let mut binds = Vec::new();
    for mount in container.table.iter() {
        if let Some(directory) = host.plugin_directory(mount)
            && !is_inherited(host, mount)
            && mount.covered_by().is_none_or(|top| source_of(top) != source_of(mount))
        {
            binds.push((mount, directory));
        }
    }
    binds
}

/// Returns whether a container's mount is only a copy of one of the host's. A service with a copy of
/// the host's whole tree has such mounts, and so does a monitoring agent with a bind mount of `/`.
fn is_inherited<'t>(host: &Host<'t>, mount: Mount<'t>) -> bool {
    let position = |mount| (attached_to(mount), is_stacked(mount));
    host.with_source_of(mount).iter().any(|on_host| position(*on_host) == position(mount))
}

/// Returns the name of the driver whose socket directory, `<kubelet root>/plugins/<driver>`, is
/// mounted in the container.
fn kubelet_driver<'t>(host: &Host<'t>, container: &'t Container) -> Option<String> {
    container.table.iter().flat_map(|mount| host.paths_to(mount)).find_map(|path| {
        let plugins = Directory::given_to_plugin(path.parent()?)?;
        let name = path.file_name()?.to_str().filter(|name| *name != "kubernetes.io")?;
        (plugins.kind() == DirectoryKind::KubeletPlugins && path.parent()?.ends_with("plugins"))
            .then(|| name.to_owned())
    })
}

/// Returns how serious it is if this bind mount does not propagate to the host. Backup agents and
/// log shippers mount kubelet's directories too, and they only need to read them.
fn severity(mount: Mount<'_>, directory: &Directory, is_plugin: bool) -> Option<Severity> {
    let only_receives = mount.propagation().is_slave() && !mount.propagation().is_shared();
    match directory.kind() {
        _ if mount.flags().contains(Flags::READ_ONLY) => None,
        _ if is_plugin => Some(Severity::Error),
        DirectoryKind::KubeletPods if only_receives && mount.covered_by().is_none() => {
            Some(Severity::Info)
        }
        _ => Some(Severity::Warning),
    }
}

/// The bind mounts of one container that fail to propagate for the same reason.
struct Fault<'t> {
    severity: Severity,
    cause: Finding,
    mount_points: Vec<&'t Path>,
    /// The lines that follow the fix.
    cures: String,
}

pub(crate) fn check<'t>(host: &Host<'t>, containers: &'t [Container]) -> Report {
    let mut report = Report::new();
    let tables = containers.iter().map(|container| &container.table).chain([host.table]);
    let predictor = LazyCell::new(|| Predictor::new(tables));
    for container in containers {
        let binds = volume_binds(host, container);
        if binds.is_empty() {
            continue;
        }
        let plugin = binds.iter().find_map(|(_, directory)| directory.plugin().map(str::to_owned));
        let plugin = plugin.or_else(|| kubelet_driver(host, container));
        let is_plugin = plugin.is_some()
            || binds.iter().any(|(_, directory)| directory.kind() == DirectoryKind::KubeletPlugins);
        let mut faults: Vec<Fault<'_>> = Vec::new();
        for (mount, directory) in binds {
            let Some(severity) = severity(mount, &directory, is_plugin) else { continue };
            match find_cause(&predictor, host, container, mount, &directory) {
                Ok(None) => {}
                Ok(Some(cause)) => {
                    let cures = nomad_cures::for_bind(container, mount, &directory);
                    let mount_points = vec![mount.mount_point()];
                    add_fault(&mut faults, Fault { severity, cause, mount_points, cures });
                }
                Err(reason) => report.push_unchecked(format!(
                    "whether the mounts of {} reach the host: {reason}",
                    container.name
                )),
            }
        }
        for fault in faults {
            report.push(describe(fault, &container.name, plugin.as_deref(), is_plugin));
        }
    }
    report
}

fn add_fault<'t>(faults: &mut Vec<Fault<'t>>, new: Fault<'t>) {
    if let Some(same) = faults.iter_mut().find(|fault| fault.cause.code() == new.cause.code()) {
        same.severity = new.severity.max(same.severity);
        // A covered bind and the one that replaces it have the same path.
        for path in new.mount_points {
            if !same.mount_points.contains(&path) {
                same.mount_points.push(path);
            }
        }
    } else {
        faults.push(new);
    }
}

/// Returns why a volume that is mounted under this bind mount would not appear in the host's
/// directory, or `None` if it would. The error says why the tables cannot tell.
fn find_cause<'t>(
    predictor: &Predictor<'t>,
    host: &Host<'t>,
    container: &'t Container,
    mount: Mount<'t>,
    directory: &Directory,
) -> Result<Option<Finding>, String> {
    let volume =
        if directory.kind() == DirectoryKind::KubeletRoot { "pods/volume" } else { "volume" };
    let reach = predictor.reach(&container.table, mount.mount_point().join(volume), host.table);
    let expected = directory.path().as_path().join(volume);
    match (reach.verdict(), mount.covered_by()) {
        (Verdict::Unknown, _) => {
            Err(reach.finding().map(Finding::message).unwrap_or_default().to_owned())
        }
        // The mount that covers it does propagate to the host, but to another path.
        (Verdict::Yes, Some(cover)) if reach.appears_at().all(|path| path != expected) => {
            let (under, over) = (printable(mount.mount_point()), printable(cover.mount_point()));
            let message = format!(
                "{under} is covered by the later mount {over}, so volumes appear under the source \
                 of {over} instead"
            );
            let fix = format!("mount {over} before {under}, and give {over} the option rprivate");
            Ok(Some(Finding::new(Severity::Error, "mount-covered", message).with_fix(fix)))
        }
        _ => Ok(reach.finding().cloned()),
    }
}

fn describe(fault: Fault<'_>, container: &str, plugin: Option<&str>, is_plugin: bool) -> Finding {
    let Fault { severity, cause, mount_points, cures } = fault;
    let subject = match plugin {
        Some(plugin) => format!("the volumes of plugin {} in {container}", printable(plugin)),
        None if is_plugin => format!("the volumes of the plugin in {container}"),
        None => format!("if {container} is a CSI plugin, its volumes"),
    };
    let message = format!("{subject} will not reach the host: {}", cause.message());
    let mut fix = cause.fix().unwrap_or_default().to_owned();
    for other in &mount_points[1..] {
        fix += &format!(". Do the same for {}", printable(other));
    }
    let mut finding = Finding::new(severity, cause.code(), message).with_fix(fix + &cures);
    finding = finding.with_detail("container", container);
    if let Some(plugin) = plugin {
        finding = finding.with_detail("plugin", plugin);
    }
    mount_points.into_iter().fold(finding, Finding::with_path)
}
