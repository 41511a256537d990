//! Reading rclone's write cache, which has a JSON file under `vfsMeta` for each file in it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use csinode::{Error, Result};

/// Returns the JSON file of one file that rclone has yet to upload.
pub fn first_unsent(cache: &Path) -> Result<Option<PathBuf>> {
    search(&cache.join("vfsMeta"))
}

fn search(path: &Path) -> Result<Option<PathBuf>> {
    let entries = match fs::read(path) {
        // rclone rewrites the file in place, so one that is incomplete may be about to say true.
        Ok(json) => {
            let item = serde_json::from_slice::<serde_json::Value>(&json);
            return Ok((!item.is_ok_and(|it| it["Dirty"] == false)).then(|| path.to_owned()));
        }
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => list(path)?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(error) => return Err(Error::io("read", path, error)),
    };
    entries.iter().find_map(|entry| search(entry).transpose()).transpose()
}

/// Returns the entries of a directory, or none if it does not exist.
pub fn list(directory: &Path) -> Result<Vec<PathBuf>> {
    match fs::read_dir(directory).and_then(|all| all.map(|it| Ok(it?.path())).collect()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        listed => listed.map_err(|error| Error::io("list", directory, error)),
    }
}
