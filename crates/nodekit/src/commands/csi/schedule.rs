//! `nodekit csi schedule`.

use std::path::PathBuf;

use csiswarm::{Snapshot, Verdict};
use nodekit_types::text::printable;

use crate::input;
use crate::output::{Output, Status};

#[derive(clap::Args)]
#[command(after_help = "Example, on a manager:
  { docker service inspect web_app
    docker node inspect $(docker node ls -q)
    docker volume inspect $(docker volume ls -q --cluster)
  } | nodekit csi schedule -

To tell which tasks write to a volume, also pass the output of `docker inspect` for those tasks.")]
pub struct Args {
    /// Files with the output of `docker inspect` for the service, the nodes and the volumes, or - for
    /// standard input
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// The service's name or ID, if the files contain several services
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
}

impl Args {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        let mut snapshot = Snapshot::default();
        for file in &self.files {
            snapshot.merge(input::parse(file, Snapshot::MAX_BYTES, Snapshot::parse)?);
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
