//! Fixes in an operator's words, which are the doctor's too. A path shows whose operator that is.

use std::path::{Path, PathBuf};

use csipath::Orchestrator;
use csipath::shared::{add_bind, share_bind};

use super::paths::orchestrator_of;
use crate::Error;

/// How to have the volume at a staging or target path mounted anew.
pub(crate) fn mount_again(path: &Path) -> &'static str {
    let unknown = "stop every workload on this node that uses the volume, and start them again";
    orchestrator_of(path).map_or(unknown, csipath::shared::mount_again)
}

/// How to give a plugin the orchestrator's directory that contains `path`. `bind` is the mount point
/// at which the plugin has it already, if it does.
pub(crate) fn give_directory(
    orchestrator: Orchestrator,
    path: &Path,
    bind: Option<&Path>,
) -> String {
    let is_whole = |it: &&Path| it.ends_with("pods") || it.ends_with("plugins/kubernetes.io/csi");
    let directory = path.ancestors().find(is_whole).unwrap_or(path);
    match bind {
        Some(bind) => share_bind(orchestrator, bind),
        None => add_bind(orchestrator, directory, directory),
    }
}

/// Replaces a fix from `mountns`, which knows no orchestrator. `paths` are those of the request.
pub(crate) fn reword(error: Error, paths: &[PathBuf]) -> Error {
    let is_kubelets = |path: &PathBuf| orchestrator_of(path) == Some(Orchestrator::Kubelet);
    let finding = error.finding().filter(|it| it.code() == "parent-read-only");
    match finding.and_then(|it| it.fix()).map(str::to_owned) {
        Some(old) if paths.iter().any(is_kubelets) => {
            let new = "in the plugin's pod spec, remove `readOnly: true` from the volumeMount of \
                       kubelet's directory";
            error.rewritten(|text| text.replace(&old, new), Path::to_owned)
        }
        _ => error,
    }
}
