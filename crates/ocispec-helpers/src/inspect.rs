//! Finds the config in what a container tool's inspect command prints.

use crate::ErrorKind::Malformed;
use crate::Result;
use crate::json::{Node, Object};

/// Where the tools put the config: `crictl inspect` and `inspectp`, a part of their output, and
/// `ctr containers info` and `nerdctl inspect --mode=native`.
const WRAPPERS: [&[&str]; 3] = [&["info", "runtimeSpec"], &["runtimeSpec"], &["Spec"]];

/// Other JSON that is taken for a config: a key that only it has, and what to say of it.
const OTHERS: [(&str, &str); 8] = [
    ("OCIConfigPath", "the output of `podman inspect`. Give the file that its OCIConfigPath names"),
    (
        "HostConfig",
        "the output of `docker inspect`. A running container's config is in \
         /run/containerd/io.containerd.runtime.v2.task/moby/ID",
    ),
    ("State", "the output of an inspect command without one. With nerdctl, use --mode=native"),
    ("bundle", "a container's state. Give the directory that its bundle names"),
    ("ociVersionMin", "a runtime's features. Give it with --features"),
    ("interface", "a Docker plugin's manifest"),
    ("apiVersion", "a Kubernetes object. `crictl inspect ID` prints a container's config"),
    ("rootfs", "the config of an image"),
];

/// Looks up a key of a tool's, whose letter case no runtime cares about.
fn member<'a>(object: &Object<'a>, key: &str) -> Option<Node<'a>> {
    object.entries().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value)
}

/// Says what else the object is, if that can be told.
fn other_kind(object: &Object) -> Option<&'static str> {
    let is_config = member(object, "ociVersion").is_some() && member(object, "status").is_none();
    let found = OTHERS.iter().find(|(key, _)| member(object, key).is_some());
    found.filter(|_| !is_config).map(|(_, what)| *what)
}

/// Whether the object is a config, or a part of one such as people quote.
fn is_config(object: &Object) -> bool {
    let has = |key| member(object, key).is_some();
    let has_object = |key| member(object, key).is_some_and(|value| value.object().is_ok());
    other_kind(object).is_none()
        && (has("ociVersion")
            || has("mounts")
            || ["linux", "process", "root"].into_iter().any(has_object))
}

/// Returns the config that `top` is, or that it wraps.
pub(crate) fn find_config<'a>(top: Node<'a>) -> Result<Node<'a>> {
    let top = match top.each(|item| Ok(item.clone())).as_deref() {
        Ok([only]) => only.clone(),
        Ok(items) => {
            let count = items.len();
            return Malformed.fail(format!(
                "not an OCI runtime config, but a list of {count} items. Inspect one container"
            ));
        }
        Err(_) => top,
    };
    let object = top.object()?;
    // The wrappers come first, since nerdctl prints a `Process` of its own beside the config.
    for keys in WRAPPERS.iter().filter(|_| member(&object, "ociVersion").is_none()) {
        let inner =
            keys.iter().try_fold(top.clone(), |node, key| member(&node.object().ok()?, key));
        if let Some(inner) = inner.filter(|it| it.object().is_ok_and(|it| is_config(&it))) {
            return Ok(inner);
        }
    }
    if is_config(&object) {
        return Ok(top);
    }
    Malformed.fail(match other_kind(&object) {
        Some(what) => format!("not an OCI runtime config, but {what}"),
        None => "not an OCI runtime config: it has no ociVersion, root, process, mounts or linux, \
                 and no config where crictl, ctr and nerdctl print one"
            .to_owned(),
    })
}
