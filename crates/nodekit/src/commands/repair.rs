//! `nodekit repair`.

use std::time::{Duration, Instant};

use anyhow::bail;
use nodekit_doctor::repair::{Plan, Repair, State};
use nodekit_types::text::printable;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::doctor::{self, SavedReport};
use crate::input::Seconds;
use crate::output::{Output, Status};
use crate::worker;

/// Repair the mounts of running containers. Without --yes, only print the plan
///
/// It gives a plugin the shared bind that it lacks, puts a working volume in place of a container's
/// dead mount, releases a volume that an unrelated container pins, and removes duplicate mounts.
#[derive(clap::Args)]
#[command(after_help = "\
The exit status is 0 if nothing is left to repair, 1 if something is or could not be checked, and 2 if a repair failed.

Examples:
  sudo nodekit repair
  sudo nodekit repair --yes")]
pub struct Command {
    /// Make the repairs, and then run the doctor
    #[arg(long)]
    yes: bool,
    /// A process in the host's mount namespace
    #[arg(long, value_name = "PID", default_value_t = 1)]
    host: u32,
    /// The time limit for the whole run. No step gets more than a fifth of it
    #[arg(long, value_name = "SECONDS", default_value = "60")]
    timeout: Seconds,
}

/// A [`Repair`], as it comes from the worker.
#[derive(Serialize, Deserialize)]
struct Row {
    state: String,
    description: String,
    reason: Option<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Row {
    fn list(repairs: &[Repair]) -> serde_json::Result<Vec<Self>> {
        serde_json::from_value(serde_json::to_value(repairs)?)
    }

    fn is(&self, state: State) -> bool {
        self.state == state.to_string()
    }

    fn print(&self, out: &mut Output) {
        out.line(format_args!("{}: {}", self.state, printable(&self.description)));
        if let Some(reason) = &self.reason {
            out.line(format_args!("  why: {}", printable(reason)));
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Results {
    repairs: Vec<Row>,
    /// What the node still needs. `None` if it could not be examined again.
    left: Option<Vec<Row>>,
    unchecked: Vec<String>,
    doctor: Option<Value>,
}

/// The results, and the doctor's last line or else why the node could not be examined again.
type Answer = (Results, Result<String, String>);

impl Results {
    fn print_left(&self, left: &[Row], out: &mut Output) {
        let is_new = |it: &&Row| self.repairs.iter().all(|old| old.description != it.description);
        left.iter().filter(is_new).for_each(|row| row.print(out));
        match (left.len(), left.iter().filter(|row| row.is(State::Planned)).count()) {
            (0, _) if self.unchecked.is_empty() => out.line("Nothing is left to repair."),
            (0, _) => out.line("What was not checked may need repair. Nothing else does."),
            (all, 0) => out.line(format_args!("Left to repair: {all}.")),
            (all, planned) => out.line(format_args!(
                "Left to repair: {all}. Run `nodekit repair --yes` to make the {planned} planned."
            )),
        }
    }
}

impl Command {
    /// Tries again if something was not checked, since on a busy node it may just have gone away.
    fn plan(&self, step: Duration) -> anyhow::Result<Plan> {
        let start = Instant::now();
        let mut plan = Plan::new(self.host, start + step)?;
        for _ in 0..2 {
            if !plan.unchecked().is_empty() && start.elapsed() < step / 4 {
                plan = Plan::new(self.host, start + step)?;
            }
        }
        Ok(plan)
    }

    fn work(&self, deadline: Instant) -> anyhow::Result<Answer> {
        let step = deadline.saturating_duration_since(Instant::now()) / 5;
        let plan = self.plan(step)?;
        let (unchecked, mut repairs) = (plan.unchecked().to_vec(), plan.into_repairs());
        for repair in repairs.iter_mut().filter(|_| self.yes) {
            // The last two steps' time is kept for examining the node again.
            repair.apply((Instant::now() + step).min(deadline - 2 * step));
        }
        let mut results =
            Results { repairs: Row::list(&repairs)?, left: None, unchecked, doctor: None };
        // What has been done is reported even if this fails.
        let mut conclude = || {
            if self.yes && !repairs.is_empty() {
                let plan = self.plan(step)?;
                (results.unchecked, repairs) = (plan.unchecked().to_vec(), plan.into_repairs());
            }
            results.left = Some(Row::list(&repairs)?);
            if !self.yes {
                return Ok(String::new());
            }
            let (report, if_clean) = doctor::diagnose(self.host, None, Instant::now() + step / 2)?;
            results.doctor = Some(serde_json::to_value(report)?);
            anyhow::Ok(if_clean)
        };
        let conclusion = conclude().map_err(|error| error.to_string());
        Ok((results, conclusion))
    }

    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        let deadline = self.timeout.deadline();
        let no_result = match self.yes {
            true => "there is no result, but some repairs may have been made",
            false => "the node could not be examined",
        };
        // A lookup that a hung server blocks would keep this process from exiting.
        let (results, conclusion) = worker::ask(deadline, no_result, || self.work(deadline))?;
        let report = results.doctor.as_ref().map(SavedReport::deserialize).transpose()?;
        out.json_or(&results, |out| {
            results.repairs.iter().for_each(|row| row.print(out));
            let mut unchecked = results.unchecked.clone();
            if let (Some(report), Ok(if_clean)) = (report, &conclusion) {
                let report = report.into();
                doctor::print(out, &report, if_clean);
                unchecked.retain(|it| !report.unchecked().contains(it));
            }
            for what in &unchecked {
                out.line(format_args!("not checked: {}", printable(what)));
            }
            results.left.iter().for_each(|left| results.print_left(left, out));
        });
        if let Some(row) = results.repairs.iter().find(|row| row.is(State::Failed)) {
            bail!("cannot {}: {}", row.description, row.reason.as_deref().unwrap_or_default());
        }
        if let Err(why) = conclusion {
            bail!("the node could not be examined again: {why}");
        }
        let is_repaired = results.left.is_some_and(|left| left.is_empty());
        Ok(Status::success_if(is_repaired && results.unchecked.is_empty()))
    }
}
