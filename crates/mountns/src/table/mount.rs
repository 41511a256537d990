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

/// What the kernel appends to the root of a bind whose source has been unlinked.
pub(crate) const DELETED: &[u8] = b"//deleted";

/// Its fields.
impl<'t> Mount<'t> {
    /// Its id.
    #[inline]
    pub fn id(self) -> MountId {
        self.entry().id
    }

    /// The id of the mount that it is attached to, which the table may not list.
    #[inline]
    pub fn parent_id(self) -> MountId {
        self.entry().parent_id
    }

    /// Its filesystem's device number. With [`root`](Self::root), this says what is mounted.
    #[inline]
    pub fn device(self) -> Device {
        self.entry().device
    }

    /// The directory or file of its filesystem that it shows, as the kernel prints it.
    ///
    /// It ends in `//deleted` if [`is_deleted`](Self::is_deleted), and for a namespace's file it
    /// is a name such as `net:[4026531840]`.
    #[inline]
    pub fn root(self) -> &'t Path {
        bytes::to_path(self.text(self.entry().root))
    }

    /// Whether its source was unlinked or replaced, so that it shows what is no longer there.
    pub fn is_deleted(self) -> bool {
        bytes::of(self.root()).ends_with(DELETED)
    }

    /// Where it is attached, from the root of the process whose table this is.
    #[inline]
    pub fn mount_point(self) -> &'t Path {
        bytes::to_path(self.point())
    }

    /// Its own flags. Writing also needs a filesystem that is not read-only.
    pub fn flags(self) -> Flags {
        self.attributes().flags
    }

    /// When it records access times.
    pub fn atime(self) -> Atime {
        self.attributes().atime
    }

    /// Whether it maps the owners of files.
    pub fn is_id_mapped(self) -> bool {
        self.attributes().id_mapped
    }

    /// Its peer group and its master.
    #[inline]
    pub fn propagation(self) -> PropagationState {
        self.entry().propagation
    }

    /// For a slave whose master has no member in this table, the nearest group up the chain of
    /// masters that has one.
    pub fn propagate_from(self) -> Option<PeerGroup> {
        group(self.entry().propagate_from)
    }

    /// Its optional fields as written, those that this crate does not know included.
    pub fn tags(self) -> impl Iterator<Item = &'t OsStr> {
        let tags = self.text(self.entry().tags).split(|byte| *byte == b' ');
        tags.filter(|tag| !tag.is_empty()).map(OsStr::from_bytes)
    }

    /// Its filesystem's type, with any subtype: `ext4`, `fuse.sshfs`.
    #[inline]
    pub fn fs_type(self) -> &'t OsStr {
        OsStr::from_bytes(self.text(self.entry().fs_type))
    }

    /// What its filesystem gives as the source. It is free text, and may be empty.
    #[inline]
    pub fn source(self) -> &'t OsStr {
        OsStr::from_bytes(self.text(self.entry().source))
    }

    /// Its filesystem's options, which start with `ro` or `rw`. They are parsed on each call.
    pub fn fs_options(self) -> Options {
        Options::from_kernel(self.text(self.entry().fs_options))
    }
}

/// Its relations.
impl<'t> Mount<'t> {
    /// The mount that it is attached to. For a stacked mount that is the one that it covers.
    #[inline]
    pub fn parent(self) -> Option<Self> {
        self.table.row(self.links().parent)
    }

    /// The mounts attached to it, in table order.
    #[inline]
    pub fn children(self) -> impl Iterator<Item = Self> {
        self.table.siblings_from(self.links().first_child)
    }

    /// This mount and all that descend from it, each before its children.
    pub fn subtree(self) -> impl Iterator<Item = Self> {
        iter::successors(Some(self), move |last| last.next_within(self))
    }

    /// What follows it in the subtree of `top`.
    #[inline]
    fn next_within(mut self, top: Self) -> Option<Self> {
        let mut next = self.links().first_child;
        while next == NONE && self.row != top.row {
            (next, self.row) = (self.links().next_sibling, self.links().parent);
        }
        self.table.row(next)
    }

    /// The mount that hides this one, so that no path leads into it.
    pub fn covered_by(self) -> Option<Self> {
        let on_top = || self.overmount().filter(|_| self.point() != b"/");
        self.parent().and_then(Self::cut_by).or_else(|| self.cut_within_parent()).or_else(on_top)
    }

    /// What a lookup of its mount point meets in its parent instead of it.
    fn cut_within_parent(self) -> Option<Self> {
        let parent = self.parent()?;
        match self.point() {
            b"/" => Some(parent),
            point => parent.child_toward(point).filter(|first| *first != self),
        }
    }

    /// What cuts the way to it or to an ancestor. Answers are kept, so deep stacks stay linear.
    fn cut_by(self) -> Option<Self> {
        let cuts = self.table.cuts.get_or_init(|| vec![OnceLock::new(); self.table.len()]);
        let known = |mount: Self| cuts[mount.index()].get().map(|row| self.table.row(*row));
        let upwards = iter::successors(Some(self), |mount| mount.parent());
        let unknown: Vec<_> = upwards.take_while(|mount| known(*mount).is_none()).collect();
        for mount in unknown.into_iter().rev() {
            let cut =
                mount.parent().and_then(known).flatten().or_else(|| mount.cut_within_parent());
            cuts[mount.index()].get_or_init(|| cut.map_or(NONE, |cut| cut.row));
        }
        known(self).flatten()
    }

    /// The other members of its peer group that are in this table.
    pub fn peers(self) -> impl Iterator<Item = Self> {
        self.members(self.propagation().peer_group()).filter(move |peer| *peer != self)
    }

    /// The members of its master group that are in this table.
    pub fn masters(self) -> impl Iterator<Item = Self> {
        self.members(self.propagation().master())
    }

    /// The path within its filesystem that `path` names, if that is at or below its mount point.
    pub fn path_in_filesystem(self, path: impl AsRef<Path>) -> Option<PathBuf> {
        let path = bytes::clean(path.as_ref())?;
        Some(bytes::join(bytes::of(self.root()), bytes::below(&path, self.point())?))
    }

    /// Where it shows a path of its filesystem, if that is at or below its root.
    pub fn path_to(self, path_in_filesystem: impl AsRef<Path>) -> Option<PathBuf> {
        let rest = bytes::below(bytes::of(path_in_filesystem.as_ref()), bytes::of(self.root()))?;
        Some(bytes::join(self.point(), rest))
    }

    fn members(self, group: Option<PeerGroup>) -> impl Iterator<Item = Self> {
        group.into_iter().flat_map(move |group| self.table.in_group(group))
    }

    /// The child attached exactly at `mount_point`.
    pub(crate) fn child_at(self, mount_point: &[u8]) -> Option<Self> {
        self.table.attached(self.row, mount_point)
    }

    /// The child that is stacked on its root.
    pub(crate) fn overmount(self) -> Option<Self> {
        self.children().next().and_then(|_| self.child_at(self.point()))
    }

    /// The child that a lookup of `path` meets first. A lookup starts inside the process's root,
    /// so it never meets a mount on `/`.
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
        for word in iter::once(attributes).chain(self.tags().map(bytes::of)).chain([&b"-"[..]]) {
            out.extend(word);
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

/// Its mount point and propagation: `/local/csi (shared:7 master:1)`.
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

/// As `{id, parent, root, mount_point, fs_type, source, shared, master, ..}`, without the
/// filesystem's options.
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
        serialize_path(&mut map, "source", self.source())?;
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
