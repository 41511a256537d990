//! Reading what the user names: files, mount tables and time limits.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use mountns::MountTable;
use nodekit_types::text::printable;

/// Reads `path`, or standard input for `-`.
///
/// It stops one byte past `limit`, so the parser that has that limit refuses an endless file.
pub fn read(path: &Path, limit: usize) -> anyhow::Result<Vec<u8>> {
    let read_all = || -> io::Result<Vec<u8>> {
        let source: Box<dyn Read> = if path == Path::new("-") {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path)?)
        };
        let mut bytes = Vec::new();
        source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    read_all().with_context(|| format!("cannot read {}", printable(path)))
}

/// Where a mount table comes from. A number is a process; write a file of that name as `./123`.
#[derive(Clone, Debug)]
pub enum TableSource {
    Process(u32),
    Saved(PathBuf),
}

impl From<OsString> for TableSource {
    fn from(word: OsString) -> Self {
        match word.to_str().and_then(|word| word.parse().ok()) {
            Some(pid) => Self::Process(pid),
            None => Self::Saved(word.into()),
        }
    }
}

impl TableSource {
    pub fn is_live(&self) -> bool {
        matches!(self, Self::Process(_))
    }

    pub fn read(&self) -> anyhow::Result<MountTable> {
        let path = match self {
            Self::Process(pid) => return Ok(MountTable::of_process(*pid)?),
            Self::Saved(path) => path,
        };
        let table = if path == Path::new("-") {
            MountTable::parse(&read(path, MountTable::MAX_BYTES)?)?
        } else {
            MountTable::from_file(path)?
        };
        ensure!(!table.is_empty(), "{} lists no mounts; was its process gone?", printable(path));
        Ok(table)
    }
}

/// A time limit, given as a number of seconds that may have a fraction.
#[derive(Clone, Copy, Debug)]
pub struct Seconds(Duration);

impl FromStr for Seconds {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        let seconds = word.parse().ok().filter(|seconds| (0.001..=1e6).contains(seconds));
        seconds.map(Duration::from_secs_f64).map(Self).ok_or("give a number from 0.001 to 1000000")
    }
}

impl Seconds {
    pub fn deadline(self) -> Instant {
        Instant::now() + self.0
    }
}
