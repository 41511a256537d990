//! `nodekit csi flags`.

use csiswarm::{Report, Volume};
use serde::Serialize;

use super::volumes::summary;
use crate::output::{Output, Status};

#[derive(clap::Args)]
#[command(after_help = "Example:
  nodekit csi flags --json -- -d nfs --type mount --scope multi --sharing all shared

Nothing is sent to Docker.")]
pub struct Args {
    /// The arguments of `docker volume create`. The command itself may be included
    #[arg(required = true, allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<String>,
}

#[derive(Serialize)]
struct Converted {
    volumes: Vec<Volume>,
    #[serde(flatten)]
    report: Report,
}

impl Args {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        let converted = match Volume::from_flags(&self.arguments) {
            Ok((volume, report)) => Converted { volumes: vec![volume], report },
            Err(error) => {
                let Some(finding) = error.finding() else { return Err(error.into()) };
                Converted { volumes: Vec::new(), report: [finding.clone()].into_iter().collect() }
            }
        };
        out.json_or(&converted, |out| {
            converted.volumes.iter().for_each(|volume| out.line(summary(volume)));
            out.report(&converted.report, "These flags create a cluster volume.");
        });
        Ok(Status::success_if(converted.report.is_clean()))
    }
}
