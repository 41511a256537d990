//! The volumes and snapshots in the data directory.
//!
//! Each is a directory that is named after its ID. It contains either a sparse `image` file, or a
//! `files` directory and a sparse `capacity` file whose length records the size. A copy also has a
//! `source` file with the ID that it was made from, and a volume can have an empty file for each
//! [`Mark`]. An entry is created and deleted by a single rename, so a killed call never leaves half
//! of one. Whoever creates, marks or deletes an entry holds the node's lock on its ID.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use csicontroller::ContentSource;
use csinode::text::printable;
use csinode::{Error, ErrorKind, FormatLimit, Freezer, FsType, LoopDevice, Result};
use rustix::fs::FlockOperation;
use sha2::{Digest, Sha256};

use crate::copy::{self, Copied};
use crate::remove::remove_all;

const SNAPSHOT_PREFIX: &str = "snapshot-";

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
    /// The filesystem for an image when the request names none.
    pub fs_type: FsType,
    /// Whether a volume grows in `NodeExpandVolume`, and not in `ControllerExpandVolume`.
    pub expands_on_node: bool,
    pub format_limit: FormatLimit,
}

/// Returns the ID for a volume name. A name can be any text, so the ID is a hash of it.
pub fn volume_id_of(name: &str) -> String {
    Sha256::digest(name)[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn snapshot_id_of(name: &str) -> String {
    format!("{SNAPSHOT_PREFIX}{}", volume_id_of(name))
}

pub fn is_volume_id(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

pub fn is_snapshot_id(text: &str) -> bool {
    text.strip_prefix(SNAPSHOT_PREFIX).is_some_and(is_volume_id)
}

pub fn content_source(id: String) -> ContentSource {
    if is_snapshot_id(&id) { ContentSource::Snapshot(id) } else { ContentSource::Volume(id) }
}

/// An ID, and the method that finds its entry.
pub type Lookup<'a> = (&'a str, fn(&Store, &str) -> Result<Entry>);

pub fn lookup_of(source: &ContentSource) -> Result<Lookup<'_>> {
    match source {
        ContentSource::Snapshot(id) => Ok((id, Store::snapshot)),
        ContentSource::Volume(id) => Ok((id, Store::volume)),
        _ => Err(Error::new(ErrorKind::InvalidInput, "the source is of an unknown type")),
    }
}

fn sized_file(kind: Kind) -> &'static str {
    match kind {
        Kind::Image => "image",
        Kind::Directory => "capacity",
    }
}

/// Returns `None` if `result` says that `path` does not exist.
fn if_present<T>(verb: &str, path: &Path, result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(|error| Error::io(verb, path, error)),
    }
}

fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(|e| Error::io("sync", path, e))
}

/// Makes a file at least this long. It never shrinks it, since another process may have grown it.
fn extend(path: &Path, bytes: u64) -> Result<()> {
    let extend = || -> io::Result<()> {
        let file = File::options().write(true).open(path)?;
        rustix::io::retry_on_intr(|| rustix::fs::flock(&file, FlockOperation::LockExclusive))?;
        file.set_len(bytes.max(file.metadata()?.len())).and_then(|()| file.sync_all())
    };
    extend().map_err(|error| match error.kind() {
        io::ErrorKind::FileTooLarge => {
            let message = format!("the data directory does not support a file of {bytes} bytes");
            Error::new(ErrorKind::OutOfRange, message)
        }
        _ => Error::io("set the size of", path, error),
    })
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).map_err(|error| Error::io("create", path, error))?;
    sync(path)
}

impl Store {
    pub fn open(root: &Path, fs_type: FsType, format_limit: FormatLimit) -> Result<Self> {
        let failed = |error| Error::io("create", root, error);
        DirBuilder::new().recursive(true).mode(0o700).create(root).map_err(failed)?;
        let root = root.canonicalize().map_err(failed)?;
        Ok(Self { root, fs_type, expands_on_node: false, format_limit })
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
        self.get("volume", id, is_volume_id)
    }

    pub fn snapshot(&self, id: &str) -> Result<Entry> {
        self.get("snapshot", id, is_snapshot_id)
    }

    pub fn list(&self, is_id: fn(&str) -> bool) -> Result<Vec<Entry>> {
        let entries = fs::read_dir(&self.root).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = entries.map_err(|error| Error::io("list", &self.root, error))?;
        let names = entries.into_iter().filter_map(|entry| entry.file_name().into_string().ok());
        names.filter(|name| is_id(name)).filter_map(|id| self.find(&id).transpose()).collect()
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

    /// Creates a copy of `source`, which the caller has locked too.
    pub fn copy(
        &self,
        id: &str,
        source: &Entry,
        capacity: u64,
        marks: &[Mark],
        freezer: &Freezer,
        deadline: Instant,
    ) -> Result<Entry> {
        self.add(id, marks, |draft| {
            let sized = draft.join(sized_file(source.kind));
            let failed = |error| Error::io("copy", &source.path, error);
            write(&draft.join("source"), &source.id)?;
            let copied = if source.kind == Kind::Directory {
                write(&sized, "")?;
                copy::tree(&source.path, &draft.join("files"), deadline)
            } else {
                let device = LoopDevice::find(&source.path)?;
                let frozen = device.map(|it| freezer.freeze(it.path(), deadline)).transpose()?;
                let copied = copy::image(&source.path, &sized, deadline);
                frozen.map(|frozen| frozen.thaw()).transpose()?;
                copied
            };
            if copied.map_err(failed)? == Copied::Torn {
                let message = format!(
                    "{} was written to while it was being copied, so the copy was discarded. Pause \
                     its writers, and try again",
                    source.id
                );
                return Err(Error::new(ErrorKind::Unavailable, message));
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
        let remove = |extension| {
            let rest = path.with_extension(extension);
            remove_all(&rest).map_err(|error| Error::io("delete the last files in", &rest, error))
        };
        remove("old")?;
        if_present("delete", &path, fs::rename(&path, path.with_extension("old")))?;
        // Without this, a crash of the machine could bring back an entry that has lost its files.
        sync(&self.root)?;
        // Earlier releases built a volume as `new`.
        ["draft", "new", "old"].into_iter().try_for_each(remove)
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
        let volumes = self.list(is_volume_id)?;
        volumes.iter().map(|volume| self.is_published(&volume.id).map(u32::from)).sum()
    }

    pub fn available_bytes(&self) -> Result<u64> {
        let failed = |errno| Error::io("get the free space of", &self.root, errno);
        let space = rustix::fs::statvfs(&self.root).map_err(failed)?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }
}
