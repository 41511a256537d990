//! The volumes on the remote. Each is a directory with the file `capacity`, which shows that the
//! volume exists, and the directory `files`, which is mounted.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use csinode::text::printable;
use csinode::{Error, ErrorKind, Result};

/// rclone's exit statuses for a directory and for a file that does not exist.
const NOT_FOUND: [i32; 2] = [3, 4];

const TIME_LIMITS: [&str; 4] =
    ["--contimeout=10s", "--timeout=1m", "--retries=1", "--low-level-retries=3"];

/// A volume ID, which is safe as a file name and in a mount option.
pub struct Id<'a>(&'a str);

impl<'a> Id<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        let is_plain = text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it));
        match is_plain && !text.is_empty() && !text.starts_with('.') {
            true => Ok(Self(text)),
            false => Err(no_such_volume()),
        }
    }

    pub fn as_str(&self) -> &'a str {
        self.0
    }
}

pub fn no_such_volume() -> Error {
    Error::new(ErrorKind::NotFound, "there is no such volume")
}

#[derive(Clone, clap::Args)]
pub struct Remote {
    /// The directory in which the volumes are stored, such as s3:bucket/volumes
    #[arg(long, value_name = "NAME:PATH", value_parser = with_separator)]
    remote: String,
    /// rclone's config file, which defines the remote
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

fn with_separator(remote: &str) -> Result<String, &'static str> {
    match remote.find(':') {
        None | Some(0) => Err("expected a remote of the config file, a colon and a path"),
        _ if remote.ends_with([':', '/']) => Ok(remote.to_owned()),
        _ => Ok(format!("{remote}/")),
    }
}

impl Remote {
    /// Returns the arguments that run `verb` on `name` in a volume's directory.
    pub fn args(&self, verb: &str, id: &Id<'_>, name: &str) -> [OsString; 4] {
        let path = format!("{}{}/{name}", self.remote, id.as_str());
        ["--config".into(), self.config.clone().into(), verb.into(), path.into()]
    }

    /// Runs rclone. Returns its output, or `None` if the path does not exist.
    fn run(&self, verb: &str, id: &Id<'_>, name: &str, input: &str) -> Result<Option<String>> {
        let run = || {
            let (reader, mut writer) = std::io::pipe()?;
            std::io::Write::write_all(&mut writer, input.as_bytes())?;
            drop(writer);
            let mut rclone = Command::new("rclone");
            rclone.args(TIME_LIMITS).args(self.args(verb, id, name)).stdin(reader).output()
        };
        let failed = |kind, why: &str| Error::new(kind, format!("rclone {verb} failed: {why}"));
        let output = run().map_err(|error| failed(ErrorKind::Other, &error.to_string()))?;
        match output.status.code() {
            Some(0) => Ok(Some(String::from_utf8_lossy(&output.stdout).into_owned())),
            Some(code) if NOT_FOUND.contains(&code) => Ok(None),
            _ => {
                let log = String::from_utf8_lossy(&output.stderr);
                let last = log.lines().last().map_or(output.status.to_string(), str::to_owned);
                Err(failed(ErrorKind::Unavailable, &printable(&last).to_string()))
            }
        }
    }

    /// Returns the size that a volume was created with, or `None` if there is no such volume.
    pub fn capacity(&self, id: &Id<'_>) -> Result<Option<u64>> {
        // An object store takes a missing file for an empty directory, and rclone prints nothing.
        let text = self.run("cat", id, "capacity", "")?.filter(|text| !text.is_empty());
        let damaged = |_| Error::new(ErrorKind::Other, "its file `capacity` has no number");
        text.map(|text| text.trim().parse().map_err(damaged)).transpose()
    }

    /// Creates a volume unless it exists, and returns its capacity.
    pub fn create(&self, id: &Id<'_>, bytes: u64) -> Result<u64> {
        if let Some(existing) = self.capacity(id)? {
            return Ok(existing);
        }
        let missing = || Error::new(ErrorKind::Precondition, "the remote's path does not exist");
        self.run("mkdir", id, "files", "")?.ok_or_else(missing)?;
        self.run("rcat", id, "capacity", &format!("{bytes}\n"))?.ok_or_else(missing)?;
        Ok(bytes)
    }

    /// Deletes the files first, so that a call that is interrupted leaves a volume to delete again.
    pub fn delete(&self, id: &Id<'_>) -> Result<()> {
        self.capacity(id)?.ok_or_else(no_such_volume)?;
        self.run("delete", id, "files", "")?;
        self.run("purge", id, "", "").map(drop)
    }
}
