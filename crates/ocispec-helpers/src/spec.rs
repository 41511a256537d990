//! Reads and writes oci-spec's typed config.

use std::borrow::Cow;
use std::path::PathBuf;

use mountns::IdRange;
use oci_spec::runtime::{Linux, LinuxIdMapping, LinuxNamespace, LinuxNamespaceType, Mount, Spec};

use crate::config::Store;
use crate::json::Source;
use crate::layout::{Entry, Layout, Namespace};
use crate::startup::Startup;
use crate::{Error, ErrorKind, Result};

fn ranges(mappings: &Option<Vec<LinuxIdMapping>>) -> Vec<IdRange> {
    let range = |it: &LinuxIdMapping| IdRange::new(it.container_id(), it.host_id(), it.size());
    mappings.iter().flatten().map(range).collect()
}

fn read_entry((index, mount): (usize, &Mount)) -> Entry {
    Entry {
        origin: Some(index),
        destination: mount.destination().clone(),
        fs_type: mount.typ().clone().unwrap_or_default(),
        source: mount.source().clone().unwrap_or_default(),
        options: mount.options().clone().unwrap_or_default(),
        uid_map: ranges(mount.uid_mappings()),
        gid_map: ranges(mount.gid_mappings()),
    }
}

fn read_namespace(namespace: &LinuxNamespace) -> Namespace {
    // `Display` gives the kernel's short names, not the config's.
    let name = serde_json::to_value(namespace.typ()).unwrap_or_default();
    Namespace {
        kind: name.as_str().unwrap_or_default().to_owned(),
        joined: namespace.path().as_ref().is_some_and(|path| !path.as_os_str().is_empty()),
    }
}

/// Reads these fields from the text that a runtime would be given, as for a `Document`.
fn read_startup(spec: &Spec) -> Result<Startup, Box<dyn std::error::Error>> {
    let text = serde_json::to_vec(spec)?;
    let source = Source::parse(&text)?;
    Ok(Startup::read(&source.root().object()?))
}

/// The `linux` section, added empty if absent. `Linux::default()` would add namespaces and masks.
fn linux_of(spec: &mut Spec) -> &mut Linux {
    let empty = || serde_json::from_str("{}").expect("every field of Linux is optional");
    spec.linux_mut().get_or_insert_with(empty)
}

fn write_entry(old: Option<(&Mount, &Entry)>, new: &Entry) -> Mount {
    let mut mount = old.map(|(mount, _)| mount.clone()).unwrap_or_else(|| {
        let mut mount = Mount::default();
        mount.set_destination(new.destination.clone()).set_typ(Some(new.fs_type.clone()));
        mount
    });
    if old.is_none_or(|(_, old)| old.source != new.source) {
        mount.set_source(Some(new.source.clone()));
    }
    if old.is_none_or(|(_, old)| old.options != new.options) {
        mount.set_options(Some(new.options.clone()));
    }
    mount
}

impl Store for Spec {
    fn layout(&self) -> Result<Cow<'_, Layout>> {
        let mut layout = Layout {
            root: self.root().as_ref().map(|root| root.path().clone()).unwrap_or_default(),
            mounts: self.mounts().iter().flatten().enumerate().map(read_entry).collect(),
            startup: read_startup(self).unwrap_or_else(Startup::malformed),
            ..Layout::default()
        };
        if let Some(linux) = self.linux() {
            let cgroups_path = linux.cgroups_path().clone().unwrap_or_default();
            let protected = linux.masked_paths().iter().chain(linux.readonly_paths()).flatten();
            layout.rootfs_propagation = linux.rootfs_propagation().clone().unwrap_or_default();
            layout.cgroups_path = cgroups_path.to_string_lossy().into_owned();
            layout.namespaces = linux.namespaces().iter().flatten().map(read_namespace).collect();
            layout.protected = protected.map(PathBuf::from).collect();
            layout.uid_map = ranges(linux.uid_mappings());
            layout.gid_map = ranges(linux.gid_mappings());
        } else {
            layout.not_linux =
                self.windows().is_some() || self.solaris().is_some() || self.zos().is_some();
        }
        layout.within_limits()?;
        Ok(Cow::Owned(layout))
    }

    fn store(&mut self, new: &Layout) -> Result<()> {
        let old = self.layout()?.into_owned();
        if new.mounts != old.mounts {
            let mounts = self.mounts().as_deref().unwrap_or_default();
            let write = |entry: &Entry| {
                write_entry(entry.origin.map(|index| (&mounts[index], &old.mounts[index])), entry)
            };
            let mounts = new.mounts.iter().map(write).collect();
            self.set_mounts(Some(mounts));
        }
        if new.rootfs_propagation != old.rootfs_propagation {
            linux_of(self).set_rootfs_propagation(Some(new.rootfs_propagation.clone()));
        }
        if new.cgroups_path != old.cgroups_path {
            linux_of(self).set_cgroups_path(Some(new.cgroups_path.clone().into()));
        }
        // This is the only namespace that an edit adds.
        if new.namespace("cgroup").is_some() && old.namespace("cgroup").is_none() {
            let mut namespace = LinuxNamespace::default();
            namespace.set_typ(LinuxNamespaceType::Cgroup);
            linux_of(self).namespaces_mut().get_or_insert_default().push(namespace);
        }
        Ok(())
    }

    fn rootfs_json(&self) -> Result<Cow<'_, str>> {
        let write = || -> serde_json::Result<String> {
            let cwd = self.process().as_ref().map(|process| process.cwd());
            let (root, cwd) = (serde_json::to_string(self.root())?, serde_json::to_string(&cwd)?);
            let linux = serde_json::to_string(self.linux())?;
            Ok(format!(r#"{{"root":{root},"process":{{"cwd":{cwd}}},"linux":{linux}}}"#))
        };
        write().map(Cow::Owned).map_err(|error| {
            Error::new(ErrorKind::InvalidInput, format!("the config: {error}")).caused_by(error)
        })
    }

    fn resources_json(&self) -> Result<Cow<'_, str>> {
        let resources = self.linux().as_ref().and_then(|linux| linux.resources().as_ref());
        resources_json(resources).map(Cow::Owned)
    }
}

/// Returns the text of a config that has only these resources.
pub(crate) fn resources_json(
    resources: Option<&oci_spec::runtime::LinuxResources>,
) -> Result<String> {
    // Go through `Value`, because its maps have a fixed order.
    let resources = serde_json::to_value(resources).map_err(|error| {
        Error::new(ErrorKind::InvalidInput, format!("linux.resources: {error}")).caused_by(error)
    })?;
    Ok(serde_json::json!({"linux": {"resources": resources}}).to_string())
}
