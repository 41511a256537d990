//! Tables on disk: a directory with `host.mountinfo`, one `NAME.mountinfo` for each other namespace,
//! and the optional text files `mount-max` and `unseen`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use mountns::MountTable;
use nodekit_types::text::printable;

use super::Tables;
use crate::error::{Cause, Error, Result};

const HOST: &str = "host.mountinfo";

/// The text of one of the two small files. They may come from a stranger, so each has a limit.
fn read_if_there(path: &Path) -> Result<String> {
    const MAX_BYTES: usize = 1 << 20;
    let read = |file: File| io::read_to_string(file.take(MAX_BYTES as u64 + 1));
    match File::open(path).and_then(read) {
        Ok(text) if text.len() > MAX_BYTES => Err(Error(Cause::TooLarge(path.to_owned()))),
        Ok(text) => Ok(text.replace('\u{feff}', "")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(Error::io("read", path, error)),
    }
}

impl Tables {
    /// Writes the tables to a new directory, with secrets in options and sources masked. Paths and
    /// the names of servers stay. Each file is a plain mountinfo table.
    pub fn save(&self, directory: impl AsRef<Path>) -> Result<()> {
        let directory = directory.as_ref();
        let mut files = vec![(HOST.to_owned(), self.host.to_masked_bytes())];
        for (number, container) in (1..).zip(&self.containers) {
            // A process chooses its own name, so only plain characters of it are kept.
            let words = container
                .name
                .split(|c: char| !c.is_ascii_alphanumeric())
                .filter(|word| !word.is_empty());
            let name: String = words.collect::<Vec<_>>().join("-").chars().take(100).collect();
            files
                .push((format!("{number:03}-{name}.mountinfo"), container.table.to_masked_bytes()));
        }
        files.extend(
            self.mount_max.map(|limit| ("mount-max".to_owned(), format!("{limit}\n").into())),
        );
        files.extend(
            (!self.unseen.is_empty()).then(|| ("unseen".to_owned(), self.unseen.join("\n").into())),
        );

        fs::create_dir(directory).map_err(|error| Error::io("make", directory, error))?;
        let written =
            files.iter().try_for_each(|(name, text)| fs::write(directory.join(name), text));
        written.map_err(|error| {
            files.iter().for_each(|(name, _)| drop(fs::remove_file(directory.join(name))));
            let not_undone = fs::remove_dir(directory).err().map(|cause| {
                format!("The directory {} could not be removed: {cause}.", printable(directory))
            });
            Error(Cause::Io { verb: "write to", path: directory.into(), source: error, not_undone })
        })
    }

    /// Reads what [`save`](Self::save) wrote, or a directory put together in the same way.
    pub fn from_directory(directory: impl AsRef<Path>) -> Result<Self> {
        let directory = directory.as_ref();
        let listed = fs::read_dir(directory)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<_> = listed.map_err(|error| Error::io("read", directory, error))?;
        paths.retain(|path| {
            path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("mountinfo"))
        });
        paths.sort();
        let host = paths
            .iter()
            .position(|path| path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(HOST)));
        let host = host.map_or_else(|| directory.join(HOST), |place| paths.remove(place));

        let read = MountTable::from_file;
        let mut tables = Self::new(read(&host)?);
        if tables.host.is_empty() {
            return Err(Error(Cause::EmptyTable(host)));
        }
        for path in &paths {
            let name = printable(path.file_stem().unwrap_or_default()).to_string();
            tables = tables.container(name, read(path)?);
        }
        tables.mount_max = read_if_there(&directory.join("mount-max"))?.trim().parse().ok();
        let unseen = read_if_there(&directory.join("unseen"))?;
        tables.unseen =
            unseen.lines().filter(|line| !line.trim().is_empty()).map(str::to_owned).collect();
        Ok(tables)
    }
}
