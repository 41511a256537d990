//! Statistics from files that are no longer on cgroup2.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::fill::{Files, sizes_in};
use super::{Sources, Stats};
use crate::cgroup::errno_of;
use crate::{Cgroup, Error, ErrorKind, Result};

pub(super) fn too_large(path: &Path) -> Error {
    Error::cannot(ErrorKind::TooLarge, "read", path)
        .reason(format_args!("it is larger than the limit of {} MiB", Stats::MAX_BYTES >> 20))
}

struct InMemory<'a> {
    files: HashMap<&'a str, &'a [u8]>,
    text: Vec<u8>,
}

impl Files for InMemory<'_> {
    fn read(&mut self, name: &str) -> Result<Option<&mut [u8]>> {
        let Some(text) = self.files.get(name) else { return Ok(None) };
        if text.len() > Stats::MAX_BYTES {
            return Err(too_large(Path::new(name)));
        }
        (*text).clone_into(&mut self.text);
        Ok(Some(&mut self.text))
    }
}

struct OnDisk<'a> {
    directory: &'a Path,
    text: Vec<u8>,
}

impl Files for OnDisk<'_> {
    fn read(&mut self, name: &str) -> Result<Option<&mut [u8]>> {
        let path = self.directory.join(name);
        let fail = |error| Error::os("read", &path, errno_of(&error));
        // A copy comes from a stranger. Its links and device nodes lead to this machine's files.
        match fs::symlink_metadata(&path) {
            Ok(metadata) if metadata.is_file() => {}
            // A child cgroup, named like a file of a controller that was off.
            Ok(metadata) if metadata.is_dir() => return Ok(None),
            Ok(_) => {
                let error = Error::cannot(ErrorKind::Malformed, "read", &path);
                return Err(error.reason("it is not a regular file"));
            }
            Err(error) if errno_of(&error) == Errno::NOENT => return Ok(None),
            Err(error) => return Err(fail(error)),
        }
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        let file =
            rustix::fs::open(&path, flags, Mode::empty()).map_err(|errno| fail(errno.into()))?;
        self.text.clear();
        File::from(file)
            .take(Stats::MAX_BYTES as u64 + 1)
            .read_to_end(&mut self.text)
            .map_err(fail)?;
        if self.text.len() > Stats::MAX_BYTES {
            return Err(too_large(&path));
        }
        Ok(Some(&mut self.text))
    }
}

impl Stats {
    /// Parses files that are given by name, such as `cpu.stat`. Other names are ignored.
    pub fn parse<'a>(files: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Result<Self> {
        let mut files = InMemory { files: files.into_iter().collect(), text: Vec::new() };
        let mut stats = Self::default();
        stats.set_page_sizes(sizes_in(files.files.keys().copied()));
        stats.fill(Sources::all(), &mut files)?;
        Ok(stats)
    }

    /// Reads a directory: a live cgroup, or a copy of one as made by `cp -r`.
    ///
    /// It is an error if the directory has no statistics at all, or is in a v1 hierarchy.
    pub fn from_directory(path: impl AsRef<Path>) -> Result<Self> {
        const ACTION: &str = "read statistics from";
        let directory = path.as_ref();
        let statfs = match rustix::fs::statfs(directory) {
            Err(Errno::NAMETOOLONG) => return Cgroup::open(directory)?.stats(),
            statfs => statfs.map_err(|errno| Error::os(ACTION, directory, errno))?,
        };
        let live = [libc::CGROUP2_SUPER_MAGIC, libc::CGROUP_SUPER_MAGIC].map(i128::from);
        if live.contains(&statfs.f_type.into()) {
            return Cgroup::open(directory)?.stats();
        }
        let fail = |error| Error::os(ACTION, directory, errno_of(&error));
        let mut names = Vec::new();
        for entry in fs::read_dir(directory).map_err(fail)? {
            names.push(entry.map_err(fail)?.file_name().to_string_lossy().into_owned());
        }
        if names.iter().any(|name| name == "cgroup.clone_children") {
            let error = Error::cannot(ErrorKind::Unsupported, ACTION, directory);
            return Err(error.reason("it is a copy of a v1 cgroup, whose files mean other things"));
        }
        let mut stats = Self::default();
        stats.set_page_sizes(sizes_in(names.iter().map(String::as_str)));
        stats.fill(Sources::all(), &mut OnDisk { directory, text: Vec::new() })?;

        let has_any = stats.cpu().is_some()
            || stats.memory().is_some()
            || stats.pids().is_some()
            || stats.io().is_some_and(|io| !io.devices().is_empty())
            || stats.hugetlb().next().is_some()
            || stats.pressure.iter().any(Option::is_some);
        if has_any {
            return Ok(stats);
        }
        let (kind, why) = match stats.skipped().next() {
            Some((file, _)) => {
                (ErrorKind::Malformed, format!("{file} is not in the kernel's format"))
            }
            None => (
                ErrorKind::NotFound,
                "it has no file of cgroup v2 with anything in it (tar stores them as empty; \
                 copy with cp -r first)"
                    .to_owned(),
            ),
        };
        Err(Error::cannot(kind, ACTION, directory).reason(why))
    }
}
