//! The checks of `nodekit doctor`, with this crate's error type.
//!
//! This module forwards to the [`nodekit_doctor`] crate, which documents the checks. A program that
//! needs nothing else from `csinode` can depend on that crate alone.
//!
//! ```no_run
//! use std::time::{Duration, Instant};
//!
//! let tables = csinode::doctor::Tables::gather(1)?;
//! let mut report = tables.check();
//! report.merge(tables.check_volumes(Instant::now() + Duration::from_secs(5)));
//! print!("{report}");
//! # Ok::<(), csinode::Error>(())
//! ```

use std::fmt;
use std::path::Path;
use std::time::Instant;

use mountns::MountTable;
use nodekit_doctor::shared::{Cause, into_cause};
use nodekit_types::Report;

use crate::{Error, ErrorKind, Result};

/// The mount tables of a node. See [`nodekit_doctor::Tables`].
///
/// ```
/// let host = csinode::mountns::MountTable::parse(b"1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw")?;
/// assert!(csinode::doctor::Tables::new(host).check().is_clean());
/// # Ok::<(), csinode::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tables(nodekit_doctor::Tables);

impl Tables {
    /// Describes a node by the host's mount table alone.
    pub fn new(host: MountTable) -> Self {
        Self(nodekit_doctor::Tables::new(host))
    }

    /// Adds the table of another mount namespace. Findings call it `name`.
    #[must_use]
    pub fn container(self, name: impl Into<String>, table: MountTable) -> Self {
        Self(self.0.container(name, table))
    }

    /// Sets the node's `fs.mount-max`. Without it, the number of mounts is not checked.
    #[must_use]
    pub fn mount_max(self, mount_max: usize) -> Self {
        Self(self.0.mount_max(mount_max))
    }

    /// Reads the table of every mount namespace that has a process. The host's is that of
    /// `host_pid`.
    ///
    /// # Errors
    ///
    /// Fails as [`nodekit_doctor::Tables::gather`] does. If the process does not exist, the kind is
    /// [`ErrorKind::Precondition`].
    pub fn gather(host_pid: u32) -> Result<Self> {
        nodekit_doctor::Tables::gather(host_pid).map(Self).map_err(convert)
    }

    /// Reads the tables that [`save`](Self::save) wrote.
    ///
    /// # Errors
    ///
    /// Fails as [`nodekit_doctor::Tables::from_directory`] does. A missing directory gives
    /// [`ErrorKind::Other`], and a missing `host.mountinfo` gives [`ErrorKind::Precondition`].
    pub fn from_directory(directory: impl AsRef<Path>) -> Result<Self> {
        nodekit_doctor::Tables::from_directory(directory).map(Self).map_err(convert)
    }

    /// Writes the tables to a new directory, with secrets masked.
    ///
    /// # Errors
    ///
    /// Fails as [`nodekit_doctor::Tables::save`] does, with the kinds of [`Error::io`].
    pub fn save(&self, directory: impl AsRef<Path>) -> Result<()> {
        self.0.save(directory).map_err(convert)
    }

    /// Runs the checks that need only the tables. It makes no system calls.
    pub fn check(&self) -> Report {
        self.0.check()
    }

    /// Checks the health of each volume, and looks for files in targets that are not mounted.
    pub fn check_volumes(&self, deadline: Instant) -> Report {
        self.0.check_volumes(deadline)
    }
}

impl fmt::Display for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Gives the error the kind that this crate gives to the same cause.
fn convert(error: nodekit_doctor::Error) -> Error {
    match into_cause(error) {
        Cause::Table(error) => error.into(),
        Cause::Io { verb, path, source, not_undone: None } => Error::io(verb, path, source),
        Cause::Io { verb, path, source, not_undone: Some(sentence) } => {
            Error::io(verb, path, source).leaving(sentence)
        }
        cause @ Cause::TooLarge(..) => Error::new(ErrorKind::TooLarge, cause.to_string()),
        cause @ Cause::EmptyTable(_) => Error::new(ErrorKind::InvalidInput, cause.to_string()),
    }
}
