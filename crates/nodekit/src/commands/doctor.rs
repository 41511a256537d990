//! `nodekit doctor`.

use std::io::{self, Write};
use std::path::PathBuf;

use cgroupv2::{Hierarchy, Rule};
use nodekit_doctor::Tables;
use nodekit_types::Report;
use nodekit_types::text::printable;

use crate::input::Seconds;
use crate::output::{Output, Status};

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
    /// Also save the mount tables in this new directory, with secrets masked, for a bug report
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Check the mount tables that --save wrote, instead of this machine
    #[arg(long, value_name = "DIR", conflicts_with_all = ["host", "timeout", "save"])]
    from: Option<PathBuf>,
}

/// Runs `cgroup check` if the visible root cgroup is not the real one, as in a cgroup namespace.
fn check_cgroups() -> Report {
    let mut report = Report::new();
    match Hierarchy::discover().and_then(|hierarchy| hierarchy.root()) {
        Ok(root) if root.is_true_root() => {}
        Ok(_) => return cgroupv2::check([]),
        Err(error) if error.rule() == Some(Rule::NoCgroup2) => {}
        Err(error) => report.push_unchecked(format!("the cgroups: {error}")),
    }
    report
}

impl Command {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        let deadline = self.timeout.deadline();
        let tables = match &self.from {
            Some(directory) => Tables::from_directory(directory)?,
            None => Tables::gather(self.host)?,
        };
        if let Some(directory) = &self.save {
            tables.save(directory)?;
            // A closed or full standard error must not fail the command.
            let _ = writeln!(io::stderr(), "nodekit: the tables are in {}", printable(directory));
        }
        let mut report = tables.check();
        report.merge(tables.check_volumes(deadline));
        if self.from.is_none() {
            report.merge(check_cgroups());
        }
        let scope = if report.unchecked().is_empty() { "" } else { " in what could be checked" };
        Ok(out.report(&report, &format!("No faults{scope}: {tables}.")))
    }
}
