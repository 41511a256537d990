//! Reading the user's input: files, mount tables and time limits.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use mountns::shared::PastedTable;
use mountns::{ErrorKind, MountTable};
use nodekit_types::text::printable;

/// Reads the file at `path`, or standard input for `-`, and parses it. An error names the file.
///
/// Reading stops one byte past the parser's `limit`, so that the parser refuses an endless file.
pub fn parse<T, E: Into<anyhow::Error>>(
    path: &Path,
    limit: usize,
    parser: impl FnOnce(&[u8]) -> Result<T, E>,
) -> anyhow::Result<T> {
    let mut bytes = Vec::new();
    let mut read = |source: &mut dyn Read| source.take(limit as u64 + 1).read_to_end(&mut bytes);
    let result = if path == Path::new("-") {
        read(&mut io::stdin())
    } else {
        File::open(path).and_then(|mut file| read(&mut file))
    };
    result.with_context(|| format!("cannot read {}", printable(path)))?;
    parser(&bytes).map_err(|error| error.into().context(printable(path).to_string()))
}

/// Where a mount table comes from. A number is a process ID. Write a file of that name as `./123`.
#[derive(Clone, Debug)]
pub enum TableSource {
    Process(u32),
    File(PathBuf),
}

impl From<OsString> for TableSource {
    fn from(argument: OsString) -> Self {
        match argument.to_str().map(str::parse) {
            Some(Ok(pid)) => Self::Process(pid),
            _ => Self::File(argument.into()),
        }
    }
}

impl TableSource {
    pub fn read(&self) -> anyhow::Result<MountTable> {
        let path = match self {
            Self::Process(pid) => return Ok(MountTable::of_process(*pid)?),
            Self::File(path) => path,
        };
        let table = if path == Path::new("-") {
            parse(path, MountTable::MAX_BYTES, MountTable::parse)?
        } else {
            MountTable::from_file(path)?
        };
        ensure_mounts(&table, path)?;
        Ok(table)
    }

    /// Reads a table that may be an excerpt, `/proc/mounts` or the output of `mount`.
    pub fn read_pasted(&self) -> anyhow::Result<PastedTable> {
        let Self::File(path) = self else { return self.read().map(PastedTable::Whole) };
        // A regular file can be read twice, and this way a large table is not copied.
        let is_regular = path != Path::new("-") && path.is_file();
        let pasted = match is_regular.then(|| MountTable::from_file(path)) {
            Some(Ok(table)) => PastedTable::Whole(table),
            Some(Err(error)) if error.kind() != ErrorKind::Malformed => return Err(error.into()),
            _ => parse(path, MountTable::MAX_BYTES, parse_pasted)?,
        };
        if let PastedTable::Whole(table) | PastedTable::Excerpt(table) = &pasted {
            ensure_mounts(table, path)?;
        }
        Ok(pasted)
    }
}

/// A whole table is taken as it is, since a mount point may really contain a colour code.
fn parse_pasted(text: &[u8]) -> mountns::Result<PastedTable> {
    match PastedTable::parse(text) {
        Ok(PastedTable::Whole(table)) => Ok(PastedTable::Whole(table)),
        Err(error) if error.kind() != ErrorKind::Malformed => Err(error),
        other => crate::pasted::plain(text, MountTable::MAX_BYTES)
            .map_or(other, |plain| PastedTable::parse(&plain)),
    }
}

fn ensure_mounts(table: &MountTable, path: &Path) -> anyhow::Result<()> {
    let hint = "Its process may have exited before it was saved";
    ensure!(!table.is_empty(), "{} lists no mounts. {hint}", printable(path));
    Ok(())
}

/// A time limit, given as a number of seconds that may have a fraction.
#[derive(Clone, Copy, Debug)]
pub struct Seconds(Duration);

impl FromStr for Seconds {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let seconds = text.parse().ok().filter(|seconds| (0.001..=1e6).contains(seconds));
        seconds
            .map(Duration::from_secs_f64)
            .map(Self)
            .ok_or("expected a number from 0.001 to 1000000")
    }
}

impl Seconds {
    pub fn deadline(self) -> Instant {
        Instant::now() + self.0
    }
}
