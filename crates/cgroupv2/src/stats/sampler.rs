//! Reading live cgroups, once or repeatedly.

use std::collections::{BTreeSet, HashMap};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::buffer::spare_capacity;
use rustix::fs::OFlags;
use rustix::io::{Errno, retry_on_intr};

use super::parse::sizes_in;
use crate::cgroup::failure::Attempt;
use crate::sys::fs::list_files;
use crate::text::words;
use crate::{Cgroup, Error, ErrorKind, PageSize, Result, Sources, Stats};

/// Returns the huge page sizes that `cgroup` has files for. Child cgroups are ignored, because a
/// workload can give one any name.
pub(crate) fn page_sizes(cgroup: &Cgroup) -> Result<BTreeSet<PageSize>> {
    let names = list_files(cgroup).map_err(|errno| cgroup.failure(Attempt::List, errno))?;
    Ok(sizes_in(names.iter().filter_map(|name| name.to_str())))
}

pub(super) fn too_large(path: &Path) -> Error {
    let why = format!("it is larger than the limit of {} MiB", Stats::MAX_BYTES >> 20);
    Error::cannot(ErrorKind::TooLarge, "read", path).reason(why)
}

impl Cgroup {
    /// Reads all of the cgroup's statistics. Requires no privilege. To read many cgroups, or one
    /// cgroup repeatedly, use a [`Sampler`].
    ///
    /// # Errors
    ///
    /// The same as [`Sampler::sample`].
    ///
    /// ```no_run
    /// let stats = cgroupv2::Cgroup::open("/sys/fs/cgroup/job")?.stats()?;
    /// println!("{:?}", stats.memory().and_then(|memory| memory.current()));
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    #[doc(alias = "GetStats")]
    pub fn stats(&self) -> Result<Stats> {
        let mut sampler = Sampler::new(Sources::all());
        sampler.sample(self)?;
        Ok(sampler.stats)
    }
}

/// Reads the statistics of many cgroups repeatedly.
///
/// It reuses one [`Stats`], and does not allocate as long as the files have the same keys. It can
/// also [keep files open](Self::descriptors), and then each file costs one system call.
///
/// ```no_run
/// use cgroupv2::{Sampler, Sources};
///
/// # let jobs: Vec<cgroupv2::Cgroup> = Vec::new();
/// let mut sampler = Sampler::new(Sources::CPU | Sources::PRESSURE).descriptors(4000);
/// for job in &jobs {
///     let used = sampler.sample(job)?.cpu().and_then(|cpu| cpu.usage());
///     println!("{}: {used:?}", job.path().display());
/// }
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[derive(Debug)]
pub struct Sampler {
    sources: Sources,
    budget: usize,
    open: usize,
    /// For each cgroup's id, its files in the order in which they are read.
    kept: HashMap<u64, Vec<Option<OwnedFd>>>,
    text: Vec<u8>,
    stats: Stats,
}

impl Sampler {
    /// Creates a sampler that reads these files, and keeps none of them open.
    pub fn new(sources: Sources) -> Self {
        let text = Vec::with_capacity(8192);
        Self { sources, budget: 0, open: 0, kept: HashMap::new(), text, stats: Stats::default() }
    }

    /// Keeps the first `budget` files that it reads open. Each uses a few KiB of kernel memory. A
    /// cgroup's files are closed when a sample of it fails, or by [`forget`](Self::forget).
    #[must_use]
    pub fn descriptors(self, budget: usize) -> Self {
        Self { budget, open: 0, kept: HashMap::new(), ..self }
    }

    /// Closes the files that are kept open for `cgroup`.
    pub fn forget(&mut self, cgroup: &Cgroup) {
        let files = cgroup.id().ok().and_then(|id| self.kept.remove(&id));
        self.open -= files.iter().flatten().flatten().count();
    }

    /// Reads the statistics of `cgroup`.
    ///
    /// # Errors
    ///
    /// `NotFound` if the cgroup has been removed, `TooLarge` if a file is larger than
    /// [`Stats::MAX_BYTES`], and the other [common errors](Cgroup#common-errors). A missing file is
    /// not an error.
    pub fn sample(&mut self, cgroup: &Cgroup) -> Result<&Stats> {
        self.fill(cgroup).inspect_err(|_| self.forget(cgroup))?;
        Ok(&self.stats)
    }

    fn fill(&mut self, cgroup: &Cgroup) -> Result<()> {
        // Every cgroup with the hugetlb controller has the same sizes, so they are listed once.
        if self.sources.contains(Sources::HUGETLB) && self.stats.hugetlb.is_empty() {
            const FILE: &str = "cgroup.controllers";
            let fail = |errno| cgroup.failure(Attempt::Read(FILE), errno);
            let controllers = cgroup.open_at(FILE, OFlags::RDONLY).map_err(fail)?;
            read_record(&controllers, &mut self.text).map_err(fail)?;
            if words(&self.text).any(|name| name == b"hugetlb") {
                self.stats.set_page_sizes(page_sizes(cgroup)?);
            }
        }
        let mut kept = match self.budget {
            0 => None,
            budget if self.open < budget => Some(self.kept.entry(cgroup.id()?).or_default()),
            _ => self.kept.get_mut(&cgroup.id()?),
        };
        let (mut index, mut any_missing) = (0, false);
        self.stats.fill(self.sources, &mut self.text, &mut |name, text| {
            let mut file = kept.as_mut().and_then(|kept| kept.get_mut(index)?.take());
            self.open -= usize::from(file.is_some());
            file = read_file(cgroup, name, file, text)?;
            let exists = file.is_some();
            if let Some(kept) = kept.as_mut().filter(|_| exists && self.open < self.budget) {
                kept.resize_with(kept.len().max(index + 1), || None);
                kept[index] = file;
                self.open += 1;
            }
            index += 1;
            any_missing |= !exists;
            Ok(exists)
        })?;
        if any_missing && !cgroup.try_exists()? {
            return Err(cgroup.failure(Attempt::Read("the statistics"), Errno::NOENT));
        }
        Ok(())
    }
}

/// Reads a file that the kernel generates as one record, and so returns in one read if it fits.
fn read_record(fd: &OwnedFd, text: &mut Vec<u8>) -> Result<(), Errno> {
    loop {
        text.clear();
        retry_on_intr(|| rustix::io::pread(fd, spare_capacity(text), 0))?;
        match text.len() {
            length if length > Stats::MAX_BYTES => return Err(Errno::FBIG),
            length if length < text.capacity() => return Ok(()),
            length => text.reserve(length),
        }
    }
}

/// Reads the file `name`, through `kept` if that still works. Returns the open file, or `None` if
/// the cgroup does not have it.
fn read_file(
    cgroup: &Cgroup,
    name: &str,
    kept: Option<OwnedFd>,
    text: &mut Vec<u8>,
) -> Result<Option<OwnedFd>> {
    // A kept file fails once its controller is disabled, even if it is enabled again.
    if let Some(fd) = kept.filter(|fd| read_record(fd, text).is_ok()) {
        return Ok(Some(fd));
    }
    match cgroup.open_at(name, OFlags::RDONLY).and_then(|fd| read_record(&fd, text).map(|()| fd)) {
        Ok(fd) => Ok(Some(fd)),
        // It is missing, it was removed after the open, PSI is disabled, or it is a child cgroup.
        Err(Errno::NOENT | Errno::NODEV | Errno::OPNOTSUPP | Errno::ISDIR) => Ok(None),
        Err(Errno::FBIG) => Err(too_large(&cgroup.path().join(name))),
        Err(errno) => Err(cgroup.failure(Attempt::Read(name), errno)),
    }
}
