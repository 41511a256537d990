//! Planning for a live cgroup, and carrying a plan out.

use std::collections::hash_map::{Entry, HashMap};
use std::os::fd::OwnedFd;

use nodekit_types::{Outcome, Verdict};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::planner::{self, Current};
use super::undo::Undo;
use super::{Kernel, Limits, Plan, Write};
use crate::cgroup::write_line;
use crate::delegation::systemd_owned;
use crate::devices::{Program, Replaced};
use crate::error::{Cause, quoted};
use crate::explain::Attempt;
use crate::stats::page_sizes;
use crate::{Cgroup, Error, IdSet, Limit, Result, Rule};

impl Cgroup {
    /// Which optional files this cgroup has. Enable its controllers first: where one is off, its
    /// files are taken to be as [`Kernel::new`] has them.
    pub fn kernel(&self) -> Result<Kernel> {
        let sizes = page_sizes(self).map_err(|errno| self.failure(Attempt::List, errno))?;
        let mut hugetlb_rsvd = true;
        for size in sizes {
            hugetlb_rsvd &= self.has(&format!("hugetlb.{size}.rsvd.max"))?;
        }
        Ok(Kernel::new()
            .swap(self.has("memory.swap.max")? || !self.has("memory.max")?)
            .bfq(self.has("io.bfq.weight")?)
            .hugetlb_rsvd(hugetlb_rsvd))
    }

    /// The CPUs that its processes may run on: `cpuset.cpus.effective`.
    pub fn effective_cpus(&self) -> Result<IdSet> {
        self.read("cpuset.cpus.effective")?.parse()
    }

    /// The memory nodes that its processes may use: `cpuset.mems.effective`.
    pub fn effective_mems(&self) -> Result<IdSet> {
        self.read("cpuset.mems.effective")?.parse()
    }

    fn current(&self, limits: &Limits) -> Result<Current> {
        let mut current = Current::default();
        let number = |file| -> Result<Option<u64>> {
            Ok(self.read_if_present(file)?.and_then(|text| text.parse().ok()))
        };
        if let Some(max) = self.read_if_present("cpu.max")?
            && let Some((quota, period)) = max.split_once(' ')
        {
            current.quota = Limit::parse(quota.as_bytes()).unwrap_or(current.quota);
            current.period = period.parse().unwrap_or(current.period);
            current.burst = number("cpu.max.burst")?.unwrap_or(current.burst);
        }
        current.idle = number("cpu.idle")? == Some(1);
        current.memory = number("memory.current")?;
        for file in ["cpuset.cpus", "cpuset.mems"] {
            if limits.value_of(file).is_some_and(str::is_empty)
                && self.read_if_present(file)?.is_some_and(|list| !list.is_empty())
                && self.is_populated()?
                && let Some(parent) = self.parent()?
            {
                current.inherited.push((file, parent.read(&format!("{file}.effective"))?));
            }
        }
        Ok(current)
    }

    /// The writes that would take this cgroup from where it is to `limits`. It changes nothing.
    ///
    /// Its [report](Plan::report) warns if systemd manages the cgroup, and so may reset them.
    ///
    /// ```no_run
    /// # use cgroupv2::{Bytes, Cgroup, Limits};
    /// # let job = Cgroup::open("/sys/fs/cgroup/job")?;
    /// let plan = job.plan(&Limits::new().memory_max(Bytes::mib(256)).pids_max(64))?;
    /// print!("{plan}");
    /// plan.apply(&job)?;
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    pub fn plan(&self, limits: &Limits) -> Result<Plan> {
        let mut kernel = self.kernel()?;
        if !self.controllers()?.has("io") {
            // What is missing then is the controller, which the search for the file will say.
            kernel = kernel.bfq(true);
        }
        let mut plan = planner::plan(limits, &kernel, &self.current(limits)?)?;
        match self.try_systemd_owns() {
            Ok(Verdict::Yes) => plan.report.push(systemd_owned(self).warning()),
            Ok(_) => {}
            Err(error) => {
                plan.report.push_unchecked(format!("whether systemd manages it: {error}"))
            }
        }
        for write in plan.writes() {
            if !self.has(write.file())? {
                return Err(self.failure(write.attempt(), Errno::NOENT));
            }
        }
        Ok(plan)
    }

    /// [Plans](Self::plan) and [applies](Plan::apply) `limits`.
    pub fn apply(&self, limits: &Limits) -> Result<Outcome> {
        self.plan(limits)?.apply(self)
    }
}

impl Write {
    fn attempt(&self) -> Attempt<'_> {
        Attempt::Write(self.file(), self.value())
    }
}

/// Each file of a plan, open for writing, so that undoing needs no free descriptor.
type Files<'a> = HashMap<&'a str, OwnedFd>;

/// A step that changed something.
enum Done<'a> {
    Write(Undo<'a>),
    Devices(&'a Program, Replaced),
}

impl Plan {
    /// Makes the writes, in order, and attaches the device rules. Unchanged if every file reads
    /// afterwards as it did before, and the rules are the same.
    ///
    /// Before the first write it opens every file and loads the device program. If a step fails,
    /// those before it are undone, and [`Error::not_undone`] lists any that could not be.
    ///
    /// Many kernels refuse to empty `cpuset.cpus` or `cpuset.mems` while the cgroup has processes.
    /// Such a file is undone with the list that was in effect before, and the error says so.
    pub fn apply(&self, cgroup: &Cgroup) -> Result<Outcome> {
        let mut files = Files::new();
        for write in self.writes() {
            if let Entry::Vacant(slot) = files.entry(write.file()) {
                let opened = cgroup.open_at(write.file(), OFlags::WRONLY);
                slot.insert(opened.map_err(|errno| cgroup.failure(write.attempt(), errno))?);
            }
        }
        let program = self.devices().map(|rules| Program::load(rules, cgroup)).transpose()?;
        let mut done = Vec::new();
        let error = match self.run(cgroup, &files, program.as_ref(), &mut done) {
            Ok(()) => return Ok(Outcome::changed_if(!done.is_empty())),
            Err(error) if !cgroup.exists() => return Err(error),
            Err(error) => error,
        };
        let write = |file: &str, value: &str| match files.get(file) {
            Some(fd) => write_line(fd, value),
            None => cgroup.try_write(file, value),
        };
        Err(error.leaving(done.iter().rev().flat_map(|step| match step {
            Done::Write(undo) => undo.run(write),
            Done::Devices(program, replaced) => Vec::from_iter(program.undo(cgroup, replaced)),
        })))
    }

    fn run<'a>(
        &'a self,
        cgroup: &Cgroup,
        files: &Files<'_>,
        program: Option<&'a Program>,
        done: &mut Vec<Done<'a>>,
    ) -> Result<()> {
        let (harmless, killing) = self.halves();
        harmless.iter().try_for_each(|write| make(write, cgroup, &files[write.file()], done))?;
        if let Some(program) = program {
            let mut replaced = Replaced::default();
            let attached = program.attach(cgroup, &mut replaced);
            done.extend(replaced.is_changed().then_some(Done::Devices(program, replaced)));
            attached?;
        }
        killing.iter().try_for_each(|write| make(write, cgroup, &files[write.file()], done))
    }
}

/// The text of the file that `write` goes to, or `None` if that file can only be written.
fn text_of(write: &Write, cgroup: &Cgroup) -> Result<Option<String>> {
    match cgroup.try_read(write.file()) {
        Ok(text) => Ok(Some(text)),
        Err(Errno::ACCESS | Errno::INVAL) => Ok(None),
        Err(errno) => Err(cgroup.failure(Attempt::Read(write.file()), errno)),
    }
}

fn make<'a>(
    write: &'a Write,
    cgroup: &Cgroup,
    file: &OwnedFd,
    done: &mut Vec<Done<'a>>,
) -> Result<()> {
    let before = text_of(write, cgroup)?;
    let undo = Undo::prepare(write, before.as_deref(), cgroup)?;
    write_line(file, write.value()).map_err(|errno| cgroup.failure(write.attempt(), errno))?;
    let after = text_of(write, cgroup);
    if !matches!(&after, Ok(after) if after.is_some() && *after == before) {
        done.push(Done::Write(undo));
    }
    match after? {
        Some(state) if write.file() == "cpuset.cpus.partition" && state.contains("invalid") => {
            let why = format!("the kernel marked it {}", quoted(&state));
            let fix = "give it CPUs that no sibling has, under a parent that is a partition root";
            let cause = Cause::new(Rule::InvalidPartition, why, fix).at(cgroup.path());
            Err(Error::refused(write.attempt(), cgroup.path(), cause))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rstest::rstest;

    use super::*;
    use crate::Bytes;
    use crate::cgroup::fake;

    #[test]
    fn a_plan_starts_from_the_cgroups_own_files() {
        let (_directory, parent) = fake(&[
            ("cpuset.cpus.effective", "0-7\n"),
            ("job/cgroup.procs", "9\n"),
            ("job/cgroup.events", "populated 1\nfrozen 0\n"),
            ("job/cgroup.controllers", "cpu cpuset memory\n"),
            ("job/cpu.max", "50000 250000\n"),
            ("job/cpuset.cpus", "1\n"),
            ("job/memory.max", "max\n"),
        ]);
        assert_eq!(parent.effective_cpus().unwrap().iter().count(), 8);
        let limits = Limits::new()
            .cpu_quota(Limit::Max)
            .cpuset_cpus(IdSet::new())
            .memory_swap_max(Bytes::new(0));
        let plan = parent.open_descendant("job").unwrap().plan(&limits).unwrap();
        assert_eq!(plan.to_string(), "cpuset.cpus: 0-7\ncpu.max: max 250000\n");
        let codes: Vec<_> = plan.report().findings().iter().map(|finding| finding.code()).collect();
        assert_eq!(codes, ["limit-omitted", "limit-parent-cpuset"]);
    }

    #[rstest]
    #[case::would_lift_the_quota("cpu.max", Limits::new().cpu_period(Duration::from_millis(10)))]
    #[case::would_kill(
        "memory.current",
        Limits::new().memory_max(Bytes::new(0)).refuse_below_usage(true)
    )]
    fn no_plan_is_made_from_a_file_that_cannot_be_read(#[case] file: &str, #[case] limits: Limits) {
        let (directory, cgroup) =
            fake(&[("cgroup.controllers", "cpu memory"), ("memory.max", "max")]);
        std::os::unix::fs::symlink("memory.max", directory.path().join(file)).unwrap();
        assert_eq!(cgroup.plan(&limits).unwrap_err().errno(), Some(libc::ELOOP));
    }
}
