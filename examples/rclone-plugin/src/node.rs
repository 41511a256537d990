//! Mounting a volume, and waiting for its uploads.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use csinode::mountns::Health;
use csinode::text::printable;
use csinode::{Driver, Error, ErrorKind, Helper, HelperCommand, Location, Request, Result};
use csinode::{Share, Source};
use sha2::{Digest, Sha256};

use crate::cache;
use crate::remote::{Id, Remote, no_such_volume};

/// A volume's source in the mount table is this and its ID.
pub const SOURCE_PREFIX: &str = "nodekit-rclone:";

pub struct Rclone {
    pub remote: Remote,
    pub cache_dir: PathBuf,
    pub flush_timeout: Duration,
}

fn source(id: &Id<'_>) -> String {
    format!("{SOURCE_PREFIX}{}", id.as_str())
}

fn share(id: &Id<'_>) -> Share {
    Share::new("fuse.rclone", source(id))
}

impl Rclone {
    /// Nomad can stage a volume at two paths, and two daemons must not share a cache.
    fn cache(&self, id: &Id<'_>, staging: &Path) -> PathBuf {
        let hash = Sha256::digest(staging.as_os_str().as_bytes());
        self.cache_dir.join(id.as_str()).join(format!("{hash:x}"))
    }
}

impl Driver for Rclone {
    fn attach(&self, request: &Request, _: Instant) -> Result<Source> {
        let id = Id::new(request.volume_id())?;
        self.remote.capacity(&id)?.ok_or_else(no_such_volume)?;
        let unstaged = || Error::new(ErrorKind::Precondition, "the volume is not staged");
        let cache = self.cache(&id, request.staging_target_path().ok_or_else(unstaged)?);
        let name = id.as_str().to_owned();
        let rclone = HelperCommand::new("rclone")
            .args(self.remote.args("mount", &id, "files"))
            .args(["--devname", &source(&id), "--allow-other", "--umask=0"])
            .args(["--vfs-cache-mode=writes", "--cache-dir"])
            .args([cache])
            .foreground(true)
            .log(move |line| eprintln!("rclone for {name}: {line}"));
        Ok(Source::Share(share(&id).helper(Helper::Command(rclone.into()))))
    }

    /// This asks no server, so a volume can be unstaged while its server is down.
    fn locate(&self, id: &str, _: Instant) -> Result<Location> {
        let id = Id::new(id)?;
        let (caches, source) = (self.cache_dir.join(id.as_str()), Source::Share(share(&id)));
        match caches.try_exists().map_err(|error| Error::io("look up", &caches, error))? {
            true => Ok(Location::Attached(source)),
            false => Ok(Location::Fixed(source)),
        }
    }

    /// The credentials are the plugin's own, so any publish will do.
    fn restage(&self, publish: &Request, _: Instant) -> Result<Option<Request>> {
        Ok(Some(publish.clone()))
    }

    fn flush(&self, id: &str, path: &Path, deadline: Instant) -> Result<()> {
        let cache = self.cache(&Id::new(id)?, path);
        let give_up = deadline.min(Instant::now() + self.flush_timeout);
        while let Some(file) = cache::first_unsent(&cache)? {
            let is_dead = matches!(Health::probe(path, give_up), Ok(Health::Broken { .. }));
            if is_dead || Instant::now() >= give_up {
                let message = format!("rclone has not yet uploaded {}", printable(&file));
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
            thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    }

    /// Removes the caches, unless a daemon has died with files to upload. The next daemon at that
    /// staging path uploads them.
    fn detach(&self, id: &str, _: Instant) -> Result<()> {
        let caches = self.cache_dir.join(Id::new(id)?.as_str());
        for cache in cache::list(&caches)? {
            if cache::first_unsent(&cache)?.is_some() {
                return Ok(());
            }
        }
        fs::remove_dir_all(&caches).map_err(|error| Error::io("remove", &caches, error))
    }
}
