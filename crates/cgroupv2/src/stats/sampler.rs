//! Reading live cgroups, once or again and again.

use std::collections::{BTreeSet, HashMap};
use std::os::fd::OwnedFd;

use rustix::buffer::spare_capacity;
use rustix::fs::{FileType, OFlags};
use rustix::io::{Errno, retry_on_intr};

use super::copy::too_large;
use super::fill::{Files, sizes_in};
use super::text::words;
use super::{Sources, Stats};
use crate::cgroup::each_entry;
use crate::explain::Attempt;
use crate::{Cgroup, PageSize, Result};

/// The huge page sizes that `cgroup` has files for.
pub(crate) fn page_sizes(cgroup: &Cgroup) -> Result<BTreeSet<PageSize>, Errno> {
    let mut names = Vec::new();
    each_entry(cgroup, |name, file_type, _| {
        // A workload can give a child cgroup any name.
        if file_type != FileType::Directory {
            names.push(name.to_string_lossy().into_owned());
        }
    })?;
    Ok(sizes_in(names.iter().map(String::as_str)))
}

impl Cgroup {
    /// All its statistics. For many cgroups or many times, use a [`Sampler`]. Needs no privilege.
    pub fn stats(&self) -> Result<Stats> {
        let mut sampler = Sampler::new(Sources::all());
        sampler.sample(self)?;
        Ok(sampler.stats)
    }
}

/// Reads the statistics of many cgroups, again and again.
///
/// It parses into one [`Stats`] that it reuses, and does not allocate while the files keep their
/// keys. Within its budget it keeps files open, and then a file costs one system call.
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
    /// A sampler of these files that keeps none open.
    pub fn new(sources: Sources) -> Self {
        let text = Vec::with_capacity(8192);
        Self { sources, budget: 0, open: 0, kept: HashMap::new(), text, stats: Stats::default() }
    }

    /// Keeps up to `budget` files open: the first that it reads. Each pins a few KiB of kernel
    /// memory. Those of a cgroup are closed when a sample finds it removed, or by
    /// [`forget`](Self::forget).
    #[must_use]
    pub fn descriptors(self, budget: usize) -> Self {
        Self { budget, open: 0, kept: HashMap::new(), ..self }
    }

    /// Closes the files that are kept for `cgroup`.
    pub fn forget(&mut self, cgroup: &Cgroup) {
        let files = cgroup.id().ok().and_then(|id| self.kept.remove(&id));
        self.open -= files.iter().flatten().flatten().count();
    }

    /// Reads `cgroup` now. If it has been removed, the kind is `NotFound`.
    pub fn sample(&mut self, cgroup: &Cgroup) -> Result<&Stats> {
        match self.fill(cgroup) {
            Ok(()) => Ok(&self.stats),
            Err(error) => {
                self.forget(cgroup);
                Err(error)
            }
        }
    }

    fn fill(&mut self, cgroup: &Cgroup) -> Result<()> {
        // The sizes are the machine's, so the first cgroup that has any tells them all.
        if self.sources.contains(Sources::HUGETLB) && self.stats.hugetlb.is_empty() {
            const FILE: &str = "cgroup.controllers";
            let fail = |errno| cgroup.failure(Attempt::Read(FILE), errno);
            let controllers = cgroup.open_at(FILE, OFlags::RDONLY).map_err(fail)?;
            read_record(&controllers, &mut self.text).map_err(fail)?;
            if words(&self.text).any(|name| name == b"hugetlb") {
                let sizes =
                    page_sizes(cgroup).map_err(|errno| cgroup.failure(Attempt::List, errno))?;
                self.stats.set_page_sizes(sizes);
            }
        }
        let kept = match self.budget {
            0 => None,
            budget if self.open < budget => Some(self.kept.entry(cgroup.id()?).or_default()),
            _ => self.kept.get_mut(&cgroup.id()?),
        };
        let (budget, open, text) = (self.budget, &mut self.open, &mut self.text);
        let mut files = Live { cgroup, kept, next: 0, budget, open, text, any_missing: false };
        self.stats.fill(self.sources, &mut files)?;
        if files.any_missing && !cgroup.try_exists()? {
            return Err(cgroup.failure(Attempt::Read("the statistics"), Errno::NOENT));
        }
        Ok(())
    }
}

/// Reads a file that the kernel makes as one record, and so hands over whole if there is room.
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

struct Live<'a> {
    cgroup: &'a Cgroup,
    kept: Option<&'a mut Vec<Option<OwnedFd>>>,
    next: usize,
    budget: usize,
    open: &'a mut usize,
    text: &'a mut Vec<u8>,
    any_missing: bool,
}

impl Live<'_> {
    fn read_next(&mut self, name: &str) -> Result<(), Errno> {
        let index = self.next;
        self.next += 1;
        if let Some(slot) = self.kept.as_mut().and_then(|kept| kept.get_mut(index))
            && let Some(fd) = slot
        {
            if read_record(fd, self.text).is_ok() {
                return Ok(());
            }
            // Its controller went away. It may have come back, with new files.
            *slot = None;
            *self.open -= 1;
        }
        let fd = self.cgroup.open_at(name, OFlags::RDONLY)?;
        read_record(&fd, self.text)?;
        if let Some(kept) = self.kept.as_mut().filter(|_| *self.open < self.budget) {
            kept.resize_with(kept.len().max(index + 1), || None);
            kept[index] = Some(fd);
            *self.open += 1;
        }
        Ok(())
    }
}

impl Files for Live<'_> {
    fn read(&mut self, name: &str) -> Result<Option<&mut [u8]>> {
        match self.read_next(name) {
            Ok(()) => Ok(Some(self.text)),
            // Not there, gone since it was opened, PSI turned off, or a child of that name.
            Err(Errno::NOENT | Errno::NODEV | Errno::OPNOTSUPP | Errno::ISDIR) => {
                self.any_missing = true;
                Ok(None)
            }
            Err(Errno::FBIG) => Err(too_large(&self.cgroup.path().join(name))),
            Err(errno) => Err(self.cgroup.failure(Attempt::Read(name), errno)),
        }
    }
}
