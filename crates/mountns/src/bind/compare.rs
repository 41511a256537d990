//! Whether the mount on a target is the bind that was asked for.

use std::os::fd::AsFd;

use foldhash::HashMap;
use nodekit_types::text::printable;

use super::source::Opened;
use crate::attach::LockedTarget;
use crate::predict::bound_with;
use crate::stat::FileStat;
use crate::status::listed_mount;
use crate::{
    Api, Error, Mount, MountStatus, MountTable, Propagation, PropagationState, Result, bytes,
    procfs,
};

pub(crate) struct Found {
    stat: Option<FileStat>,
    status: MountStatus,
    /// The target's table, if submounts are to be compared.
    table: Option<MountTable>,
}

impl Found {
    pub(super) fn at(locked: &LockedTarget, with_submounts: bool) -> Result<Self> {
        let status = MountStatus::of_fd(locked.fd.as_fd(), Api::Auto)?;
        let table = with_submounts.then(MountTable::current).transpose()?;
        Ok(Self { stat: locked.stat, status, table })
    }
}

/// Whether a bind with propagation `has` can have been made as `wanted` from such a source.
fn relates(has: PropagationState, wanted: Propagation, source: PropagationState) -> bool {
    let is_peer = has.is_shared() && has.peer_group() == source.peer_group();
    match wanted {
        Propagation::Private => !is_peer && !has.is_slave() && !has.is_unbindable(),
        Propagation::Slave => !is_peer && has.master() == source.peer_group().or(source.master()),
        Propagation::Shared => is_peer || (has.is_shared() && !source.is_shared()),
        Propagation::Unbindable => has.is_unbindable(),
    }
}

impl Opened<'_> {
    /// How the mount differs, in words that follow "the target".
    pub(super) fn difference(&self, found: &Found) -> Result<Option<String>> {
        let (bind, has) = (self.bind, &found.status);
        if !found.stat.is_some_and(|stat| stat.is_same_file(&self.stat)) {
            let (root, fs_type) = (printable(has.root()), printable(has.fs_type()));
            let stale =
                if has.is_deleted() { ", a source that has since been replaced" } else { "" };
            return Ok(Some(format!("already holds {root} of {fs_type} {}{stale}", has.device())));
        }
        let source = MountStatus::of_fd(self.fd.as_fd(), Api::Auto)?;
        let mut wanted = source.attributes.after(bind.flags.then(bind.tree_flags()));
        wanted.id_mapped |= bind.id_map.is_some();
        if has.attributes != wanted {
            return Ok(Some(format!("holds that source as {}, not {wanted}", has.attributes)));
        }
        // No call compares two mappings, but the owner that each gives the source can be compared.
        if bind.id_map.is_some()
            && Some(FileStat::of(self.detached()?).map_err(Error::os)?.owner)
                != found.stat.map(|stat| stat.owner)
        {
            return Ok(Some("holds that source with another id mapping".to_owned()));
        }
        // For a directory that is bound on itself, the source's path now leads to the bind.
        if source.id() == has.id() {
            return Ok(None);
        }
        let unrelated = |to: &Propagation| !relates(has.propagation(), *to, source.propagation());
        if let Some(wanted) = bind.propagation.filter(unrelated) {
            return Ok(Some(format!("holds that source as {}, not {wanted}", has.propagation())));
        }
        match found.table.as_ref().and_then(|table| table.get(has.id())) {
            Some(top) => self.difference_below(top),
            None => Ok(None),
        }
    }

    fn difference_below(&self, top: Mount<'_>) -> Result<Option<String>> {
        let (table, source) = (MountTable::current()?, procfs::path_of(self.fd.as_fd())?);
        let holder = listed_mount(&table, self.fd.as_fd())?;
        let key = |mount: Mount<'_>, base: &[u8]| {
            let place = bytes::below(mount.point(), base).map(<[u8]>::to_vec);
            (place, mount.device(), bytes::of(mount.root()).to_vec())
        };
        let present: HashMap<_, _> = top.subtree().map(|m| (key(m, top.point()), m)).collect();
        // A bind into its own source is among the source's submounts, and so are its copies.
        let mut own = foldhash::HashSet::default();
        for mount in bound_with(holder, &source).into_iter().skip(1) {
            let is_copy = (mount.device(), mount.root()) == (top.device(), top.root());
            if is_copy || mount.parent().is_some_and(|parent| own.contains(&parent)) {
                own.insert(mount);
                continue;
            }
            let Some(copy) = present.get(&key(mount, bytes::of(&source))) else {
                let missing = printable(mount.mount_point());
                return Ok(Some(format!("holds that source without its submount {missing}")));
            };
            if copy.attributes() != copy.attributes().after(self.bind.tree_flags()) {
                let (path, flags) = (printable(copy.mount_point()), copy.attributes());
                return Ok(Some(format!("holds that source, but its submount {path} is {flags}")));
            }
        }
        Ok(None)
    }
}
