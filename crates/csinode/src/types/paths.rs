//! The paths in a request.

use std::path::{Path, PathBuf};

use csipath::{Orchestrator, PluginPath, Role};

use crate::{Error, Result};

/// Which of a request's paths is mounted on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PathKind {
    Staging,
    Target,
}

/// The file in a staging directory on which a block volume's device is bind-mounted. That mount is
/// the only record that the volume is staged there.
pub(crate) const STAGED_DEVICE: &str = "device";

/// Whether `path` is a staging directory of Docker Swarm, which never creates them itself.
pub(crate) fn is_swarm_staging(path: &Path) -> bool {
    path.parent() == Some(Path::new("/data/staged"))
        && csipath::parse(path)
            .iter()
            .any(|it| (it.orchestrator(), it.role()) == (Orchestrator::Swarm, Role::Staging))
}

/// If `target` is a target path of Docker Swarm, returns the volume's staging path.
pub(crate) fn swarm_staging_of(target: &Path) -> Option<PathBuf> {
    let staging = Path::new("/data/staged").join(target.strip_prefix("/data/published").ok()?);
    is_swarm_staging(&staging).then_some(staging)
}

/// Returns the orchestrator that made up `path`, if it is a staging or target path of a known one.
pub(crate) fn orchestrator_of(path: &Path) -> Option<Orchestrator> {
    let readings = csipath::parse(path);
    let reading = readings.iter().find(|it| matches!(it.role(), Role::Staging | Role::Target))?;
    Some(reading.orchestrator())
}

/// Validates and normalizes a path from a request. `field` names it in errors.
pub(crate) fn validated(field: &str, path: &Path) -> Result<PathBuf> {
    if path.as_os_str().is_empty() {
        return Err(Error::missing(field));
    }
    let path = PathBuf::from(PluginPath::new(path)?);
    match path.parent() {
        Some(_) => Ok(path),
        None => Err(Error::invalid(format!("{field} is the root directory"))),
    }
}
