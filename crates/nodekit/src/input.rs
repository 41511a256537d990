//! Reading the files that the user names.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::Context;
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
