//! Translates paths through a container's bind mounts, and checks those against the required ones.
//!
//! Every list of bind mounts is in the order in which they are mounted.

use std::path::{Path, PathBuf};

use nodekit_types::text::printable;
use nodekit_types::{BindRequest, Finding, MountPropagation, Report, Severity};

use crate::path::{is_within, rebase};
use crate::{Error, ErrorKind, HostPath, PluginPath, Result};

pub(crate) fn dev() -> BindRequest {
    BindRequest::new("/dev", "/dev", MountPropagation::None)
}

/// Returns the bind mount that is visible at `path`, and those that were mounted before it.
fn visible_at<'a>(
    binds: &'a [BindRequest],
    path: &Path,
) -> Option<(&'a BindRequest, &'a [BindRequest])> {
    let index = binds.iter().rposition(|bind| is_within(path, bind.destination()))?;
    Some((&binds[index], &binds[..index]))
}

fn host_path(bind: &BindRequest, path: &Path) -> Option<PathBuf> {
    rebase(path, bind.destination(), bind.source())
}

fn plugin_path(binds: &[BindRequest], path: &Path) -> Option<PathBuf> {
    binds.iter().find_map(|bind| rebase(path, bind.source(), bind.destination()))
}

fn not_shared<'a>(path: &Path, side: &str, shared: impl Iterator<Item = &'a Path>) -> Error {
    let list: Vec<_> = shared.map(|path| printable(path).to_string()).collect();
    let (name, list) =
        (printable(path), if list.is_empty() { "nothing" } else { &list.join(", ") });
    let message = format!("{side} cannot see {name}: what the plugin and the host share is {list}");
    Error::new(ErrorKind::NotFound, message).with_path(path)
}

pub(crate) fn to_host(binds: &[BindRequest], PluginPath(path): &PluginPath) -> Result<HostPath> {
    let error = || not_shared(path, "the host", binds.iter().map(BindRequest::destination));
    let on_host = visible_at(binds, path).and_then(|(bind, _)| host_path(bind, path));
    HostPath::new(on_host.ok_or_else(error)?)
}

pub(crate) fn to_plugin(binds: &[BindRequest], HostPath(path): &HostPath) -> Result<PluginPath> {
    let error = || not_shared(path, "the plugin", binds.iter().map(BindRequest::source));
    PluginPath::new(plugin_path(binds, path).ok_or_else(error)?)
}

/// Reports each required bind mount that `given` does not provide correctly. It also notes if
/// `/dev` is missing, which only some plugins need.
pub(crate) fn check(required: &[BindRequest], given: &[BindRequest]) -> Report {
    let mut report: Report = required.iter().flat_map(|bind| check_one(bind, given)).collect();
    if visible_at(given, Path::new("/dev")).is_none() {
        let message =
            "without the host's /dev, the plugin cannot see disks attached after it starts";
        let finding = Finding::new(Severity::Info, "plugin-lacks-devices", message);
        report.push(finding.with_fix("bind /dev at /dev if the plugin uses block devices"));
    }
    report
}

/// Reports what keeps `given` from providing one required bind mount.
pub fn check_one(required: &BindRequest, given: &[BindRequest]) -> Vec<Finding> {
    let (source, destination) = (required.source(), required.destination());
    let (from, at) = (printable(source), printable(destination));
    let error = |code, message: String, fix: String| {
        Finding::new(Severity::Error, code, message).with_fix(fix).with_path(destination)
    };
    let fix = match required.propagation() {
        MountPropagation::None => format!("bind the host's {from} at {at}"),
        propagation => format!("bind the host's {from} at {at}, with {propagation} propagation"),
    };
    let provides = |bind: &BindRequest| host_path(bind, destination).as_deref() == Some(source);

    let (bind, earlier) = match visible_at(given, destination) {
        Some((bind, earlier)) if provides(bind) => (bind, earlier),
        Some((later, earlier)) if earlier.iter().any(provides) => {
            let later = printable(later.destination());
            let message = format!("the bind mount at {later} is mounted later, and hides {at}");
            return vec![error("plugin-bind-hidden", message, format!("bind {later} before {at}"))];
        }
        _ => {
            let (code, message) = explain_missing(required, given);
            return vec![error(code, message, fix)];
        }
    };

    let mut findings = Vec::new();
    if bind.propagation() < required.propagation() {
        let (bound_at, propagation) = (printable(bind.destination()), bind.propagation());
        let message = format!(
            "the bind mount at {bound_at} has propagation {propagation}, so the plugin's mounts \
             in {at} never reach the host, and workloads write to the node's own disk"
        );
        findings.push(error("plugin-bind-not-bidirectional", message, fix));
    }
    if bind.is_read_only() {
        let message = format!("{at} is read-only, so the plugin cannot create anything in it");
        findings.push(error("plugin-bind-read-only", message, "mount it read-write".into()));
    }
    if let Some((parent, _)) = visible_at(earlier, bind.destination())
        && parent.propagation() == MountPropagation::Bidirectional
        && required.propagation() == MountPropagation::Bidirectional
        && !provides(parent)
    {
        let (above, copy) = (printable(parent.destination()), printable(parent.source()));
        let message = format!(
            "{at} is inside the bidirectional bind mount {above}, so each volume is also mounted \
             under the host's {copy}, and loses its files if that directory is deleted"
        );
        findings.push(error("plugin-bind-leaks", message, format!("make {above} rprivate")));
    }
    findings
}

/// Returns the code and message for a required bind mount that none of `given` provides, based on
/// the one that comes closest.
fn explain_missing(required: &BindRequest, given: &[BindRequest]) -> (&'static str, String) {
    let (source, destination) = (required.source(), required.destination());
    let (from, at) = (printable(source), printable(destination));
    let is_subdirectory = |bind: &&BindRequest| {
        host_path(required, bind.destination()).as_deref() == Some(bind.source())
    };
    let visible = visible_at(given, destination);
    if let Some(part) = given.iter().find(is_subdirectory) {
        let part = printable(part.destination());
        ("plugin-bind-too-narrow", format!("the plugin has only {part}, and needs all of {at}"))
    } else if let Some(elsewhere) = plugin_path(given, source) {
        let elsewhere = printable(&elsewhere);
        let message = format!("the plugin has the host's {from} at {elsewhere}, not at {at}");
        ("plugin-bind-wrong-destination", message)
    } else if let Some(other) = visible.and_then(|(bind, _)| host_path(bind, destination)) {
        let message = format!("the plugin's {at} is the host's {}, not {from}", printable(&other));
        ("plugin-bind-wrong-source", message)
    } else {
        ("plugin-bind-missing", format!("the host's {from} is not mounted in the plugin"))
    }
}
