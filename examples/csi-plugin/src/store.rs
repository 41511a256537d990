//! The volumes in the data directory.
//!
//! Each volume is a directory that is named after its ID. It contains either a sparse `image` file,
//! or a `files` directory and a sparse `capacity` file whose length records the size. A volume is
//! created and deleted by a single rename, so a killed call never leaves half of one.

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

pub struct Volume {
    pub id: String,
    pub kind: Kind,
    /// The image file, or the directory with the volume's files.
    pub path: PathBuf,
    pub capacity: u64,
}

#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
    /// The filesystem for an image when the request names none.
    pub fs_type: FsType,
    /// Whether a volume grows in `NodeExpandVolume`, and not in `ControllerExpandVolume`.
    pub expands_on_node: bool,
}

/// Returns the ID for a volume name. A name can be any text, so the ID is a hash of it.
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

/// Takes an exclusive `flock`, which lasts until the file is closed.
fn lock(file: File) -> io::Result<File> {
    rustix::io::retry_on_intr(|| rustix::fs::flock(&file, FlockOperation::LockExclusive))?;
    Ok(file)
}

fn sizing_failed(path: &Path, bytes: u64, error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::FileTooLarge => {
            let message = format!("the data directory does not support a file of {bytes} bytes");
            Error::new(ErrorKind::OutOfRange, message)
        }
        _ => Error::io("create", path, error),
    }
}

impl Store {
    pub fn open(root: &Path, fs_type: FsType) -> Result<Self> {
        let failed = |error| Error::io("create", root, error);
        DirBuilder::new().recursive(true).mode(0o700).create(root).map_err(failed)?;
        let root = root.canonicalize().map_err(failed)?;
        Ok(Self { root, fs_type, expands_on_node: false })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Keeps other threads and processes from creating or deleting a volume until the file is
    /// closed. The holder never looks inside a volume, which could be on a hung server.
    fn lock_root(&self) -> Result<File> {
        File::open(&self.root).and_then(lock).map_err(|error| Error::io("lock", &self.root, error))
    }

    pub fn find(&self, id: &str) -> Result<Option<Volume>> {
        for kind in [Kind::Image, Kind::Directory].into_iter().filter(|_| is_id(id)) {
            let file = self.root.join(id).join(sized_file(kind));
            let capacity = match fs::metadata(&file) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                other => other.map_err(|error| Error::io("examine", &file, error))?.len(),
            };
            let path = if kind == Kind::Image { file } else { file.with_file_name("files") };
            return Ok(Some(Volume { id: id.to_owned(), kind, path, capacity }));
        }
        Ok(None)
    }

    pub fn volume(&self, id: &str) -> Result<Volume> {
        self.find(id)?.ok_or_else(|| {
            let message = format!("{} has no volume {}", printable(&self.root), printable(id));
            Error::new(ErrorKind::NotFound, message)
        })
    }

    /// Returns every volume ID, sorted.
    pub fn ids(&self) -> Result<Vec<String>> {
        let entries = fs::read_dir(&self.root).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = entries.map_err(|error| Error::io("list", &self.root, error))?;
        let names = entries.into_iter().filter_map(|entry| entry.file_name().into_string().ok());
        let mut ids: Vec<_> = names.filter(|name| is_id(name)).collect();
        ids.sort();
        Ok(ids)
    }

    /// Creates the volume unless another call just did, and returns it as it is then.
    pub fn create(&self, id: &str, kind: Kind, capacity: u64) -> Result<Volume> {
        let draft = self.root.join(format!("{id}.new"));
        let make = || {
            remove_all(&draft)?;
            DirBuilder::new().mode(0o700).create(&draft)?;
            if kind == Kind::Directory {
                fs::create_dir(draft.join("files"))?;
            }
            let file = File::create(draft.join(sized_file(kind)))?;
            file.set_len(capacity).and_then(|()| file.sync_all())?;
            File::open(&draft)?.sync_all()?;
            fs::rename(&draft, self.root.join(id))?;
            File::open(&self.root)?.sync_all()
        };
        let guard = self.lock_root()?;
        let created = make().inspect_err(|_| drop(remove_all(&draft)));
        drop(guard);
        match created {
            Ok(()) => self.volume(id),
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {
                self.find(id)?.ok_or_else(|| Error::io("create", self.root.join(id), error))
            }
            Err(error) => Err(sizing_failed(&draft, capacity, error)),
        }
    }

    /// Grows the volume. It never shrinks it, since another call may have grown it further
    /// meanwhile.
    pub fn grow(&self, volume: &Volume, capacity: u64) -> Result<()> {
        let path = self.root.join(&volume.id).join(sized_file(volume.kind));
        let grow = || {
            let file = File::options().write(true).open(&path).and_then(lock)?;
            file.set_len(capacity.max(file.metadata()?.len())).and_then(|()| file.sync_all())
        };
        grow().map_err(|error| sizing_failed(&path, capacity, error))
    }

    /// Deletes a volume, and whatever a killed call left of it. The caller has the volume locked.
    pub fn delete(&self, id: &str) -> Result<()> {
        if !is_id(id) {
            return Ok(());
        }
        let (path, renamed) = (self.root.join(id), self.root.join(format!("{id}.old")));
        let failed = |error| Error::io("delete", &path, error);
        let finish = || {
            remove_all(&renamed)
                .map_err(|e| Error::io("delete the volume's last files in", &renamed, e))
        };
        finish()?;
        let guard = self.lock_root()?;
        match fs::rename(&path, &renamed) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(failed(error)),
            _ => {}
        }
        remove_all(&path.with_extension("new")).map_err(failed)?;
        drop(guard);
        finish()
    }

    pub fn available_bytes(&self) -> Result<u64> {
        let failed = |errno| Error::io("get the free space of", &self.root, errno);
        let space = rustix::fs::statvfs(&self.root).map_err(failed)?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }
}
