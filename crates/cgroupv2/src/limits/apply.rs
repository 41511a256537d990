//! Planning for a live cgroup, and applying a plan.

use std::collections::hash_map::{Entry, HashMap};
use std::os::fd::OwnedFd;

use nodekit_types::{Outcome, Verdict};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::planner::{self, Current};
use super::undo::Undo;
use crate::cgroup::failure::Attempt;
use crate::devices::attach::{Program, Replaced};
use crate::stats::sampler::page_sizes;
use crate::sys::fs::write_line;
use crate::text::quoted;
use crate::{Cgroup, FileWrite, IdSet, KernelFeatures, Limit, Limits, Plan, Result, Rule};

impl Cgroup {
    /// Returns the optional interface files that this cgroup has.
    ///
    /// Enable its controllers first. For a disabled controller, the result has the defaults of
    /// [`KernelFeatures::new`].
    ///
    /// # Errors
    ///
    /// Only the [common errors](Self#common-errors), such as `PermissionDenied`.
    pub fn kernel(&self) -> Result<KernelFeatures> {
        let mut hugetlb_rsvd = true;
        for size in page_sizes(self)? {
            hugetlb_rsvd &= self.has(&format!("hugetlb.{size}.rsvd.max"))?;
        }
        Ok(KernelFeatures::new()
            .swap(self.has("memory.swap.max")? || !self.has("memory.max")?)
            .bfq(self.has("io.bfq.weight")?)
            .hugetlb_rsvd(hugetlb_rsvd))
    }

    /// Returns the CPUs that the cgroup's processes may run on.
    ///
    /// # Errors
    ///
    /// `Unsupported` if the cgroup does not have the cpuset controller.
    #[doc(alias = "cpuset.cpus.effective")]
    pub fn effective_cpus(&self) -> Result<IdSet> {
        self.read("cpuset.cpus.effective")?.parse()
    }

    /// Returns the memory nodes that the cgroup's processes may use.
    ///
    /// # Errors
    ///
    /// `Unsupported` if the cgroup does not have the cpuset controller.
    #[doc(alias = "cpuset.mems.effective")]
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

    /// Returns the writes that would set `limits` on this cgroup. It changes nothing.
    ///
    /// The plan's [report](Plan::report) warns if systemd manages the cgroup, and so may reset the
    /// limits.
    ///
    /// # Errors
    ///
    /// `Unsupported` if the cgroup lacks a required controller or file. `Conflict` if
    /// [`Limits::refuse_below_usage`] refuses `memory.max`. Also the errors of [`Limits::plan`].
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
            // Then the controller is what is missing, and the check for the file will say so.
            kernel = kernel.bfq(true);
        }
        let mut plan = planner::plan(limits, &kernel, &self.current(limits)?)?;
        match self.try_systemd_owns() {
            Ok(Verdict::Yes) => plan.report.push(self.systemd_owned_cause().warning()),
            Ok(_) => {}
            Err(why) => plan.report.push_unchecked(format!("whether systemd manages it: {why}")),
        }
        for write in plan.writes() {
            if !self.has(write.file())? {
                return Err(self.failure(write.attempt(), Errno::NOENT));
            }
        }
        Ok(plan)
    }

    /// [Plans](Self::plan) and [applies](Plan::apply) `limits`.
    ///
    /// # Errors
    ///
    /// The errors of those two calls.
    ///
    /// ```no_run
    /// use cgroupv2::{Bytes, Cgroup, Limits};
    ///
    /// Cgroup::open("/sys/fs/cgroup/job")?.apply(&Limits::new().memory_max(Bytes::mib(256)))?;
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    #[doc(alias = "Set")]
    pub fn apply(&self, limits: &Limits) -> Result<Outcome> {
        self.plan(limits)?.apply(self)
    }
}

impl FileWrite {
    fn attempt(&self) -> Attempt<'_> {
        Attempt::Write(self.file(), self.value())
    }

    /// Returns the text of the file, or `None` if it is write-only.
    fn read_file(&self, cgroup: &Cgroup) -> Result<Option<String>> {
        match cgroup.try_read(self.file()) {
            Ok(text) => Ok(Some(text)),
            Err(Errno::ACCESS | Errno::INVAL) => Ok(None),
            Err(errno) => Err(cgroup.failure(Attempt::Read(self.file()), errno)),
        }
    }

    /// Writes the value to the open file. If that may have changed it, it adds a step to `done`.
    fn perform<'a>(
        &'a self,
        cgroup: &Cgroup,
        fd: &OwnedFd,
        done: &mut Vec<Done<'a>>,
    ) -> Result<()> {
        let before = self.read_file(cgroup)?;
        let undo = Undo::prepare(self, before.as_deref(), cgroup)?;
        write_line(fd, self.value()).map_err(|errno| cgroup.failure(self.attempt(), errno))?;
        let after = self.read_file(cgroup);
        if !matches!(&after, Ok(after) if after.is_some() && *after == before) {
            done.push(Done::Write(undo));
        }
        match after? {
            Some(state) if self.file() == "cpuset.cpus.partition" && state.contains("invalid") => {
                let why = format!("the kernel marked the partition {}", quoted(&state));
                let fix =
                    "give it CPUs that no sibling has, under a parent that is a partition root";
                Err(cgroup.refusal(self.attempt(), cgroup.cause(Rule::InvalidPartition, why, fix)))
            }
            _ => Ok(()),
        }
    }
}

/// A step that changed something.
enum Done<'a> {
    Write(Undo<'a>),
    Devices(&'a Program, Replaced),
}

impl Plan {
    /// Performs the writes in order, and attaches the device rules. Returns `Unchanged` if every
    /// file and the device rules are the same afterwards. See [`Cgroup::plan`] for an example.
    ///
    /// It opens every file and loads the device program before the first write.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the kernel refuses a value. `Unsupported` if a file or its controller is
    /// missing. `Conflict` if a limit on huge pages is below the usage, or a cpuset would be empty
    /// or an invalid partition. `PermissionDenied` for device rules without `CAP_SYS_ADMIN`.
    ///
    /// The earlier steps are then undone, and [`Error::not_undone`](crate::Error::not_undone) lists
    /// any that could not be. Many kernels refuse to empty `cpuset.cpus` or `cpuset.mems` while the
    /// cgroup has processes. Such a file is set to its previous effective list instead, and the
    /// error says so.
    pub fn apply(&self, cgroup: &Cgroup) -> Result<Outcome> {
        // The files stay open, so that undoing a write needs no free descriptor.
        let mut files = HashMap::new();
        for write in self.writes() {
            if let Entry::Vacant(slot) = files.entry(write.file()) {
                let opened = cgroup.open_at(write.file(), OFlags::WRONLY);
                slot.insert(opened.map_err(|errno| cgroup.failure(write.attempt(), errno))?);
            }
        }
        let program = self.devices().map(|rules| Program::load(rules, cgroup)).transpose()?;
        let mut done = Vec::new();
        let (harmless, killing) = self.split_at_devices();
        let mut run = || {
            harmless.iter().try_for_each(|w| w.perform(cgroup, &files[w.file()], &mut done))?;
            if let Some(program) = &program {
                let mut replaced = Replaced::default();
                let attached = program.attach(cgroup, &mut replaced);
                done.extend(replaced.is_attached.then_some(Done::Devices(program, replaced)));
                attached?;
            }
            killing.iter().try_for_each(|w| w.perform(cgroup, &files[w.file()], &mut done))
        };
        let error = match run() {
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
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rstest::rstest;

    use super::*;
    use crate::Bytes;
    use crate::cgroup::tests::fake;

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
