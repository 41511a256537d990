//! Plugins whose mounts will not reach the host.

use std::cell::LazyCell;
use std::path::Path;

use csipath::{Directory, DirectoryKind};
use mountns::{Flags, Mount, Predictor};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Report, Severity, Verdict};

use super::Container;
use super::host::{Host, is_stacked, spot_of};

/// A container's binds of directories in which plugins mount volumes.
pub(super) fn binds<'t>(host: &Host<'t>, container: &'t Container) -> Vec<(Mount<'t>, Directory)> {
    // A service with a copy of the host's tree, or a monitor with a bind of `/`, has the directory
    // only because it came along.
    let came_along = |mount: Mount<'t>| {
        let place = |mount| (spot_of(mount), is_stacked(mount));
        host.showing(mount.device(), mount.root()).iter().any(|ours| place(*ours) == place(mount))
    };
    let is_rebound = |mount: Mount<'t>| {
        mount
            .covered_by()
            .is_some_and(|top| (top.device(), top.root()) == (mount.device(), mount.root()))
    };
    let binds =
        container.table.iter().filter_map(|mount| Some((mount, host.plugin_directory(mount)?)));
    binds.filter(|(mount, _)| !came_along(*mount) && !is_rebound(*mount)).collect()
}

/// The driver whose socket directory, `<kubelet root>/plugins/<driver>`, a container is given.
fn kubelet_driver<'t>(host: &Host<'t>, container: &'t Container) -> Option<String> {
    container.table.iter().flat_map(|mount| host.paths_to(mount)).find_map(|path| {
        let plugins = Directory::given_to_plugin(path.parent()?)?;
        let name = path.file_name()?.to_str().filter(|name| *name != "kubernetes.io")?;
        (plugins.kind() == DirectoryKind::KubeletPlugins && path.parent()?.ends_with("plugins"))
            .then(|| name.to_owned())
    })
}

/// Backup agents and log shippers are given kubelet's directories too, and need no more than to read.
fn severity(mount: Mount<'_>, directory: &Directory, is_surely_a_plugin: bool) -> Option<Severity> {
    let only_receives = mount.propagation().is_slave() && !mount.propagation().is_shared();
    match directory.kind() {
        _ if mount.flags().contains(Flags::READ_ONLY) => None,
        _ if is_surely_a_plugin => Some(Severity::Error),
        DirectoryKind::KubeletPods if only_receives && mount.covered_by().is_none() => {
            Some(Severity::Info)
        }
        _ => Some(Severity::Warning),
    }
}

pub(super) fn check<'t>(host: &Host<'t>, containers: &'t [Container]) -> Report {
    let mut report = Report::new();
    let predictor =
        LazyCell::new(|| Predictor::new(containers.iter().map(|c| &c.table).chain([host.table])));
    for container in containers {
        let binds = binds(host, container);
        if binds.is_empty() {
            continue;
        }
        let plugin = binds.iter().find_map(|(_, directory)| directory.plugin().map(str::to_owned));
        let plugin = plugin.or_else(|| kubelet_driver(host, container));
        let is_sure = plugin.is_some()
            || binds.iter().any(|(_, d)| d.kind() == DirectoryKind::KubeletPlugins);
        let mut faults: Vec<(Severity, Finding, Vec<&Path>)> = Vec::new();
        for (mount, directory) in &binds {
            let Some(severity) = severity(*mount, directory, is_sure) else { continue };
            let fault = match fault(&predictor, host, container, *mount, directory) {
                Ok(None) => continue,
                Ok(Some(fault)) => fault,
                Err(unknown) => {
                    report.push_unchecked(format!(
                        "whether the mounts of {} reach the host: {unknown}",
                        container.name
                    ));
                    continue;
                }
            };
            match faults.iter_mut().find(|(_, first, _)| first.code() == fault.code()) {
                Some((worst, _, mounts)) => {
                    *worst = severity.max(*worst);
                    mounts.push(mount.mount_point());
                }
                None => faults.push((severity, fault, vec![mount.mount_point()])),
            }
        }
        let finding = |(severity, fault, mounts): (_, Finding, Vec<_>)| {
            describe(severity, &fault, &mounts, container, plugin.as_deref(), is_sure)
        };
        report.extend(faults.into_iter().map(finding));
    }
    report
}

/// Why a volume mounted under this bind would not appear in the host's directory.
fn fault<'t>(
    predictor: &Predictor<'t>,
    host: &Host<'t>,
    container: &'t Container,
    mount: Mount<'t>,
    directory: &Directory,
) -> Result<Option<Finding>, String> {
    let volume =
        if directory.kind() == DirectoryKind::KubeletRoot { "pods/volume" } else { "volume" };
    let reach = predictor.reach(&container.table, mount.mount_point().join(volume), host.table);
    let wanted = directory.path().as_path().join(volume);
    match (reach.verdict(), mount.covered_by()) {
        (Verdict::Unknown, _) => {
            Err(reach.finding().map(Finding::message).unwrap_or_default().to_owned())
        }
        // What covers it does reach the host, but somewhere else.
        (Verdict::Yes, Some(cover)) if reach.appears_at().all(|path| path != wanted) => {
            let (under, over) = (printable(mount.mount_point()), printable(cover.mount_point()));
            let message = format!(
                "{under} is covered by the later mount {over}, so volumes land under that one's source"
            );
            let fix = format!("mount {over} before {under}, and with rprivate");
            Ok(Some(Finding::new(Severity::Error, "mount-covered", message).with_fix(fix)))
        }
        _ => Ok(reach.finding().cloned()),
    }
}

fn describe(
    severity: Severity,
    fault: &Finding,
    mounts: &[&Path],
    container: &Container,
    plugin: Option<&str>,
    is_sure: bool,
) -> Finding {
    let (name, mut fix) = (&container.name, fault.fix().unwrap_or_default().to_owned());
    let who = match plugin {
        Some(plugin) => format!("the volumes of plugin {} in {name}", printable(plugin)),
        None if is_sure => format!("the volumes of the plugin in {name}"),
        None => format!("if {name} is a CSI plugin, its volumes"),
    };
    for other in &mounts[1..] {
        fix += &format!("; likewise for {}", printable(other));
    }
    let message = format!("{who} will not reach the host: {}", fault.message());
    let finding =
        Finding::new(severity, fault.code(), message).with_fix(fix).with_detail("container", name);
    let finding = mounts.iter().fold(finding, Finding::with_path);
    plugin.into_iter().fold(finding, |finding, plugin| finding.with_detail("plugin", plugin))
}
