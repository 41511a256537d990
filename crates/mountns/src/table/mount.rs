//! One row of a table.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fmt, iter};

use nodekit_types::text::printable;

use super::chains::NONE;
use super::rows::Mount;
use crate::flags::Attributes;
use crate::propagation::group;
use crate::{Atime, Device, Flags, MountId, Options, PeerGroup, PropagationState, bytes, mask};

/// The suffix that the kernel adds to the root of a bind mount whose source has been unlinked.
pub(crate) const DELETED: &[u8] = b"//deleted";

/// Returns a mount's root without the suffix that the kernel adds once it has been deleted.
pub fn without_deleted_suffix(root: &Path) -> &Path {
    let root = bytes::of(root);
    Path::new(OsStr::from_bytes(root.strip_suffix(DELETED).unwrap_or(root)))
}

/// The fields of the line.
impl<'t> Mount<'t> {
    /// Returns the mount ID.
    #[inline]
    pub fn id(self) -> MountId {
        self.entry().id
    }

    /// Returns the ID of the parent mount, which may not be in the table.
    #[inline]
    pub fn parent_id(self) -> MountId {
        self.entry().parent_id
    }

    /// Returns the filesystem's device number. Together with [`root`](Self::root), it identifies
    /// what is mounted.
    #[inline]
    pub fn device(self) -> Device {
        self.entry().device
    }

    /// Returns the path within the filesystem that is mounted, as the kernel prints it.
    ///
    /// It ends in `//deleted` if [`is_deleted`](Self::is_deleted) is true. For a namespace file it
    /// is a name such as `net:[4026531840]`.
    #[inline]
    pub fn root(self) -> &'t Path {
        bytes::to_path(self.text(self.entry().root))
    }

    /// Returns whether the source of this bind mount was deleted or replaced. The mount then still
    /// shows the old file or directory.
    pub fn is_deleted(self) -> bool {
        bytes::of(self.root()).ends_with(DELETED)
    }

    /// Returns the mount point, relative to the root directory of the table's process.
    #[inline]
    pub fn mount_point(self) -> &'t Path {
        bytes::to_path(self.point())
    }

    /// Returns the per-mount flags. A mount that is not read-only can still be on a filesystem that
    /// is.
    pub fn flags(self) -> Flags {
        self.attributes().flags
    }

    /// Returns the access time mode.
    pub fn atime(self) -> Atime {
        self.attributes().atime
    }

    /// Returns whether this is an ID-mapped mount, which translates the owners of files.
    pub fn is_id_mapped(self) -> bool {
        self.attributes().id_mapped
    }

    /// Returns the mount's peer group and master.
    #[inline]
    pub fn propagation(self) -> PropagationState {
        self.entry().propagation
    }

    /// Returns the `propagate_from` field.
    ///
    /// A slave has it if its master has no member in this table. It is the nearest peer group in
    /// the chain of masters that does have one.
    pub fn propagate_from(self) -> Option<PeerGroup> {
        group(self.entry().propagate_from)
    }

    /// Returns the optional fields, such as `shared:7`, including those that this crate does not
    /// know.
    pub fn tags(self) -> impl Iterator<Item = &'t OsStr> {
        let tags = self.text(self.entry().tags).split(|byte| *byte == b' ');
        tags.filter(|tag| !tag.is_empty()).map(OsStr::from_bytes)
    }

    /// Returns the filesystem type with any subtype, such as `ext4` or `fuse.sshfs`.
    #[inline]
    pub fn fs_type(self) -> &'t OsStr {
        OsStr::from_bytes(self.text(self.entry().fs_type))
    }

    /// Returns the mount source. Each filesystem decides what it means, and it may be empty.
    /// It is exact, so it includes any password.
    #[inline]
    pub fn source(self) -> &'t OsStr {
        OsStr::from_bytes(self.text(self.entry().source))
    }

    /// Returns the superblock options, which start with `ro` or `rw`. Each call parses them again.
    pub fn fs_options(self) -> Options {
        Options::from_kernel(self.text(self.entry().fs_options))
    }
}

/// Related mounts.
impl<'t> Mount<'t> {
    /// Returns the parent mount. The parent of a stacked mount is the mount that it covers.
    #[inline]
    pub fn parent(self) -> Option<Self> {
        self.table.row(self.links().parent)
    }

    /// Returns the mounts that are attached directly to this one, in table order.
    #[inline]
    pub fn children(self) -> impl Iterator<Item = Self> {
        self.table.siblings_from(self.links().first_child)
    }

    /// Returns this mount and all of its descendants, each before its children.
    pub fn subtree(self) -> impl Iterator<Item = Self> {
        iter::successors(Some(self), move |last| last.next_within(self))
    }

    /// Returns the next mount in a depth-first walk of the subtree of `top`.
    #[inline]
    fn next_within(mut self, top: Self) -> Option<Self> {
        let mut next = self.links().first_child;
        while next == NONE && self.row != top.row {
            (next, self.row) = (self.links().next_sibling, self.links().parent);
        }
        self.table.row(next)
    }

    /// Returns the mount that hides this one, if no path leads into this one any more.
    pub fn covered_by(self) -> Option<Self> {
        let on_top = || self.overmount().filter(|_| self.point() != b"/");
        self.parent()
            .and_then(Self::hidden_by)
            .or_else(|| self.hidden_in_parent_by())
            .or_else(on_top)
    }

    /// Returns the sibling that a lookup of this mount point enters instead of this mount.
    fn hidden_in_parent_by(self) -> Option<Self> {
        let parent = self.parent()?;
        match self.point() {
            b"/" => Some(parent),
            point => parent.child_toward(point).filter(|first| *first != self),
        }
    }

    /// Returns the mount that hides the mount point of this mount or of one of its ancestors. The
    /// results are cached, so that a deep stack takes linear time.
    fn hidden_by(self) -> Option<Self> {
        let cache = self.table.hidden_by.get_or_init(|| vec![OnceLock::new(); self.table.len()]);
        let known = |mount: Self| cache[mount.index()].get().map(|row| self.table.row(*row));
        let upwards = iter::successors(Some(self), |mount| mount.parent());
        let unknown: Vec<_> = upwards.take_while(|mount| known(*mount).is_none()).collect();
        for mount in unknown.into_iter().rev() {
            let hider =
                mount.parent().and_then(known).flatten().or_else(|| mount.hidden_in_parent_by());
            cache[mount.index()].get_or_init(|| hider.map_or(NONE, |hider| hider.row));
        }
        known(self).flatten()
    }

    /// Returns the other members of this mount's peer group that are in this table.
    pub fn peers(self) -> impl Iterator<Item = Self> {
        self.members(self.propagation().peer_group()).filter(move |peer| *peer != self)
    }

    /// Returns the members of this mount's master peer group that are in this table.
    pub fn masters(self) -> impl Iterator<Item = Self> {
        self.members(self.propagation().master())
    }

    /// Translates `path` to a path within this mount's filesystem. Returns `None` unless `path` is
    /// at or below the mount point.
    pub fn path_in_filesystem(self, path: impl AsRef<Path>) -> Option<PathBuf> {
        let path = bytes::clean(path.as_ref())?;
        Some(bytes::join(bytes::of(self.root()), bytes::below(&path, self.point())?))
    }

    /// Translates a path within the filesystem to the path at which this mount shows it. Returns
    /// `None` unless it is at or below the mount's [`root`](Self::root).
    pub fn path_to(self, path_in_filesystem: impl AsRef<Path>) -> Option<PathBuf> {
        let rest = bytes::below(bytes::of(path_in_filesystem.as_ref()), bytes::of(self.root()))?;
        Some(bytes::join(self.point(), rest))
    }

    fn members(self, group: Option<PeerGroup>) -> impl Iterator<Item = Self> {
        group.into_iter().flat_map(move |group| self.table.in_group(group))
    }

    /// Returns the child whose mount point is exactly `mount_point`.
    pub(crate) fn child_at(self, mount_point: &[u8]) -> Option<Self> {
        self.table.attached(self.row, mount_point)
    }

    /// Returns the child that is stacked on top of this mount.
    pub(crate) fn overmount(self) -> Option<Self> {
        self.children().next().and_then(|_| self.child_at(self.point()))
    }

    /// Returns the first child that a lookup of `path` enters. A lookup starts inside the process's
    /// root directory, so it never enters a mount on `/`.
    pub(crate) fn child_toward(self, path: &[u8]) -> Option<Self> {
        if self.links().first_child == NONE {
            return None;
        }
        let shortest = self.point().len().max(2);
        self.table.index.candidates(path, shortest).find_map(|at| self.child_at(at))
    }
}

impl<'t> Mount<'t> {
    pub(crate) fn attributes(self) -> Attributes {
        Attributes::from_field(self.text(self.entry().attributes))
    }

    pub(crate) fn raw_fs_options(self) -> &'t [u8] {
        self.text(self.entry().fs_options)
    }

    pub(super) fn write_masked(self, out: &mut Vec<u8>) {
        let _ = write!(out, "{} {} {} ", self.id(), self.parent_id(), self.device());
        for field in [bytes::of(self.root()), self.point()] {
            bytes::escape_into(out, field);
            out.push(b' ');
        }
        let attributes = self.text(self.entry().attributes);
        for field in iter::once(attributes).chain(self.tags().map(bytes::of)).chain([&b"-"[..]]) {
            out.extend(field);
            out.push(b' ');
        }
        for field in [bytes::of(self.fs_type()), &mask::url_password(bytes::of(self.source()))] {
            bytes::escape_into(out, field);
            out.push(b' ');
        }
        out.extend(self.fs_options().masked());
        out.push(b'\n');
    }
}

impl PartialEq for Mount<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.table, other.table) && self.row == other.row
    }
}

impl Eq for Mount<'_> {}

impl std::hash::Hash for Mount<'_> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (std::ptr::from_ref(self.table), self.row).hash(state);
    }
}

/// Formats the mount point and the propagation, as in `/local/csi (shared:7 master:1)`.
impl fmt::Display for Mount<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", printable(self.mount_point()), self.propagation())
    }
}

impl fmt::Debug for Mount<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (id, parent, root) = (self.id(), self.parent_id(), printable(self.root()));
        write!(f, "Mount({id} on {parent}: {} {root} at {self})", self.device())
    }
}

/// Serializes as `{id, parent, root, mount_point, fs_type, source, shared, master, ..}`, without
/// the filesystem's options. A password in the source is masked.
#[cfg(feature = "serde")]
impl serde::Serialize for Mount<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use nodekit_types::shared::serialize_path;
        use serde::ser::SerializeMap;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", &self.id())?;
        map.serialize_entry("parent", &self.parent_id())?;
        serialize_path(&mut map, "root", self.root())?;
        serialize_path(&mut map, "mount_point", self.mount_point())?;
        serialize_path(&mut map, "fs_type", self.fs_type())?;
        let source = mask::url_password(bytes::of(self.source()));
        serialize_path(&mut map, "source", OsStr::from_bytes(&source))?;
        map.serialize_entry("shared", &self.propagation().peer_group())?;
        map.serialize_entry("master", &self.propagation().master())?;
        map.serialize_entry("propagate_from", &self.propagate_from())?;
        map.serialize_entry("unbindable", &self.propagation().is_unbindable())?;
        map.serialize_entry("device", &self.device())?;
        map.serialize_entry("flags", &String::from_utf8_lossy(self.text(self.entry().attributes)))?;
        map.serialize_entry("covered_by", &self.covered_by().map(Mount::id))?;
        map.end()
    }
}
