//! `nodekit reach`.

use std::path::PathBuf;

use anyhow::ensure;
use mountns::{MountTable, Namespace, Predictor, Verdict};
use nodekit_types::text::printable;

use crate::input::TableSource;
use crate::output::{Output, Status};

/// Predict whether a new mount at PATH in one mount namespace would propagate to another
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nodekit reach /local/csi/volume --from 4242 --to 1
  nodekit reach /local/csi/volume --from plugin.mountinfo --to host.mountinfo

Each NS is a process ID, or a saved mountinfo file.
The exit status is 0 for yes, and 1 for no or unknown.")]
pub struct Command {
    /// An absolute path in the --from namespace. It must not contain symlinks
    path: PathBuf,
    /// The namespace in which the mount would be created
    #[arg(long, value_name = "NS")]
    from: TableSource,
    /// The namespace in which the mount should appear
    #[arg(long, value_name = "NS")]
    to: TableSource,
    /// A namespace that the mount may propagate through. If --from and --to are both processes, the
    /// other namespaces on this node are tried automatically
    #[arg(long, value_name = "NS")]
    via: Vec<TableSource>,
}

impl Command {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        ensure!(self.path.is_absolute(), "{} is not an absolute path", printable(&self.path));
        let (from, to) = (self.from.read()?, self.to.read()?);
        let mut via = self.via.iter().map(TableSource::read).collect::<anyhow::Result<Vec<_>>>()?;
        let predict = |via: &[MountTable]| {
            Predictor::new([&from, &to].into_iter().chain(via)).reach(&from, &self.path, &to)
        };
        let mut reach = predict(&via);
        if reach.verdict() == Verdict::Unknown
            && let (TableSource::Process(_), TableSource::Process(_)) = (&self.from, &self.to)
        {
            via.extend(Namespace::list()?.iter().flat_map(|it| MountTable::of_process(it.pid())));
            reach = predict(&via);
        }
        out.json_or(&reach, |out| match reach.finding() {
            Some(finding) => {
                out.line(reach.verdict());
                out.finding(finding);
            }
            None => out.line(&reach),
        });
        Ok(Status::success_if(reach.verdict() == Verdict::Yes))
    }
}
