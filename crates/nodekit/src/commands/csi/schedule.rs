//! `nodekit csi schedule`.

use std::path::PathBuf;

use csiswarm::{Snapshot, Verdict};
use nodekit_types::text::printable;

use super::docker;
use crate::input::{self, Seconds};
use crate::output::{Output, Status};
use crate::pasted;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  nodekit csi schedule --service web_app
  nodekit csi schedule service.json nodes.json volumes.json tasks.json

Without files, it asks a manager through the docker client, which follows DOCKER_HOST and the
current context. It changes nothing.")]
pub struct Args {
    /// Files with the output of `docker inspect` for the service, the nodes, the volumes and the
    /// tasks, or - for standard input
    #[arg(required_unless_present = "service")]
    files: Vec<PathBuf>,
    /// The service's name or ID. It may be omitted if the files contain only one service
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    /// The time limit for the docker client
    #[arg(long, value_name = "SECONDS", default_value = "30", conflicts_with = "files")]
    timeout: Seconds,
}

impl Args {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        let mut snapshot = match self.files[..] {
            [] => docker::gather(self.timeout.deadline())?,
            _ => Snapshot::default(),
        };
        for file in &self.files {
            snapshot.merge(input::parse(file, Snapshot::MAX_BYTES, parse)?);
        }
        let diagnosis = snapshot.diagnose(self.service.as_deref())?;
        let verdict = diagnosis.verdict();
        out.json_or(&diagnosis, |out| {
            let service = printable(diagnosis.service());
            out.line(format_args!("can one more task of {service} have its volumes? {verdict}"));
            for node in diagnosis.nodes() {
                let hostname = printable(node.hostname()).to_string();
                let line =
                    format!("  {hostname:20} {:7} {}", node.verdict(), node.codes().join(", "));
                out.line(line.trim_end());
            }
            out.report(diagnosis.report(), "The volumes do not prevent the task from running.");
        });
        Ok(Status::success_if(verdict != Verdict::No && diagnosis.report().is_clean()))
    }
}

fn parse(bytes: &[u8]) -> csiswarm::Result<Snapshot> {
    Snapshot::parse(bytes).or_else(|error| {
        let plain = pasted::plain(bytes, Snapshot::MAX_BYTES);
        plain.map_or(Err(error), |plain| Snapshot::parse(&plain))
    })
}
