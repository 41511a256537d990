//! `nodekit bind` and `nodekit unmount`.

use std::path::{Path, PathBuf};
use std::time::Instant;

use mountns::{Namespace, Outcome, Target};
use nodekit_types::text::printable;

use crate::input::Seconds;
use crate::output::{Output, Status};
use crate::worker;

#[derive(clap::Args)]
struct CommonArgs {
    /// Work in the mount namespace of this process, and resolve the target inside its root directory
    #[arg(long, value_name = "PID")]
    into: Option<u32>,
    /// Stop waiting for a server or a disk after this long
    #[arg(long, value_name = "SECONDS", default_value = "120")]
    timeout: Seconds,
}

impl CommonArgs {
    /// Runs `work` on the target at `path`, and stops waiting for it when the time is up.
    fn change(
        &self,
        source: Option<&Path>,
        path: &Path,
        work: impl FnOnce(Target, Instant) -> mountns::Result<Outcome>,
    ) -> anyhow::Result<Outcome> {
        let deadline = self.timeout.deadline();
        worker::run(source.into_iter().chain([path]), deadline, || match self.into {
            Some(pid) => work(Target::inside(&Namespace::of_process(pid)?, path), deadline),
            None => work(path.into(), deadline),
        })
    }
}

fn print(out: &mut Output, outcome: Outcome, path: &Path, state: &str) -> Status {
    let json = serde_json::json!({ "changed": outcome.is_changed() });
    out.json_or(&json, |out| out.line(format_args!("{}: {state}", printable(path))));
    Status::Success
}

/// Bind mount SOURCE on TARGET, unless it is already mounted there
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nodekit bind /srv/data /mnt/data --read-only
  nodekit bind /srv/models /models --into 4242
  nodekit bind /opt/nomad/client/csi/node/nfs /local/csi --into 4242 --recursive --peer")]
pub struct Bind {
    /// The directory, file or device to mount
    source: PathBuf,
    /// The mount point. It is created if it is missing, but its parent directory must exist
    target: PathBuf,
    /// Make the mount read-only, in every namespace that it propagates to
    #[arg(long)]
    read_only: bool,
    /// Include the mounts below SOURCE, as mount --rbind does
    #[arg(long)]
    recursive: bool,
    /// Keep the bind a peer of SOURCE, so that later mounts below either appear below both. --read-only does not apply to those
    #[arg(long)]
    peer: bool,
    #[command(flatten)]
    common: CommonArgs,
}

impl Bind {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        let bind =
            mountns::Bind::new(&self.source).read_only(self.read_only).recursive(self.recursive);
        let outcome =
            self.common.change(Some(&self.source), &self.target, |target, deadline| {
                bind.peer(self.peer).create_target(true).ensure_within(target, deadline)
            })?;
        let state = if outcome.is_changed() { "bound" } else { "already bound" };
        Ok(print(out, outcome, &self.target, state))
    }
}

/// Unmount every mount that is stacked on PATH, including broken and hung ones
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nodekit unmount /mnt/data
  nodekit unmount --recursive /var/lib/old-rootfs")]
pub struct Unmount {
    /// The mount point. The file or directory itself is not removed
    path: PathBuf,
    /// Also unmount everything below PATH
    #[arg(long)]
    recursive: bool,
    /// If several mounts are stacked on PATH, unmount only the top one
    #[arg(long)]
    top: bool,
    /// Detach the mount even if it is in use (MNT_DETACH). Its device stays in use
    #[arg(long)]
    lazy: bool,
    /// Abort the pending requests of every user of the filesystem (MNT_FORCE). This can lose data
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    common: CommonArgs,
}

impl Unmount {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        let unmount = mountns::Unmount::new().recursive(self.recursive).top_only(self.top);
        let outcome = self.common.change(None, &self.path, |target, deadline| {
            unmount.lazy(self.lazy).force(self.force).ensure_within(target, deadline)
        })?;
        let state = if outcome.is_changed() { "unmounted" } else { "not mounted" };
        Ok(print(out, outcome, &self.path, state))
    }
}
