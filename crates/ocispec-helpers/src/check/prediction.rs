//! The model's answers, for programs.

use std::path::{Path, PathBuf};

use nodekit_types::Verdict;

use super::Inputs;
use super::options::is_fatal;
use crate::Runtime;
use crate::layout::Layout;
use crate::model::{MountOutcome, Run};

/// What a runtime will make of a config's mounts.
///
/// An answer is unknown where runc and crun differ and no runtime was chosen, or where it rests on
/// a host whose table was not given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prediction {
    fails: Verdict,
    mounts: Vec<PredictedMount>,
}

/// What becomes of one item of `mounts`, if the container starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PredictedMount {
    destination: PathBuf,
    covered: Verdict,
    receives: Verdict,
    sends: Verdict,
    leaks: Vec<PathBuf>,
}

/// Yes or no if every run says so.
fn agreed(runs: &[Run], holds: impl Fn(&Run) -> bool) -> Verdict {
    match runs.iter().filter(|run| holds(run)).count() {
        _ if runs.iter().any(|run| run.lost_track || run.exhausted) => Verdict::Unknown,
        0 => Verdict::No,
        count if count == runs.len() => Verdict::Yes,
        _ => Verdict::Unknown,
    }
}

impl Prediction {
    pub(super) fn new(inputs: &Inputs, layout: &Layout, runs: &[Run]) -> Self {
        let is_modelled = !layout.not_linux
            && layout
                .namespace("mount")
                .map_or(layout.namespaces.is_empty(), |mount| !mount.joined)
            && !(layout.namespace("user").is_some() && inputs.includes(Runtime::Crun));
        let mount = |index: usize| {
            let verdict =
                |holds: fn(&MountOutcome) -> bool| agreed(runs, |run| holds(&run.outcomes[index]));
            let crossing = |holds| match verdict(holds) {
                _ if !is_modelled => Verdict::Unknown,
                Verdict::Yes if !inputs.knows_host() => Verdict::Unknown,
                verdict => verdict,
            };
            let leaks =
                runs.iter().map(|run| &run.outcomes[index].leaks).max_by_key(|leaks| leaks.len());
            PredictedMount {
                destination: runs[0].outcomes[index].target.clone(),
                covered: verdict(|outcome| outcome.covered_by.is_some()),
                receives: crossing(|outcome| outcome.receives),
                sends: crossing(|outcome| outcome.sends),
                leaks: leaks.cloned().unwrap_or_default(),
            }
        };
        let fails = agreed(runs, |run| {
            let runtime = run.scenario.version.runtime();
            let unknown_mode =
                layout.rootfs_option().is_none() && !layout.rootfs_propagation.is_empty();
            (unknown_mode && runtime == Runtime::Runc)
                || run.outcomes.iter().any(|outcome| outcome.failure.is_some())
                || layout.mounts.iter().any(|entry| is_fatal(entry, runtime))
        });
        Self { fails, mounts: (0..layout.mounts.len()).map(mount).collect() }
    }

    /// Whether a source, a mount point or a propagation word makes the runtime give up. A no does
    /// not promise that nothing else will.
    pub fn fails(&self) -> Verdict {
        self.fails
    }

    /// One for each item of the config's `mounts`, in order.
    pub fn mounts(&self) -> &[PredictedMount] {
        &self.mounts
    }
}

impl PredictedMount {
    /// Its destination, with the symlinks resolved that the check could see.
    pub fn destination(&self) -> &Path {
        &self.destination
    }

    /// Whether another mount hides it.
    pub fn covered(&self) -> Verdict {
        self.covered
    }

    /// Whether a mount that the host later makes in the source appears at the destination.
    pub fn receives(&self) -> Verdict {
        self.receives
    }

    /// Whether a mount that the container later makes at the destination appears on the host.
    pub fn sends(&self) -> Verdict {
        self.sends
    }

    /// The mount points that making it leaves on the host. If that is unknown, the worst case.
    pub fn leaks(&self) -> &[PathBuf] {
        &self.leaks
    }
}
