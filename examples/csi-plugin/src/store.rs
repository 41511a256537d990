//! The volumes in the data directory.
//!
//! Each is a directory named by its id. It holds a sparse `image`, or else `files` and an empty
//! sparse file whose length records the `capacity`. A volume appears and goes by one rename, so a
//! killed call never leaves half of one.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use csinode::text::printable;
use csinode::{Error, ErrorKind, FsType, Result};
use rustix::fs::FlockOperation;
use sha2::{Digest, Sha256};

use crate::remove::remove_all;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Image,
    Directory,
}

pub enum Data {
    Image(PathBuf),
    Directory(PathBuf),
}

pub struct Volume {
    pub id: String,
    pub data: Data,
    pub capacity: u64,
}

impl Volume {
    pub fn kind(&self) -> Kind {
        match self.data {
            Data::Image(_) => Kind::Image,
            Data::Directory(_) => Kind::Directory,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
    /// What an image is formatted with, unless a request says.
    pub fs_type: FsType,
}

/// A name can be any text, so the id is a hash of it.
pub fn id_of(name: &str) -> String {
    Sha256::digest(name)[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn is_id(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn sized_file(kind: Kind) -> &'static str {
    match kind {
        Kind::Image => "image",
        Kind::Directory => "capacity",
    }
}

fn set_length(file: &Path, bytes: u64) -> io::Result<()> {
    let file = File::options().write(true).create(true).truncate(false).open(file)?;
    file.set_len(bytes).and_then(|()| file.sync_all())
}

fn sizing_failed(path: &Path, bytes: u64, error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::FileTooLarge => Error::new(
            ErrorKind::OutOfRange,
            format!("the data directory takes no file of {bytes} bytes"),
        ),
        _ => Error::io("make", path, error),
    }
}

impl Store {
    pub fn open(root: &Path, fs_type: FsType) -> Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(root);
        let root =
            made.and_then(|()| root.canonicalize()).map_err(|e| Error::io("make", root, e))?;
        Ok(Self { root, fs_type })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Keeps other threads and processes from making, growing or removing a volume until the file is
    /// closed. Those steps are short, so they simply take turns.
    pub fn take_turn(&self) -> Result<File> {
        let lock = || {
            let directory = File::open(&self.root)?;
            rustix::io::retry_on_intr(|| {
                rustix::fs::flock(&directory, FlockOperation::LockExclusive)
            })?;
            io::Result::Ok(directory)
        };
        lock().map_err(|error| Error::io("lock", &self.root, error))
    }

    pub fn find(&self, id: &str) -> Result<Option<Volume>> {
        for kind in [Kind::Image, Kind::Directory].into_iter().filter(|_| is_id(id)) {
            let file = self.root.join(id).join(sized_file(kind));
            let capacity = match fs::metadata(&file) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                other => other.map_err(|error| Error::io("examine", &file, error))?.len(),
            };
            let data = match kind {
                Kind::Image => Data::Image(file),
                Kind::Directory => Data::Directory(file.with_file_name("files")),
            };
            return Ok(Some(Volume { id: id.to_owned(), data, capacity }));
        }
        Ok(None)
    }

    pub fn volume(&self, id: &str) -> Result<Volume> {
        self.find(id)?.ok_or_else(|| {
            let message = format!("{} has no volume {}", printable(&self.root), printable(id));
            Error::new(ErrorKind::NotFound, message)
        })
    }

    /// Every id, in order.
    pub fn ids(&self) -> Result<Vec<String>> {
        let entries = fs::read_dir(&self.root).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = entries.map_err(|error| Error::io("list", &self.root, error))?;
        let names = entries.into_iter().filter_map(|entry| entry.file_name().into_string().ok());
        let mut ids: Vec<_> = names.filter(|name| is_id(name)).collect();
        ids.sort();
        Ok(ids)
    }

    pub fn create(&self, id: &str, kind: Kind, capacity: u64) -> Result<Volume> {
        let draft = self.root.join(format!("{id}.new"));
        let make = || {
            remove_all(&draft)?;
            DirBuilder::new().mode(0o700).create(&draft)?;
            if kind == Kind::Directory {
                fs::create_dir(draft.join("files"))?;
            }
            set_length(&draft.join(sized_file(kind)), capacity)?;
            File::open(&draft)?.sync_all()?;
            fs::rename(&draft, self.root.join(id))?;
            File::open(&self.root)?.sync_all()
        };
        make().map_err(|error| {
            let _ = remove_all(&draft);
            sizing_failed(&draft, capacity, error)
        })?;
        self.volume(id)
    }

    pub fn grow(&self, volume: &Volume, capacity: u64) -> Result<()> {
        let file = self.root.join(&volume.id).join(sized_file(volume.kind()));
        set_length(&file, capacity).map_err(|error| sizing_failed(&file, capacity, error))
    }

    /// Deletes a volume, and whatever a killed call left of it. The caller has the volume locked.
    pub fn delete(&self, id: &str) -> Result<()> {
        if !is_id(id) {
            return Ok(());
        }
        let (path, doomed) = (self.root.join(id), self.root.join(format!("{id}.old")));
        let failed = |error| Error::io("delete", &path, error);
        remove_all(&doomed).map_err(failed)?;
        let turn = self.take_turn()?;
        if path.try_exists().map_err(failed)? {
            fs::rename(&path, &doomed).map_err(failed)?;
        }
        remove_all(&path.with_extension("new")).map_err(failed)?;
        drop(turn);
        remove_all(&doomed).map_err(|error| Error::io("finish deleting", &doomed, error))
    }

    pub fn available_bytes(&self) -> Result<u64> {
        let space =
            rustix::fs::statvfs(&self.root).map_err(|e| Error::io("measure", &self.root, e))?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }
}
