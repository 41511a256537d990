//! `nodekit bind`, `unmount` and `health`.

use std::path::{Path, PathBuf};
use std::time::Instant;

use mountns::{Namespace, Outcome, Target};
use nodekit_types::text::printable;

use crate::deputy;
use crate::input::Seconds;
use crate::output::{Output, Status};

#[derive(clap::Args)]
struct Place {
    /// Work in the mount namespace of this process, with the target beneath its root
    #[arg(long, value_name = "PID")]
    into: Option<u32>,
    /// Stop waiting for a server or a disk after this long
    #[arg(long, value_name = "SECONDS", default_value = "120")]
    timeout: Seconds,
}

impl Place {
    /// Does `work` on the target at `path`, and stops waiting for it when the time is up.
    fn change(
        &self,
        source: Option<&Path>,
        path: &Path,
        work: impl FnOnce(Target, Instant) -> mountns::Result<Outcome>,
    ) -> anyhow::Result<Outcome> {
        let deadline = self.timeout.deadline();
        deputy::run(source.into_iter().chain([path]), deadline, || {
            let target = match self.into {
                Some(pid) => Target::inside(&Namespace::of_process(pid)?, path),
                None => path.into(),
            };
            work(target, deadline)
        })
    }
}

fn print(
    out: &mut Output,
    outcome: Outcome,
    path: &Path,
    [changed, unchanged]: [&str; 2],
) -> Status {
    match outcome.is_changed() {
        changed if out.is_json() => out.json(&serde_json::json!({ "changed": changed })),
        true => out.line(format_args!("{}: {changed}", printable(path))),
        false => out.line(format_args!("{}: {unchanged}", printable(path))),
    }
    Status::Well
}

/// Bind SOURCE on TARGET, unless that is already so
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  nodekit bind /srv/data /mnt/data --read-only\n  \
    nodekit bind /srv/models /models --into 4242")]
pub struct Bind {
    /// A directory, a file or a device
    source: PathBuf,
    /// Its last component is made if it is missing
    target: PathBuf,
    /// Make it read-only, in every namespace that it reaches
    #[arg(long)]
    read_only: bool,
    /// Take the mounts below SOURCE along
    #[arg(long)]
    recursive: bool,
    #[command(flatten)]
    place: Place,
}

impl Bind {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        let bind =
            mountns::Bind::new(&self.source).read_only(self.read_only).recursive(self.recursive);
        let outcome = self.place.change(Some(&self.source), &self.target, |target, deadline| {
            bind.create_target(true).ensure_within(target, deadline)
        })?;
        Ok(print(out, outcome, &self.target, ["bound", "already bound"]))
    }
}

/// Unmount everything that is stacked at PATH, dead and hung mounts too
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  nodekit unmount /mnt/data\n  nodekit unmount --recursive /var/lib/old-rootfs"
)]
pub struct Unmount {
    /// The mount point, which is not removed
    path: PathBuf,
    /// Also unmount everything below PATH
    #[arg(long)]
    recursive: bool,
    /// Unmount only the top of a stack
    #[arg(long)]
    top: bool,
    /// Detach it even if it is in use; its device stays in use
    #[arg(long)]
    lazy: bool,
    /// Abort the pending requests of every user of its filesystem; this can lose data
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    place: Place,
}

impl Unmount {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        let unmount = mountns::Unmount::new().recursive(self.recursive).top_only(self.top);
        let unmount = unmount.lazy(self.lazy).force(self.force);
        let outcome = self
            .place
            .change(None, &self.path, |target, deadline| unmount.ensure_within(target, deadline))?;
        Ok(print(out, outcome, &self.path, ["unmounted", "not mounted"]))
    }
}

/// Say whether the mount at PATH is healthy, unmounted, broken or hung
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  nodekit health /mnt/share --timeout 1\n\nThe exit status is 0 only for healthy."
)]
pub struct Health {
    /// The mount point
    path: PathBuf,
    /// Call it hung after this long
    #[arg(long, value_name = "SECONDS", default_value = "5")]
    timeout: Seconds,
}

impl Health {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        let health = mountns::Health::probe(&self.path, self.timeout.deadline())?;
        if out.is_json() {
            out.json(&health)
        } else {
            out.line(health)
        }
        Ok(Status::well_if(health == mountns::Health::Healthy))
    }
}
