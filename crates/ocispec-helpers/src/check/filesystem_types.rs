//! Asks whether the host's kernel has each filesystem that a config mounts.

use std::collections::HashSet;
use std::path::Path;
use std::{fs, io};

use nodekit_types::Severity;
use nodekit_types::text::printable;

use super::Checker;
use crate::layout::Entry;
use crate::model::known_options;

/// Returns the filesystem types that the kernel has, or can load a module for.
fn available(host: &Path) -> io::Result<HashSet<String>> {
    let loaded = fs::read_to_string(host.join("proc/filesystems"))?;
    let release = fs::read_to_string(host.join("proc/sys/kernel/osrelease"))?;
    let aliases = host.join("lib/modules").join(release.trim()).join("modules.alias");
    let aliases = match fs::read_to_string(aliases) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        aliases => aliases?,
    };
    let loaded = loaded.lines().filter_map(|line| line.rsplit('\t').next());
    let modules = aliases.lines().filter_map(|it| it.strip_prefix("alias fs-")?.split(' ').next());
    Ok(loaded.chain(modules).map(str::to_owned).collect())
}

/// Whether it is a new filesystem, other than those whose options the model knows.
fn is_unusual(entry: &Entry) -> bool {
    !(entry.is_bind() || entry.is_cgroup() || matches!(entry.fs_type.as_str(), "" | "none"))
        && known_options(&entry.fs_type).is_none()
}

impl Checker<'_> {
    pub(super) fn check_filesystem_types(&mut self) {
        let unusual = || self.layout.mounts.iter().enumerate().filter(|(_, it)| is_unusual(it));
        let host = self.inputs.environment.host_files.as_deref();
        // If the list cannot be read, each of these mounts is listed as not checked.
        let types = unusual().next().and(host).and_then(|host| available(host).ok());
        for (index, entry) in unusual() {
            let (name, fs_type) = (entry.fs_type.split('.').next(), printable(&entry.fs_type));
            if types.as_ref().zip(name).is_some_and(|(types, name)| !types.contains(name)) {
                let message = format!(
                    "{entry} cannot be mounted: the host's kernel has no filesystem \"{fs_type}\", \
                     and no module for it"
                );
                let finding = self.about(index, Severity::Error, "filesystem-unknown", message);
                self.findings.push(finding.with_fix("correct the type, or install the module"));
            } else {
                self.unchecked.push(format!(
                    "whether the kernel accepts the source and the options of the {fs_type} at \
                     {entry}. To check, mount it"
                ));
            }
        }
    }
}
