//! Repairs the mounts of running containers, as `nodekit repair` does.
//!
//! A [`Plan`] lists what the node needs, and changes nothing. Each [`Repair`] checks its
//! preconditions again when it is applied, so a node that has changed in between is left alone.
//! Both need root, in the host's PID namespace.
//!
//! ```no_run
//! use std::time::{Duration, Instant};
//!
//! use nodekit_doctor::repair::Plan;
//!
//! let deadline = || Instant::now() + Duration::from_secs(12);
//! for mut repair in Plan::new(1, deadline())?.into_repairs() {
//!     repair.apply(deadline());
//!     println!("{}: {}", repair.state(), repair.description());
//! }
//! # Ok::<(), nodekit_doctor::Error>(())
//! ```

mod attempt;
mod covered;
mod dead_mount;
mod missing_bind;
mod pin;
mod site;
mod stack;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;
use std::{fmt, io};

use mountns::Namespace;
use mountns::shared::run_with_deadline;
use nodekit_types::text::printable;

use self::attempt::{Attempt, Step, Stop};
use self::site::{Site, Watched};
use crate::faults::{Faults, Process};
use crate::{Error, Result, Tables};

/// What a repair does. The [module](self) has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "kebab-case"))]
#[non_exhaustive]
pub enum Action {
    /// Gives a plugin a shared bind mount of one of the orchestrator's directories.
    BindIntoPlugin,
    /// Puts a volume that works in place of a container's dead mount of it.
    ReplaceDeadMount,
    /// Unmounts a copy of a volume in a container that was not given that volume.
    ReleaseVolume,
    /// Unmounts the mounts at a staging or target path that repeat the one below.
    RemoveDuplicates,
}

/// How far a repair has come. The [module](self) has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "kebab-case"))]
#[non_exhaustive]
pub enum State {
    /// Its preconditions held when the plan was made.
    Planned,
    /// It has been made.
    Done,
    /// The process or the mount that it was planned for is gone, or is no longer at fault.
    Outdated,
    /// It would not be safe.
    Refused,
    /// A system call failed, or the time ran out.
    Failed,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Planned => "planned",
            Self::Done => "done",
            Self::Outdated => "outdated",
            Self::Refused => "refused",
            Self::Failed => "failed",
        })
    }
}

/// Checks or makes one repair, given the namespace that it changes and the orchestrator's.
type Procedure = dyn Fn(&Attempt, &Site, &Site) -> Step + Send + Sync;

/// One repair of a [`Plan`]. The [module](self) has an example.
///
/// With the `serde` feature it serializes as `{action, state, description, reason, pid, path}`.
#[derive(Clone)]
pub struct Repair {
    action: Action,
    description: String,
    path: PathBuf,
    state: State,
    reason: Option<String>,
    subject: Watched,
    orchestrator: Watched,
    procedure: Arc<Procedure>,
}

impl Repair {
    /// Returns what it does.
    pub fn action(&self) -> Action {
        self.action
    }

    /// Returns a sentence that names the container, the volume and the paths.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// Returns a process in the mount namespace that it changes.
    pub fn pid(&self) -> u32 {
        self.subject.pid()
    }

    /// Returns the mount point that it changes, as that process sees it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns how far it has come.
    pub fn state(&self) -> State {
        self.state
    }

    /// Returns why it is outdated, was refused or has failed, and what to do instead.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// Makes the repair if it is [`Planned`](State::Planned) and its preconditions still hold.
    ///
    /// It returns the new state by the deadline, after which it starts no change.
    pub fn apply(&mut self, deadline: Instant) -> State {
        if self.state == State::Planned {
            self.run(Attempt::to_act(deadline));
        }
        self.state
    }

    fn run(&mut self, attempt: Attempt) {
        let (repair, deadline) = (self.clone(), attempt.deadline);
        let work = move || {
            let _turn = repair.orchestrator.take_turn(&attempt)?;
            let (subject, orchestrator) = (repair.subject.open()?, repair.orchestrator.open()?);
            (repair.procedure)(&attempt, &subject, &orchestrator)
        };
        let late = "a filesystem did not answer in time. A change that had begun may still finish";
        let result = run_with_deadline(deadline, work).map_err(Stop::from);
        (self.state, self.reason) =
            match result.and_then(|done| done.unwrap_or_else(|| Err(Stop::Failed(late.into())))) {
                Ok(()) => (State::Done, None),
                Err(Stop::Ready) => (State::Planned, None),
                Err(Stop::Outdated(why)) => (State::Outdated, Some(why)),
                Err(Stop::Refused(why)) => (State::Refused, Some(why)),
                Err(Stop::Failed(why)) => (State::Failed, Some(why)),
            };
    }
}

impl fmt::Debug for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut repair = f.debug_struct("Repair");
        repair.field("description", &self.description).field("state", &self.state);
        repair.field("reason", &self.reason).finish_non_exhaustive()
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Repair {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeMap;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("action", &self.action)?;
        map.serialize_entry("state", &self.state)?;
        map.serialize_entry("description", &self.description)?;
        map.serialize_entry("reason", &self.reason)?;
        map.serialize_entry("pid", &self.pid())?;
        nodekit_types::shared::serialize_path(&mut map, "path", &self.path)?;
        map.end()
    }
}

/// The repairs that a node needs, in the order in which to apply them.
///
/// The [module](self) has an example.
#[derive(Clone, Debug)]
pub struct Plan {
    repairs: Vec<Repair>,
    unchecked: Vec<String>,
}

impl Plan {
    /// Examines the node, and checks the preconditions of each repair. It changes nothing.
    ///
    /// `host` is a process in the host's mount namespace, usually 1. The volumes have half of the
    /// time to answer.
    ///
    /// # Errors
    ///
    /// `NotFound` if there is no such process, and `PermissionDenied` if the caller may not enter
    /// its mount namespace. It also fails if the node cannot be seen, as from a container with a
    /// PID namespace of its own.
    pub fn new(host: u32, deadline: Instant) -> Result<Self> {
        Namespace::of_process(host)?.run(|| ())?;
        let halfway = Instant::now() + deadline.saturating_duration_since(Instant::now()) / 2;
        let tables = Tables::examine(host, halfway)?;
        let mut report = tables.check();
        report.merge(tables.check_volumes(halfway));
        if let Some(unseen) = report.find("node-unseen") {
            let process = PathBuf::from(format!("/proc/{host}"));
            let cause = io::Error::other(unseen.to_string());
            return Err(Error::io("see the node through", &process, cause));
        }
        let mut repairs = Planner::default().plan(tables.faults());
        repairs.iter_mut().for_each(|repair| repair.run(Attempt::to_check(deadline)));
        repairs.retain(|repair| repair.state != State::Outdated);
        Ok(Self { repairs, unchecked: report.unchecked().to_vec() })
    }

    /// Returns the repairs, including those that are refused.
    pub fn repairs(&self) -> &[Repair] {
        &self.repairs
    }

    /// Returns the repairs, to apply them.
    pub fn into_repairs(self) -> Vec<Repair> {
        self.repairs
    }

    /// Returns what could not be examined. The node may need more repairs there.
    pub fn unchecked(&self) -> &[String] {
        &self.unchecked
    }
}

#[derive(Default)]
struct Planner {
    processes: HashMap<u32, Watched>,
    repairs: Vec<Repair>,
}

impl Planner {
    fn add(
        &mut self,
        (action, description): (Action, String),
        (subject, path): (&Process, &Path),
        orchestrator: &Process,
        procedure: impl Fn(&Attempt, &Site, &Site) -> Step + Send + Sync + 'static,
    ) {
        let [subject, orchestrator] = [subject, orchestrator]
            .map(|it| self.processes.entry(it.pid).or_insert_with(|| Watched::new(it)).clone());
        let (path, state, procedure) = (path.to_owned(), State::Planned, Arc::new(procedure));
        let reason = None;
        let repair =
            Repair { action, description, path, state, reason, subject, orchestrator, procedure };
        self.repairs.push(repair);
    }

    /// Duplicates go last, since the other repairs name the mount that is on top now.
    fn plan(mut self, mut faults: Faults) -> Vec<Repair> {
        for fault in &faults.dead_mounts {
            let (it, point) = (fault.clone(), &fault.dead.mount_point);
            let what = format!(
                "put {} back at {} in {}",
                fault.volume,
                printable(point),
                fault.container.name
            );
            self.add(
                (Action::ReplaceDeadMount, what),
                (&fault.container, point),
                &fault.orchestrator,
                move |attempt, container, host| dead_mount::replace(attempt, container, host, &it),
            );
        }
        // A table lists a mount after its parent, and a child must go first.
        faults.pins.reverse();
        faults.pins.sort_by_key(|pin| std::cmp::Reverse(pin.copy.mount_point.iter().count()));
        let copies: Arc<HashSet<_>> = Arc::new(faults.pins.iter().map(|it| it.copy.id).collect());
        for fault in &faults.pins {
            let (it, copies, point) = (fault.clone(), copies.clone(), &fault.copy.mount_point);
            let what = format!(
                "release {} by unmounting its copy at {} in {}",
                fault.volume,
                printable(point),
                fault.container.name
            );
            self.add(
                (Action::ReleaseVolume, what),
                (&fault.container, point),
                &fault.orchestrator,
                move |attempt, container, _| pin::release(attempt, container, &it, &copies),
            );
        }
        for fault in &faults.missing_binds {
            let it = fault.clone();
            let what = format!(
                "give {} a shared bind mount of {} at {}",
                fault.plugin.name,
                printable(&fault.source),
                printable(&fault.destination)
            );
            self.add(
                (Action::BindIntoPlugin, what),
                (&fault.plugin, &fault.destination),
                &fault.orchestrator,
                move |attempt, plugin, host| missing_bind::give(attempt, plugin, host, &it),
            );
        }
        for fault in &faults.stacks {
            let (mounts, count) = (fault.mounts.clone(), stack::count_duplicates(&fault.mounts));
            let Some(top) = fault.mounts.last().filter(|_| count > 0) else { continue };
            let (point, plural) = (printable(&top.mount_point), if count == 1 { "" } else { "s" });
            self.add(
                (
                    Action::RemoveDuplicates,
                    format!("remove {count} duplicate mount{plural} at {point}"),
                ),
                (&fault.orchestrator, &top.mount_point),
                &fault.orchestrator,
                move |attempt, host, _| stack::remove_duplicates(attempt, host, &mounts),
            );
        }
        self.repairs
    }
}
