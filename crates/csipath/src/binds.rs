//! Following paths through a container's binds, and checking those against what it needs.

use std::path::{Path, PathBuf};

use nodekit_types::text::printable;
use nodekit_types::{BindRequest, Finding, MountPropagation, Severity};

use crate::path::{is_within, rebase};
use crate::{Error, ErrorKind, HostPath, PluginPath, Result};

pub(crate) fn devices() -> BindRequest {
    BindRequest::new("/dev", "/dev", MountPropagation::None)
}

/// The place in the list of the bind that shows `path`: a later bind covers an earlier one.
fn holder(binds: &[BindRequest], path: &Path) -> Option<usize> {
    binds.iter().rposition(|bind| is_within(path, bind.destination()))
}

fn source_of(bind: &BindRequest, path: &Path) -> Option<PathBuf> {
    rebase(path, bind.destination(), bind.source())
}

fn outside(path: &Path, other_side: &str, directories: Vec<&Path>) -> Error {
    let list: Vec<_> = directories.iter().map(|path| printable(path).to_string()).collect();
    let shared = if list.is_empty() { "nothing".into() } else { list.join(", ") };
    let message = format!(
        "{other_side} does not see {}: what the plugin and the host share is {shared}",
        printable(path)
    );
    Error::new(ErrorKind::NotFound, message).at(path)
}

pub(crate) fn to_host(binds: &[BindRequest], path: &PluginPath) -> Result<HostPath> {
    let path = path.as_path();
    match holder(binds, path).and_then(|place| source_of(&binds[place], path)) {
        Some(host) => HostPath::new(host),
        None => Err(outside(path, "the host", binds.iter().map(|b| b.destination()).collect())),
    }
}

pub(crate) fn to_plugin(binds: &[BindRequest], path: &HostPath) -> Result<PluginPath> {
    let path = path.as_path();
    match binds.iter().find_map(|bind| rebase(path, bind.source(), bind.destination())) {
        Some(inside) => PluginPath::new(inside),
        None => Err(outside(path, "the plugin", binds.iter().map(|b| b.source()).collect())),
    }
}

/// What is wrong with how `given` provides `needed`.
pub(crate) fn check(needed: &BindRequest, given: &[BindRequest]) -> Vec<Finding> {
    let (source, destination) = (needed.source(), needed.destination());
    let (from, at) = (printable(source), printable(destination));
    let error = |code, message: String, fix: String| {
        Finding::new(Severity::Error, code, message).with_fix(fix).with_path(destination)
    };
    let provide = match needed.propagation() {
        MountPropagation::None => format!("bind the host's {from} at {at}"),
        propagation => format!("bind the host's {from} at {at}, with {propagation} propagation"),
    };
    let provides = |bind: &BindRequest| source_of(bind, destination).as_deref() == Some(source);

    let holder = holder(given, destination);
    let Some(place) = holder.filter(|place| provides(&given[*place])) else {
        let holder = holder.map(|place| &given[place]);
        if let Some(cover) = holder.filter(|_| given.iter().any(provides)) {
            let cover = printable(cover.destination());
            let message = format!("the bind at {cover} is made later, and hides {at}");
            return vec![error("plugin-bind-hidden", message, format!("bind {cover} before {at}"))];
        }
        let (code, message) = why_absent(needed, holder, given);
        return vec![error(code, message, provide)];
    };

    let mut findings = Vec::new();
    let bind = &given[place];
    if bind.propagation() < needed.propagation() {
        let message = format!(
            "the bind at {} has propagation {}, so what the plugin mounts in {at} never reaches \
             the host, and workloads write to the node's own disk",
            printable(bind.destination()),
            bind.propagation()
        );
        findings.push(error("plugin-bind-not-bidirectional", message, provide));
    }
    if bind.is_read_only() {
        let message = format!("{at} is read-only, so the plugin can make nothing in it");
        findings.push(error("plugin-bind-read-only", message, "make the bind writable".into()));
    }
    let parent = self::holder(&given[..place], bind.destination()).map(|place| &given[place]);
    if let Some(parent) =
        parent.filter(|parent| parent.propagation() == MountPropagation::Bidirectional)
        && needed.propagation() == MountPropagation::Bidirectional
        && !provides(parent)
    {
        let (above, copy) = (printable(parent.destination()), printable(parent.source()));
        let message = format!(
            "{at} lies in the bidirectional bind {above}, so each volume also appears under the \
             host's {copy}, and is emptied if that directory is deleted"
        );
        findings.push(error("plugin-bind-leaks", message, format!("make {above} rprivate")));
    }
    findings
}

/// Names the nearest miss among binds of which none provides `needed`.
fn why_absent(
    needed: &BindRequest,
    holder: Option<&BindRequest>,
    given: &[BindRequest],
) -> (&'static str, String) {
    let (source, destination) = (needed.source(), needed.destination());
    let (from, at) = (printable(source), printable(destination));
    let elsewhere = given.iter().find_map(|b| rebase(source, b.source(), b.destination()));
    let part = given.iter().find(|bind| {
        rebase(bind.destination(), destination, source).as_deref() == Some(bind.source())
    });
    if let Some(part) = part {
        let part = printable(part.destination());
        ("plugin-bind-too-narrow", format!("the plugin has only {part}, and needs all of {at}"))
    } else if let Some(elsewhere) = elsewhere {
        let elsewhere = printable(&elsewhere);
        let message = format!("the plugin has the host's {from} at {elsewhere}, not at {at}");
        ("plugin-bind-wrong-destination", message)
    } else if let Some(other) = holder.and_then(|bind| source_of(bind, destination)) {
        let message = format!("the plugin's {at} is the host's {}, not {from}", printable(&other));
        ("plugin-bind-wrong-source", message)
    } else {
        ("plugin-bind-missing", format!("no bind gives the plugin the host's {from}"))
    }
}

/// A note if `given` leaves out the host's devices, which only some plugins need.
pub(crate) fn check_devices(given: &[BindRequest]) -> Option<Finding> {
    holder(given, Path::new("/dev")).is_none().then(|| {
        let message =
            "the plugin lacks the host's /dev, so it sees no disk attached after it starts";
        Finding::new(Severity::Info, "plugin-lacks-devices", message)
            .with_fix("bind /dev at /dev if the plugin uses block devices")
    })
}
