//! The volumes and snapshots in the data directory.
//!
//! Each is a directory that is named after its ID. It contains either a sparse `image` file, or a
//! `files` directory and a sparse `capacity` file whose length records the size. A copy also has a
//! `source` file with the ID that it was made from, and a volume can have an empty file for each
//! [`Mark`]. An entry is created and deleted by a single rename, so a killed call never leaves half
//! of one. Whoever creates, marks or deletes an entry holds the node's lock on its ID.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use csinode::mountns::is_mount_point;
use csinode::text::printable;
use csinode::{Error, ErrorKind, FormatLimit, FsType, Result};

use crate::files::{extend, if_present, sync, write};
use crate::id;
use crate::remove::remove_all;

/// The extensions of an entry that is being built or deleted. Earlier releases built one as `new`.
const UNFINISHED: [&str; 3] = ["draft", "new", "old"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Image,
    Directory,
}

/// A volume or a snapshot.
pub struct Entry {
    pub id: String,
    pub kind: Kind,
    /// The image file, or the directory with the volume's files.
    pub path: PathBuf,
    pub capacity: u64,
    pub source: Option<Origin>,
}

/// What an entry is a copy of, and when it was copied.
pub struct Origin {
    pub id: String,
    pub copied: SystemTime,
}

#[derive(Clone, Copy)]
pub enum Mark {
    Protected,
    Published { read_only: bool },
}

impl Mark {
    pub const PUBLISHED: [Self; 2] =
        [Self::Published { read_only: false }, Self::Published { read_only: true }];

    fn file_name(self) -> &'static str {
        match self {
            Self::Protected => "protected",
            Self::Published { read_only: false } => "published",
            Self::Published { read_only: true } => "published-read-only",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
    was_mount_point: bool,
    /// The filesystem for an image when the request names none.
    pub fs_type: FsType,
    /// Whether a volume grows in `NodeExpandVolume`, and not in `ControllerExpandVolume`.
    pub expands_on_node: bool,
    pub format_limit: FormatLimit,
}

fn sized_file(kind: Kind) -> &'static str {
    match kind {
        Kind::Image => "image",
        Kind::Directory => "capacity",
    }
}

impl Store {
    pub fn open(root: &Path, fs_type: FsType, format_limit: FormatLimit) -> Result<Self> {
        let failed = |error| Error::io("create", root, error);
        DirBuilder::new().recursive(true).mode(0o700).create(root).map_err(failed)?;
        let root = root.canonicalize().map_err(failed)?;
        let was_mount_point = is_mount_point(&root)?;
        Ok(Self { root, was_mount_point, fs_type, expands_on_node: false, format_limit })
    }

    /// Fails if the data directory has gone, since every entry would then seem to be deleted.
    pub fn require_present(&self) -> Result<()> {
        let problem = match fs::metadata(&self.root) {
            Ok(_) if self.was_mount_point && !is_mount_point(&self.root)? => {
                "it has been unmounted".to_owned()
            }
            Ok(_) => return Ok(()),
            Err(error) => error.to_string(),
        };
        let message = format!("cannot use the data directory {}: {problem}", printable(&self.root));
        Err(Error::new(ErrorKind::Precondition, message))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// `id` must be one that this module made or checked.
    pub fn find(&self, id: &str) -> Result<Option<Entry>> {
        for kind in [Kind::Image, Kind::Directory] {
            let file = self.root.join(id).join(sized_file(kind));
            let Some(sized) = if_present("examine", &file, fs::metadata(&file))? else { continue };
            let record = file.with_file_name("source");
            let read = |id| Ok(Origin { id, copied: fs::metadata(&record)?.modified()? });
            let source = if_present("read", &record, fs::read_to_string(&record).and_then(read))?;
            // An entry that was deleted meanwhile must not pass for one without a source.
            if source.is_none() && if_present("examine", &file, fs::metadata(&file))?.is_none() {
                break;
            }
            let path = if kind == Kind::Image { file } else { file.with_file_name("files") };
            return Ok(Some(Entry {
                id: id.to_owned(),
                kind,
                path,
                capacity: sized.len(),
                source,
            }));
        }
        Ok(None)
    }

    fn get(&self, what: &str, id: &str, is_id: fn(&str) -> bool) -> Result<Entry> {
        let found = if is_id(id) { self.find(id)? } else { None };
        found.ok_or_else(|| {
            let message = format!("{} has no {what} {}", printable(&self.root), printable(id));
            Error::new(ErrorKind::NotFound, message)
        })
    }

    pub fn volume(&self, id: &str) -> Result<Entry> {
        self.get("volume", id, id::is_volume)
    }

    pub fn snapshot(&self, id: &str) -> Result<Entry> {
        self.get("snapshot", id, id::is_snapshot)
    }

    fn names(&self) -> Result<impl Iterator<Item = String>> {
        let entries = fs::read_dir(&self.root).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = entries.map_err(|error| Error::io("list", &self.root, error))?;
        Ok(entries.into_iter().filter_map(|entry| entry.file_name().into_string().ok()))
    }

    pub fn list(&self, is_id: fn(&str) -> bool) -> Result<Vec<Entry>> {
        self.names()?
            .filter(|name| is_id(name))
            .filter_map(|id| self.find(&id).transpose())
            .collect()
    }

    /// Builds an entry under another name, with what `fill` puts in it, and then gives it its own.
    fn add(
        &self,
        id: &str,
        marks: &[Mark],
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Entry> {
        let (path, draft) = (self.root.join(id), self.root.join(format!("{id}.draft")));
        let failed = |error| Error::io("create", &path, error);
        let build = || {
            remove_all(&draft).map_err(failed)?;
            DirBuilder::new().mode(0o700).create(&draft).map_err(failed)?;
            marks.iter().try_for_each(|mark| write(&draft.join(mark.file_name()), ""))?;
            fill(&draft)?;
            sync(&draft)?;
            fs::rename(&draft, &path).map_err(failed)
        };
        build().inspect_err(|_| drop(remove_all(&draft)))?;
        sync(&self.root)?;
        self.get("entry", id, |_| true)
    }

    pub fn create(&self, id: &str, kind: Kind, capacity: u64, marks: &[Mark]) -> Result<Entry> {
        self.add(id, marks, |draft| {
            let (sized, files) = (draft.join(sized_file(kind)), draft.join("files"));
            if kind == Kind::Directory {
                fs::create_dir(&files).map_err(|error| Error::io("create", &files, error))?;
            }
            write(&sized, "").and_then(|()| extend(&sized, capacity))
        })
    }

    /// Creates a copy of `source`. `fill` copies its image or its files to the path that it is given.
    pub fn copy(
        &self,
        id: &str,
        source: &Entry,
        capacity: u64,
        marks: &[Mark],
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Entry> {
        self.add(id, marks, |draft| {
            let sized = draft.join(sized_file(source.kind));
            write(&draft.join("source"), &source.id)?;
            match source.kind {
                Kind::Image => fill(&sized)?,
                Kind::Directory => write(&sized, "").and_then(|()| fill(&draft.join("files")))?,
            }
            extend(&sized, capacity)
        })
    }

    pub fn grow(&self, volume: &Entry, capacity: u64) -> Result<()> {
        extend(&self.root.join(&volume.id).join(sized_file(volume.kind)), capacity)
    }

    /// Deletes an entry, and whatever a killed call left of it.
    pub fn delete(&self, id: &str) -> Result<()> {
        let path = self.root.join(id);
        self.remove_unfinished(id)?;
        if_present("delete", &path, fs::rename(&path, path.with_extension("old")))?;
        // Without this, a crash of the machine could bring back an entry that has lost its files.
        sync(&self.root)?;
        self.remove_unfinished(id)
    }

    /// Returns the IDs of the entries that a call is building or deleting, or was when it was killed.
    pub fn unfinished(&self) -> Result<Vec<String>> {
        let id_in = |name: String| {
            let (id, extension) = name.split_once('.')?;
            let is_id = id::is_volume(id) || id::is_snapshot(id);
            (is_id && UNFINISHED.contains(&extension)).then(|| id.to_owned())
        };
        Ok(self.names()?.filter_map(id_in).collect())
    }

    /// Removes what killed calls left of an entry. A finished entry with that ID stays.
    pub fn remove_unfinished(&self, id: &str) -> Result<()> {
        UNFINISHED.into_iter().try_for_each(|extension| {
            let rest = self.root.join(id).with_extension(extension);
            remove_all(&rest).map_err(|error| Error::io("delete the last files in", &rest, error))
        })
    }

    pub fn has(&self, id: &str, mark: Mark) -> Result<bool> {
        let path = self.root.join(id).join(mark.file_name());
        path.try_exists().map_err(|error| Error::io("examine", &path, error))
    }

    pub fn set(&self, id: &str, mark: Mark, is_set: bool) -> Result<()> {
        let path = self.root.join(id).join(mark.file_name());
        if is_set {
            write(&path, "")?;
        } else if if_present("remove", &path, fs::remove_file(&path))?.is_none() {
            return Ok(());
        }
        sync(&self.root.join(id))
    }

    pub fn is_published(&self, id: &str) -> Result<bool> {
        Mark::PUBLISHED.into_iter().try_fold(false, |is, mark| Ok(is || self.has(id, mark)?))
    }

    pub fn count_published(&self) -> Result<u32> {
        let volumes = self.list(id::is_volume)?;
        volumes.iter().map(|volume| self.is_published(&volume.id).map(u32::from)).sum()
    }

    pub fn available_bytes(&self) -> Result<u64> {
        let failed = |errno| Error::io("get the free space of", &self.root, errno);
        let space = rustix::fs::statvfs(&self.root).map_err(failed)?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }
}
