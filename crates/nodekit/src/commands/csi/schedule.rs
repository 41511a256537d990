//! `nodekit csi schedule`.

use std::path::PathBuf;

use anyhow::Context;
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

Add `docker inspect` of the tasks that use a volume to tell its writers from its readers.")]
pub struct Args {
    /// What `docker inspect` prints for the service, the nodes and the volumes; - for standard input
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// The service's name or id, if the files hold several
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
}

impl Args {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        let mut snapshot = Snapshot::default();
        for file in &self.files {
            let bytes = input::read(file, Snapshot::MAX_BYTES)?;
            snapshot.merge(Snapshot::parse(&bytes).with_context(|| printable(file).to_string())?);
        }
        let diagnosis = snapshot.diagnose(self.service.as_deref())?;
        let verdict = diagnosis.verdict();
        if out.is_json() {
            out.json(&diagnosis);
        } else {
            let service = printable(diagnosis.service());
            out.line(format_args!("can one more task of {service} have its volumes? {verdict}"));
            for node in diagnosis.nodes() {
                let hostname = printable(node.hostname()).to_string();
                let line =
                    format!("  {hostname:20} {:7} {}", node.verdict(), node.codes().join(", "));
                out.line(line.trim_end());
            }
            out.report(diagnosis.report(), "the volumes do not keep it from running");
        }
        Ok(Status::well_if(verdict != Verdict::No && diagnosis.report().is_clean()))
    }
}
