//! Whether the mount on a target is the bind that was asked for.

use std::os::fd::AsFd;

use foldhash::HashMap;
use nodekit_types::text::printable;

use super::source::OpenBind;
use crate::attach::mounted_as;
use crate::predict::bound_with;
use crate::stat::FileStat;
use crate::status::table_row_of;
use crate::{
    Api, Error, Mount, MountStatus, MountTable, Propagation, PropagationState, Result, bytes,
    procfs,
};

/// The mount that is already on the target.
pub(crate) struct ExistingBind {
    pub(super) stat: Option<FileStat>,
    pub(super) status: MountStatus,
    /// The target's table, if submounts are to be compared.
    pub(super) table: Option<MountTable>,
}

/// Whether binding `source` with the type `wanted` can have produced the state `actual`.
fn is_result_of(actual: PropagationState, wanted: Propagation, source: PropagationState) -> bool {
    let is_peer = actual.is_shared() && actual.peer_group() == source.peer_group();
    match wanted {
        Propagation::Private => !is_peer && !actual.is_slave() && !actual.is_unbindable(),
        Propagation::Slave => {
            !is_peer && actual.master() == source.peer_group().or(source.master())
        }
        Propagation::Shared => is_peer || (actual.is_shared() && !source.is_shared()),
        Propagation::Unbindable => actual.is_unbindable(),
    }
}

impl OpenBind<'_> {
    /// Describes how the existing mount differs. The text follows "the target" in a message.
    pub(super) fn compare(&self, found: &ExistingBind) -> Result<Option<String>> {
        let (bind, actual) = (self.bind, &found.status);
        if !found.stat.is_some_and(|stat| stat.is_same_file(&self.stat)) {
            let (root, fs_type) = (printable(actual.root()), printable(actual.fs_type()));
            let stale =
                if actual.is_deleted() { ", a source that has since been replaced" } else { "" };
            let device = actual.device();
            return Ok(Some(format!("has a mount of {root} from {fs_type} {device}{stale}")));
        }
        let source = MountStatus::of_fd(&self.fd, Api::Auto)?;
        let mut wanted = source.attributes.after(bind.flags.then(bind.flags_of_all_mounts()));
        wanted.id_mapped |= bind.id_map.is_some();
        if actual.attributes != wanted {
            return Ok(Some(mounted_as(actual.attributes, wanted)));
        }
        // No system call compares two ID mappings, so compare the owner that each gives the source.
        if bind.id_map.is_some()
            && Some(FileStat::of(self.detached()?).map_err(Error::os)?.owner)
                != found.stat.map(|stat| stat.owner)
        {
            return Ok(Some("has this source mounted with another ID mapping".to_owned()));
        }
        // For a directory that is bound on itself, the source's path now leads to the bind.
        if source.id() == actual.id() {
            return Ok(None);
        }
        let differs =
            |to: &Propagation| !is_result_of(actual.propagation(), *to, source.propagation());
        if let Some(wanted) = bind.wanted_propagation().filter(differs) {
            return Ok(Some(mounted_as(actual.propagation(), wanted)));
        }
        match found.table.as_ref().and_then(|table| table.get(actual.id())) {
            Some(top) => self.submount_difference(top),
            None => Ok(None),
        }
    }

    fn submount_difference(&self, top: Mount<'_>) -> Result<Option<String>> {
        let (table, source) = (MountTable::current()?, procfs::path_of(&self.fd)?);
        let source_mount = table_row_of(&table, self.fd.as_fd())?;
        let key = |mount: Mount<'_>, base: &[u8]| {
            let relative = bytes::below(mount.point(), base).map(<[u8]>::to_vec);
            (relative, mount.device(), bytes::of(mount.root()).to_vec())
        };
        let present: HashMap<_, _> = top.subtree().map(|m| (key(m, top.point()), m)).collect();
        // A bind into its own source is among the source's submounts, and so are its copies.
        let mut own = foldhash::HashSet::default();
        for mount in bound_with(source_mount, &source).into_iter().skip(1) {
            let is_copy = (mount.device(), mount.root()) == (top.device(), top.root());
            if is_copy || mount.parent().is_some_and(|parent| own.contains(&parent)) {
                own.insert(mount);
                continue;
            }
            let Some(copy) = present.get(&key(mount, bytes::of(&source))) else {
                let missing = printable(mount.mount_point());
                return Ok(Some(format!("has this source mounted without its submount {missing}")));
            };
            if copy.attributes() != copy.attributes().after(self.bind.flags_of_all_mounts()) {
                let (path, flags) = (printable(copy.mount_point()), copy.attributes());
                return Ok(Some(format!("has this source mounted, but {path} is {flags}")));
            }
        }
        Ok(None)
    }
}
