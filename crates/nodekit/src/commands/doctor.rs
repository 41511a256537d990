//! `nodekit doctor`.

use std::io::{self, Write};
use std::path::PathBuf;

use cgroupv2::{Hierarchy, Rule};
use nodekit_doctor::Tables;
use nodekit_types::Report;
use nodekit_types::text::printable;

use crate::input::Seconds;
use crate::output::{Output, Status};

/// Find what is wrong with a node's CSI mounts and cgroups. It changes nothing
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  sudo nodekit doctor\n  sudo nodekit doctor --save tables\n  nodekit doctor --from tables"
)]
pub struct Command {
    /// A process in the mount namespace where the orchestrator starts its containers
    #[arg(long, value_name = "PID", default_value_t = 1)]
    host: u32,
    /// The time that the whole run may take
    #[arg(long, value_name = "SECONDS", default_value = "6")]
    timeout: Seconds,
    /// Also save the tables in this new directory, with secrets masked, for a bug report
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Check tables that --save wrote, and not this machine
    #[arg(long, value_name = "DIR", conflicts_with_all = ["host", "timeout", "save"])]
    from: Option<PathBuf>,
}

/// Checks the cgroups if the top of those in sight is an ordinary cgroup, as in a cgroup namespace.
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
        let tables =
            self.from.as_ref().map_or_else(|| Tables::gather(self.host), Tables::from_directory)?;
        if let Some(directory) = &self.save {
            tables.save(directory)?;
            // The tables and the report stand even if nobody reads this.
            let _ = writeln!(io::stderr(), "nodekit: the tables are in {}", printable(directory));
        }
        let mut report = tables.check();
        report.merge(tables.check_volumes(deadline));
        if self.from.is_none() {
            report.merge(check_cgroups());
        }
        let found = if report.unchecked().is_empty() {
            "No faults"
        } else {
            "No faults in what could be seen"
        };
        Ok(out.report(&report, &format!("{found}: {tables}.")))
    }
}
