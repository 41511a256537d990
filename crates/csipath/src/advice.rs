//! Fixes in the terms of the file that an operator edits, or the command that they run. The doctor
//! and the node service both use them, so that they give the same advice in the same words.

use std::path::Path;

use nodekit_types::text::printable;

use crate::Orchestrator::{self, Kubelet, Nomad, Swarm};

const SWARM_MANIFEST: &str = "set `\"propagatedMount\": \"/data/published\"` in the plugin's \
                              config.json, and create the plugin again. Then restart dockerd, or \
                              Swarm keeps calling the plugin that was removed";
const NOMAD_JOB: &str = "in the plugin's job, run the task with `driver = \"docker\"` and \
                         `privileged = true`. The docker driver mounts Nomad's directories as \
                         Nomad asks";

/// How to make a plugin's bind mount at `mount_point` propagate to the host.
pub fn share_bind(orchestrator: Orchestrator, mount_point: &Path) -> String {
    match orchestrator {
        Kubelet => format!(
            "in the plugin's pod spec, set `mountPropagation: Bidirectional` on the volumeMount \
             with `mountPath: {}`. The container must have `privileged: true`",
            printable(mount_point)
        ),
        Nomad => NOMAD_JOB.to_owned(),
        Swarm => SWARM_MANIFEST.to_owned(),
    }
}

/// How to give a plugin the host's `source` at `destination`, with propagation to the host.
pub fn add_bind(orchestrator: Orchestrator, source: &Path, destination: &Path) -> String {
    match orchestrator {
        Kubelet => format!(
            "in the plugin's pod spec, mount a hostPath volume with `path: {}` at \
             `mountPath: {}`, with `mountPropagation: Bidirectional`",
            printable(source),
            printable(destination)
        ),
        _ => share_bind(orchestrator, destination),
    }
}

/// How to make the orchestrator stage and publish a volume again. It does neither while it believes
/// that the volume is in use.
pub fn mount_again(orchestrator: Orchestrator) -> &'static str {
    match orchestrator {
        Kubelet => {
            "delete every pod on this node that uses the volume, and let them start again only \
             when all are gone, so that kubelet mounts it anew"
        }
        Nomad => {
            "stop every allocation on this node that uses the volume with `nomad alloc stop`, so \
             that Nomad mounts it anew"
        }
        Swarm => {
            "scale every service that uses the volume to 0 with `docker service scale`, and then \
             back, so that Swarm mounts it anew"
        }
    }
}
