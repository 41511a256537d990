//! `nodekit reach`.

use std::path::PathBuf;

use anyhow::ensure;
use mountns::{MountTable, Namespace, Predictor, Verdict};
use nodekit_types::text::printable;

use crate::input::TableSource;
use crate::output::{Output, Status};

/// Say whether a mount made at PATH in one namespace would appear in another
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  nodekit reach /local/csi/volume --from 4242 --to 1\n  \
    nodekit reach /local/csi/volume --from plugin.mountinfo --to host.mountinfo\n\n\
    The exit status is 0 for yes, and 1 for no or unknown.")]
pub struct Command {
    /// An absolute path, with no symlinks in it, as the first namespace sees it
    path: PathBuf,
    /// Where the mount is made: a process id, or a saved mountinfo file
    #[arg(long, value_name = "NS")]
    from: TableSource,
    /// Where it should appear
    #[arg(long, value_name = "NS")]
    to: TableSource,
    /// A namespace that may lie between the two. For two processes, the node's are tried
    #[arg(long, value_name = "NS")]
    via: Vec<TableSource>,
}

impl Command {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        ensure!(self.path.is_absolute(), "{} is not an absolute path", printable(&self.path));
        let (from, to) = (self.from.read()?, self.to.read()?);
        let mut between =
            self.via.iter().map(TableSource::read).collect::<anyhow::Result<Vec<_>>>()?;
        let ask = |between: &[MountTable]| {
            Predictor::new([&from, &to].into_iter().chain(between)).reach(&from, &self.path, &to)
        };
        let mut reach = ask(&between);
        if reach.verdict() == Verdict::Unknown && self.from.is_live() && self.to.is_live() {
            let node = Namespace::list()?;
            between
                .extend(node.iter().filter_map(|member| MountTable::of_process(member.pid()).ok()));
            reach = ask(&between);
        }
        match reach.finding() {
            _ if out.is_json() => out.json(&reach),
            Some(finding) => {
                out.line(reach.verdict());
                out.finding(finding);
            }
            None => out.line(&reach),
        }
        Ok(Status::well_if(reach.verdict() == Verdict::Yes))
    }
}
