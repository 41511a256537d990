//! Saving and loading what is known about a node.
//!
//! Version 1 of the format is a directory with `host.mountinfo`, one `NAME.mountinfo` for each other
//! namespace, and the optional text files `mount-max` and `unseen`. Version 2 adds `facts.json`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mountns::MountTable;
use nodekit_types::text::printable;
use serde::{Deserialize, Serialize};

use crate::error::{Cause, Error, Result};
use crate::facts::{Probes, Survey};
use crate::tables::Tables;

const HOST_FILE: &str = "host.mountinfo";
const FACTS_FILE: &str = "facts.json";
const VERSION: u32 = 2;

/// The contents of `facts.json`.
#[derive(Serialize, Deserialize)]
struct SavedFacts {
    version: u32,
    survey: Survey,
    probes: Option<Probes>,
}

/// Reads one of the optional text files. It may come from a stranger, so its size is limited.
fn read_optional(path: &Path, max_mib: usize) -> Result<String> {
    let max_bytes = max_mib << 20;
    let read = |file: File| io::read_to_string(file.take(max_bytes as u64 + 1));
    match File::open(path).and_then(read) {
        Ok(text) if text.len() > max_bytes => Err(Error(Cause::TooLarge(path.to_owned(), max_mib))),
        Ok(text) => Ok(text.replace('\u{feff}', "")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(Error::io("read", path, error)),
    }
}

/// Lists the `*.mountinfo` files of a directory, in order.
fn list_tables(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory)?.map(|entry| Ok(entry?.path()));
    let mut paths: Vec<_> = entries.collect::<io::Result<_>>()?;
    paths.retain(|path| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("mountinfo")));
    paths.sort();
    Ok(paths)
}

/// A process chooses its own name, so only its letters and digits go into a file name.
fn file_name(number: usize, container: &str) -> String {
    let words = container.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    format!("{number:03}-{:.100}.mountinfo", Vec::from_iter(words).join("-"))
}

impl Tables {
    /// Writes the tables to a new directory, for a bug report. Each is a plain mountinfo file. The
    /// other facts that were gathered go into `facts.json`.
    ///
    /// Secrets in mount options and sources are masked. Paths and server names are not.
    ///
    /// ```no_run
    /// nodekit_doctor::Tables::gather(1)?.save("tables")?;
    /// # Ok::<(), nodekit_doctor::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if the directory already exists, or cannot be created or written to. A failed call
    /// removes the directory that it created, or says in [`Error::not_undone`] that it could not.
    pub fn save(&self, directory: impl AsRef<Path>) -> Result<()> {
        let directory = directory.as_ref();
        let mut files = vec![(HOST_FILE.to_owned(), self.host.table.to_masked_bytes())];
        for (number, container) in (1..).zip(self.others.iter()) {
            files.push((file_name(number, &container.name), container.table.to_masked_bytes()));
        }
        if let Some(limit) = self.mount_max {
            files.push(("mount-max".to_owned(), format!("{limit}\n").into()));
        }
        if !self.unseen.is_empty() {
            files.push(("unseen".to_owned(), self.unseen.join("\n").into()));
        }
        if self.is_surveyed() {
            let (survey, probes) = (self.survey.clone(), self.probes.clone());
            let json = serde_json::to_vec_pretty(&SavedFacts { version: VERSION, survey, probes });
            let json = json.map_err(|error| Error::io("write to", directory, error.into()))?;
            files.push((FACTS_FILE.to_owned(), json));
        }

        fs::create_dir(directory).map_err(|error| Error::io("create", directory, error))?;
        let written =
            files.iter().try_for_each(|(name, text)| fs::write(directory.join(name), text));
        written.map_err(|source| {
            files.iter().for_each(|(name, _)| drop(fs::remove_file(directory.join(name))));
            let not_undone = fs::remove_dir(directory).err().map(|cause| {
                format!("The directory {} could not be removed: {cause}.", printable(directory))
            });
            Error(Cause::Io { verb: "write to", path: directory.into(), source, not_undone })
        })
    }

    /// Reads a directory that [`save`](Self::save) wrote, or one with the same layout. Only
    /// `host.mountinfo` is required.
    ///
    /// ```no_run
    /// print!("{}", nodekit_doctor::Tables::from_directory("tables")?.check());
    /// # Ok::<(), nodekit_doctor::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if the directory or one of its files cannot be read, if a file does not parse, if the
    /// host's table is missing or empty, or if a file is larger than its limit.
    pub fn from_directory(directory: impl AsRef<Path>) -> Result<Self> {
        let directory = directory.as_ref();
        let mut paths = list_tables(directory).map_err(|it| Error::io("read", directory, it))?;
        let is_host =
            |path: &PathBuf| path.file_name().is_some_and(|it| it.eq_ignore_ascii_case(HOST_FILE));
        let host = match paths.iter().position(is_host) {
            Some(index) => paths.remove(index),
            None => directory.join(HOST_FILE),
        };
        let mut tables = Self::new(MountTable::from_file(&host)?);
        if tables.host.table.is_empty() {
            return Err(Error(Cause::EmptyTable(host)));
        }
        for path in &paths {
            let name = printable(path.file_stem().unwrap_or_default()).to_string();
            tables = tables.container(name, MountTable::from_file(path)?);
        }
        tables.mount_max = read_optional(&directory.join("mount-max"), 1)?.trim().parse().ok();
        let unseen = read_optional(&directory.join("unseen"), 1)?;
        tables.unseen =
            unseen.lines().filter(|line| !line.trim().is_empty()).map(str::to_owned).collect();
        let path = directory.join(FACTS_FILE);
        match read_optional(&path, 64)? {
            json if json.is_empty() => Ok(tables),
            json => tables.with_facts(&json).map_err(|error| Error::io("read", &path, error)),
        }
    }

    /// Adds the contents of `facts.json`, and gives the namespaces back their names and their order.
    pub(crate) fn with_facts(mut self, json: &str) -> io::Result<Self> {
        let invalid = |problem: String| io::Error::new(io::ErrorKind::InvalidData, problem);
        let SavedFacts { version, survey, probes } =
            serde_json::from_str(json).map_err(|error| invalid(error.to_string()))?;
        if version != VERSION {
            let problem = format!("it has version {version}, and this nodekit reads {VERSION}");
            return Err(invalid(problem));
        }
        Arc::make_mut(&mut self.host).pid = survey.host;
        let others = Arc::make_mut(&mut self.others);
        others.sort_by_key(|namespace| namespace.pid);
        for namespace in others {
            if let Some(known) = survey.namespaces.get(&namespace.pid) {
                namespace.name.clone_from(&known.name);
            }
        }
        (self.survey, self.probes) = (survey, probes);
        Ok(self)
    }
}
