//! Statistics from saved copies of interface files.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::io::Errno;

use super::parse::{ReadFile, sizes_in};
use super::sampler::too_large;
use crate::sys::errno_of;
use crate::{Cgroup, Error, ErrorKind, Result, Sources, Stats};

/// Appends the file's contents to `text`. Returns false if there is no such file.
fn read_copy(path: &Path, text: &mut Vec<u8>) -> Result<bool> {
    let fail = |error| Error::os("read", path, errno_of(&error));
    // A copy is not trusted: its symbolic links and device nodes lead to this machine's files.
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_file() => {}
        // A child cgroup can have the name of a file whose controller was disabled.
        Ok(metadata) if metadata.is_dir() => return Ok(false),
        Ok(_) => {
            let error = Error::cannot(ErrorKind::Malformed, "read", path);
            return Err(error.reason("it is not a regular file"));
        }
        Err(error) if errno_of(&error) == Errno::NOENT => return Ok(false),
        Err(error) => return Err(fail(error)),
    }
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = File::options().read(true).custom_flags(flags).open(path).map_err(fail)?;
    file.take(Stats::MAX_BYTES as u64 + 1).read_to_end(text).map_err(fail)?;
    if text.len() > Stats::MAX_BYTES { Err(too_large(path)) } else { Ok(true) }
}

impl Stats {
    fn from_files<'a>(names: impl Iterator<Item = &'a str>, read: ReadFile) -> Result<Self> {
        let mut stats = Self::default();
        stats.set_page_sizes(sizes_in(names));
        stats.fill(Sources::all(), &mut Vec::new(), read).map(|()| stats)
    }

    /// Parses pairs of a file's name, such as `cpu.stat`, and its contents. Files that hold no
    /// statistics are ignored. See [`Stats`] for an example.
    ///
    /// # Errors
    ///
    /// `TooLarge` if a file is larger than [`MAX_BYTES`](Self::MAX_BYTES).
    pub fn parse<'a>(files: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Result<Self> {
        let files: HashMap<_, _> = files.into_iter().collect();
        Self::from_files(files.keys().copied(), &mut |name, text| match files.get(name) {
            Some(file) if file.len() > Self::MAX_BYTES => Err(too_large(name.as_ref())),
            file => Ok(file.map(|file| text.extend_from_slice(file)).is_some()),
        })
    }

    /// Reads a directory, which is either a live cgroup or a copy of one as `cp -r` makes it.
    ///
    /// # Errors
    ///
    /// `NotFound` if the directory does not exist or has no statistics. `Unsupported` if it is a v1
    /// cgroup or a copy of one. `Malformed` if no file can be parsed, or one is not a regular file.
    /// `TooLarge` if a file is larger than [`MAX_BYTES`](Self::MAX_BYTES).
    ///
    /// ```no_run
    /// let stats = cgroupv2::Stats::from_directory("bug-report/job")?;
    /// println!("{:?}", stats.memory().and_then(|memory| memory.oom_kills()));
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    pub fn from_directory(path: impl AsRef<Path>) -> Result<Self> {
        const ACTION: &str = "read statistics from";
        let directory = path.as_ref();
        let live = [libc::CGROUP2_SUPER_MAGIC, libc::CGROUP_SUPER_MAGIC].map(i128::from);
        match rustix::fs::statfs(directory) {
            Ok(statfs) if !live.contains(&statfs.f_type.into()) => {}
            Ok(_) | Err(Errno::NAMETOOLONG) => return Cgroup::open(directory)?.stats(),
            Err(errno) => return Err(Error::os(ACTION, directory, errno)),
        }
        let fail = |error| Error::os(ACTION, directory, errno_of(&error));
        let refuse = |kind, why: &str| Err(Error::cannot(kind, ACTION, directory).reason(why));
        let mut names = Vec::new();
        for entry in fs::read_dir(directory).map_err(fail)? {
            names.push(entry.map_err(fail)?.file_name().to_string_lossy().into_owned());
        }
        if names.iter().any(|name| name == "cgroup.clone_children") {
            return refuse(ErrorKind::Unsupported, "it is a copy of a v1 cgroup, not of a v2 one");
        }
        let read = &mut |name: &str, text: &mut _| read_copy(&directory.join(name), text);
        let stats = Self::from_files(names.iter().map(String::as_str), read)?;

        let has_any = stats.cpu().is_some()
            || stats.memory().is_some()
            || stats.pids().is_some()
            || !stats.io.devices().is_empty()
            || stats.hugetlb().next().is_some()
            || stats.pressure.iter().any(Option::is_some);
        if has_any {
            return Ok(stats);
        }
        if let Some((file, _)) = stats.skipped.first() {
            return refuse(ErrorKind::Malformed, &format!("{file} is not in the kernel's format"));
        }
        let why = "it has no file of cgroup v2 with any content (tar stores them as empty; \
                   copy with cp -r first)";
        refuse(ErrorKind::NotFound, why)
    }
}
