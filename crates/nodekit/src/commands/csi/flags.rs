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
    /// The arguments of `docker volume create`, with or without those three words
    #[arg(required = true, allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<String>,
}

#[derive(Serialize)]
struct Answer {
    volumes: Vec<Volume>,
    #[serde(flatten)]
    report: Report,
}

impl Args {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        let answer = match Volume::from_flags(&self.arguments) {
            Ok((volume, report)) => Answer { volumes: vec![volume], report },
            Err(error) => {
                let Some(finding) = error.finding() else { return Err(error.into()) };
                Answer { volumes: Vec::new(), report: [finding.clone()].into_iter().collect() }
            }
        };
        if out.is_json() {
            out.json(&answer);
        } else {
            answer.volumes.iter().for_each(|volume| out.line(summary(volume)));
            out.report(&answer.report, "these flags ask for a cluster volume");
        }
        Ok(Status::well_if(answer.report.is_clean()))
    }
}
