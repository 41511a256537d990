//! Small operations on files, with errors that name the file. Each change is on the disk when it ends.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use csinode::{Error, ErrorKind, Result};
use rustix::fs::FlockOperation;

/// Returns `None` if `result` says that `path` does not exist.
pub fn if_present<T>(verb: &str, path: &Path, result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(|error| Error::io(verb, path, error)),
    }
}

pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(|e| Error::io("sync", path, e))
}

/// Makes a file at least this long. It never shrinks it, since another process may have grown it.
pub fn extend(path: &Path, bytes: u64) -> Result<()> {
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

pub fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).map_err(|error| Error::io("create", path, error))?;
    sync(path)
}
