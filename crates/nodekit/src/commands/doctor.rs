//! `nodekit doctor`.

mod saved_report;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Context;
use cgroupv2::{Cgroup, Hierarchy, Rule};
use nodekit_doctor::Tables;
use nodekit_types::Report;
use nodekit_types::text::printable;

pub(super) use self::saved_report::SavedReport;
use crate::input::Seconds;
use crate::output::{Output, Status};
use crate::worker;

/// The file in a saved directory that has the findings about cgroups, if there were any.
const CGROUPS_FILE: &str = "cgroups.json";

/// Find what is wrong with a node's CSI mounts and cgroups, without changing anything
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo nodekit doctor
  sudo nodekit doctor --save tables
  nodekit doctor --from tables")]
pub struct Command {
    /// A process in the mount namespace where the orchestrator starts its containers
    #[arg(long, value_name = "PID", default_value_t = 1)]
    host: u32,
    /// The time limit for the whole run
    #[arg(long, value_name = "SECONDS", default_value = "6")]
    timeout: Seconds,
    /// Also save what was found in this new directory, with secrets masked, for a bug report
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Check what --save wrote, instead of this machine
    #[arg(long, value_name = "DIR", conflicts_with_all = ["host", "timeout", "save"])]
    from: Option<PathBuf>,
}

fn delegates(root: &Cgroup) -> cgroupv2::Result<bool> {
    Ok(!root.enabled()?.is_empty() || !root.child_names()?.is_empty())
}

/// Runs `cgroup check` if the visible root cgroup is not the real one, as in a cgroup namespace.
fn check_cgroups(tables: &Tables) -> Report {
    let is_wanted = Hierarchy::discover().and_then(|hierarchy| {
        let root = hierarchy.root()?;
        Ok(!root.is_true_root() && (!nodekit_doctor::shared::is_guest(tables) || delegates(&root)?))
    });
    let mut report = Report::new();
    match is_wanted {
        Ok(true) => return cgroupv2::check([]),
        Ok(false) => {}
        Err(error) if error.rule() == Some(Rule::NoCgroup2) => {}
        Err(error) => report.push_unchecked(format!("the cgroups: {error}")),
    }
    report
}

/// Returns all the findings, and the last line for a node that has no faults.
fn conclude(tables: &Tables, cgroups: Report, deadline: Instant) -> (Report, String) {
    let mut report = tables.check();
    report.merge(tables.check_volumes(deadline));
    report.merge(cgroups);
    let scope = if report.unchecked().is_empty() { "" } else { " in what could be checked" };
    (report, format!("No faults{scope}: {tables}."))
}

/// Examines this machine, and saves what was found if `save` is given.
pub fn diagnose(
    host: u32,
    save: Option<&Path>,
    deadline: Instant,
) -> anyhow::Result<(Report, String)> {
    // The rest of the time is for the rules and for saving.
    let now = Instant::now();
    let tables = Tables::examine(host, now + deadline.saturating_duration_since(now) * 5 / 6)?;
    let cgroups = check_cgroups(&tables);
    if let Some(directory) = save {
        tables.save(directory)?;
        if cgroups != Report::new() {
            let (path, json) = (directory.join(CGROUPS_FILE), serde_json::to_vec_pretty(&cgroups)?);
            fs::write(&path, json).with_context(|| format!("cannot write {}", printable(&path)))?;
        }
    }
    Ok(conclude(&tables, cgroups, deadline))
}

/// Prints a report. That the node cannot be seen comes first, since it puts all the rest in doubt.
pub fn print(out: &mut Output, report: &Report, if_clean: &str) -> Status {
    let Some(unseen) = report.find("node-unseen").filter(|_| !out.is_json()) else {
        return out.report(report, if_clean);
    };
    out.finding(unseen);
    report.findings().iter().filter(|it| *it != unseen).for_each(|it| out.finding(it));
    report
        .unchecked()
        .iter()
        .for_each(|it| out.line(format_args!("not checked: {}", printable(it))));
    Status::Problem
}

impl Command {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        let deadline = self.timeout.deadline();
        if let Some(directory) = &self.from {
            let tables = Tables::from_directory(directory)?;
            let cgroups = SavedReport::read(&directory.join(CGROUPS_FILE))?.into();
            let (report, if_clean) = conclude(&tables, cgroups, deadline);
            return Ok(print(out, &report, &if_clean));
        }
        // A search that a hung server blocks would keep this process from exiting.
        let (report, if_clean) = worker::ask(deadline, "the node could not be examined", || {
            let (report, if_clean) = diagnose(self.host, self.save.as_deref(), deadline)?;
            Ok((serde_json::to_value(report)?, if_clean))
        })?;
        if let Some(directory) = &self.save {
            // A closed or full standard error must not fail the command.
            let _ = writeln!(io::stderr(), "nodekit: the tables are in {}", printable(directory));
        }
        Ok(print(out, &serde_json::from_value::<SavedReport>(report)?.into(), &if_clean))
    }
}
