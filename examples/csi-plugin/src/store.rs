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

/// Takes an exclusive `flock`, which lasts until the file is closed.
fn lock(file: File) -> io::Result<File> {
    rustix::io::retry_on_intr(|| rustix::fs::flock(&file, FlockOperation::LockExclusive))?;
    Ok(file)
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

    /// Keeps other threads and processes from making or removing a volume until the file is closed.
    /// Whoever has the turn looks inside no volume, which could be on a server that hangs.
    fn take_turn(&self) -> Result<File> {
        File::open(&self.root).and_then(lock).map_err(|error| Error::io("lock", &self.root, error))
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

    /// Makes the volume, unless another call has just done so, and gives it as it is then.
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
        let turn = self.take_turn()?;
        let made = make().inspect_err(|_| drop(remove_all(&draft)));
        drop(turn);
        match made {
            Ok(()) => self.volume(id),
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {
                self.find(id)?.ok_or_else(|| Error::io("make", self.root.join(id), error))
            }
            Err(error) => Err(sizing_failed(&draft, capacity, error)),
        }
    }

    /// It never shrinks the volume, which another call may have grown further meanwhile.
    pub fn grow(&self, volume: &Volume, capacity: u64) -> Result<()> {
        let path = self.root.join(&volume.id).join(sized_file(volume.kind()));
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
        let (path, doomed) = (self.root.join(id), self.root.join(format!("{id}.old")));
        let failed = |error| Error::io("delete", &path, error);
        let finish = || {
            let failed = |error| {
                Error::io("finish deleting the volume, part of which is left in", &doomed, error)
            };
            remove_all(&doomed).map_err(failed)
        };
        finish()?;
        let turn = self.take_turn()?;
        match fs::rename(&path, &doomed) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(failed(error)),
            _ => {}
        }
        remove_all(&path.with_extension("new")).map_err(failed)?;
        drop(turn);
        finish()
    }

    pub fn available_bytes(&self) -> Result<u64> {
        let space =
            rustix::fs::statvfs(&self.root).map_err(|e| Error::io("measure", &self.root, e))?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }
}
