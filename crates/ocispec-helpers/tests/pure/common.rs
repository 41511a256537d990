//! Configs in a short form.

use ocispec_helpers::{Document, Report};
use serde_json::{Value, json};

/// From items like `/dest=/source:rbind,ro` for a bind and `/dest=tmpfs:ro` for a filesystem.
pub fn value(root_mode: &str, mounts: &str) -> Value {
    let mount = |item: &str| {
        let (destination, rest) = item.split_once('=').unwrap();
        let (source, options) = rest.split_once(':').unwrap_or((rest, ""));
        let options: Vec<_> = options.split(',').filter(|name| !name.is_empty()).collect();
        let fs_type = if source.contains('/') { "bind" } else { source };
        json!({"destination": destination, "type": fs_type, "source": source, "options": options})
    };
    let mut config = json!({
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs"},
        "mounts": mounts.split_whitespace().map(mount).collect::<Vec<_>>(),
        "linux": {"namespaces": [{"type": "mount"}]},
    });
    if !root_mode.is_empty() {
        config["linux"]["rootfsPropagation"] = root_mode.into();
    }
    config
}

pub fn parse(config: &Value) -> Document {
    Document::parse(config.to_string().as_bytes()).unwrap()
}

pub fn document(root_mode: &str, mounts: &str) -> Document {
    parse(&value(root_mode, mounts))
}

/// The codes of all findings, with a space between them.
pub fn codes(report: &Report) -> String {
    report.findings().iter().map(|finding| finding.code()).collect::<Vec<_>>().join(" ")
}
