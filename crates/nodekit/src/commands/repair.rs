//! `nodekit repair`.

use nodekit_doctor::repair::{Plan, Repair, State};
use nodekit_types::Report;
use nodekit_types::text::printable;

use super::doctor::diagnose;
use crate::input::Seconds;
use crate::output::{Output, Status};

/// Repair the mounts of running containers. Without --yes, only print the plan
///
/// It gives a plugin the shared bind that it lacks, puts a working volume in place of a container's
/// dead mount, releases a volume that an unrelated container pins, and removes duplicate mounts.
#[derive(clap::Args)]
#[command(after_help = "\
The exit status is 0 if nothing is left to repair, 1 if something is, and 2 if a repair failed.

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
    /// The time limit for each examination of the node, and for each repair
    #[arg(long, value_name = "SECONDS", default_value = "12")]
    timeout: Seconds,
}

#[derive(serde::Serialize)]
struct Json<'a> {
    repairs: &'a [Repair],
    left: &'a [Repair],
    unchecked: &'a [String],
    doctor: Option<&'a Report>,
}

fn print(out: &mut Output, label: &str, repair: &Repair) {
    out.line(format_args!("{label}: {}", printable(repair.description())));
    if let Some(reason) = repair.reason() {
        out.line(format_args!("  why: {}", printable(reason)));
    }
}

fn summary(left: &Plan) -> String {
    let planned = left.repairs().iter().filter(|it| it.state() == State::Planned).count();
    match left.repairs().len() {
        0 if left.unchecked().is_empty() => "Nothing is left to repair.".to_owned(),
        0 => "Nothing is left to repair in what could be checked.".to_owned(),
        all if planned == 0 => format!("Left to repair: {all}."),
        all => {
            format!("Left to repair: {all}. `nodekit repair --yes` makes the {planned} planned.")
        }
    }
}

impl Command {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        let mut left = Plan::new(self.host, self.timeout.deadline())?;
        let mut repairs = left.repairs().to_vec();
        for repair in &mut repairs {
            if self.yes {
                repair.apply(self.timeout.deadline());
            }
            // What was done is printed at once, since a later step may fail.
            if !out.is_json() {
                print(out, &repair.state().to_string(), repair);
                out.flush();
            }
        }
        if self.yes && !repairs.is_empty() {
            left = Plan::new(self.host, self.timeout.deadline())?;
        }
        let doctor = self.yes.then(|| diagnose(self.host, self.timeout.deadline())).transpose()?;

        let (unchecked, report) = (left.unchecked(), doctor.as_ref().map(|(report, _)| report));
        out.json_or(
            &Json { repairs: &repairs, left: left.repairs(), unchecked, doctor: report },
            |out| {
                if let Some((report, if_clean)) = &doctor {
                    out.report(report, if_clean);
                    let is_new = |it: &&Repair| {
                        repairs.iter().all(|old| old.description() != it.description())
                    };
                    left.repairs().iter().filter(is_new).for_each(|it| print(out, "new", it));
                } else {
                    unchecked
                        .iter()
                        .for_each(|it| out.line(format_args!("not checked: {}", printable(it))));
                }
                out.line(summary(&left));
            },
        );
        match repairs.iter().find(|repair| repair.state() == State::Failed) {
            Some(failed) => {
                anyhow::bail!(
                    "cannot {}: {}",
                    failed.description(),
                    failed.reason().unwrap_or_default()
                )
            }
            None => Ok(Status::success_if(left.repairs().is_empty())),
        }
    }
}
