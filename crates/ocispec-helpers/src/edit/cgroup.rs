//! Makes the container's cgroup writable.

use std::path::Path;

use nodekit_types::text::printable;

use super::Draft;
use crate::layout::{Entry, Namespace, clean};
use crate::{ChangeKind, Error, ErrorKind, Result};

const MOUNT_POINT: &str = "/sys/fs/cgroup";
/// The specification lets a runtime delegate the cgroup only if the mount has this source.
const SOURCE: &str = "cgroup";

fn conflict(why: &str) -> Result<()> {
    let message = format!("cannot make the container's cgroup writable: {why}");
    Err(Error::new(ErrorKind::Conflict, message).at(MOUNT_POINT))
}

impl Draft {
    pub(super) fn ensure_writable_cgroup(&mut self) -> Result<()> {
        let target = Path::new(MOUNT_POINT);
        let protected = self.layout.protected.iter().find(|path| target.starts_with(clean(path)));
        if let Some(path) = protected {
            return conflict(&format!("maskedPaths or readonlyPaths has {}", printable(path)));
        }
        match self.layout.namespace("cgroup") {
            Some(Namespace { joined: true, .. }) => {
                return conflict("it joins an existing cgroup namespace; remove that path");
            }
            Some(_) => {}
            None => {
                self.layout.namespaces.push(Namespace { kind: "cgroup".into(), joined: false });
                let message = "added a cgroup namespace: without it the mount shows every cgroup";
                self.record(ChangeKind::Namespace, None, message.into());
            }
        }
        match self.layout.mounts.iter().rposition(|entry| entry.target() == target) {
            Some(index) if self.layout.mounts[index].is_cgroup() => self.make_writable(index),
            Some(_) => return conflict("something else is mounted at /sys/fs/cgroup; remove it"),
            None => self.add(Entry {
                destination: target.to_owned(),
                fs_type: "cgroup".into(),
                source: SOURCE.into(),
                options: ["nosuid", "noexec", "nodev", "relatime"].map(String::from).into(),
                ..Entry::default()
            }),
        }
        self.expose(target);
        Ok(())
    }

    fn make_writable(&mut self, index: usize) {
        // Appending "rw" would not work: crun keeps "ro", and runc then does not delegate.
        self.edit_options(index, "the cgroup must be writable", |options| {
            options.retain(|option| option != "ro" && option != "rro");
        });
        let entry = self.layout.mounts[index].clone();
        if entry.source != Path::new(SOURCE) {
            self.layout.mounts[index].source = SOURCE.into();
            let message = format!("set the source of {entry} to \"{SOURCE}\": delegation needs it");
            self.record(ChangeKind::Source, Some(&entry), message);
        }
    }
}
