//! The model's results, in a form that a program can read.

use std::path::{Path, PathBuf};

use nodekit_types::Verdict;

use super::Inputs;
use super::options::is_fatal;
use crate::Runtime;
use crate::layout::Layout;
use crate::model::{MountOutcome, Run};

/// What will happen when a runtime makes a config's mounts.
///
/// An answer is unknown if runc and crun differ and no runtime was chosen, or if it depends on the
/// host's mount table and that was not given.
///
/// ```
/// use ocispec_helpers::mountns::MountTable;
/// use ocispec_helpers::{Check, Document, Verdict};
///
/// let host = MountTable::parse(b"20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw")?;
/// let config = Document::parse(br#"{"linux": {"rootfsPropagation": "shared"}, "mounts": [
///     {"destination": "/data", "source": "/srv", "options": ["rbind", "rshared"]},
///     {"destination": "/data/cache", "type": "tmpfs", "source": "tmpfs"}
/// ]}"#)?;
/// let prediction = Check::new().host(&host).predict(&config)?;
/// assert_eq!(prediction.fails(), Verdict::No);
/// assert_eq!(prediction.mounts()[0].sends(), Verdict::Yes);
/// assert_eq!(prediction.mounts()[1].leaks()[0].as_os_str(), "/srv/cache");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prediction {
    fails: Verdict,
    mounts: Vec<PredictedMount>,
}

/// What happens to one item of `mounts`, if the container starts.
///
/// See [`Prediction`] for an example.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PredictedMount {
    destination: PathBuf,
    covered: Verdict,
    receives: Verdict,
    sends: Verdict,
    leaks: Vec<PathBuf>,
}

/// Returns yes or no if all of the runs agree, and unknown otherwise.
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
            let propagates = |holds| match verdict(holds) {
                _ if !is_modelled => Verdict::Unknown,
                Verdict::Yes if !inputs.knows_host() => Verdict::Unknown,
                verdict => verdict,
            };
            let leaks =
                runs.iter().map(|run| &run.outcomes[index].leaks).max_by_key(|leaks| leaks.len());
            PredictedMount {
                destination: runs[0].outcomes[index].target.clone(),
                covered: verdict(|outcome| outcome.covered_by.is_some()),
                receives: propagates(|outcome| outcome.receives),
                sends: propagates(|outcome| outcome.sends),
                leaks: leaks.cloned().unwrap_or_default(),
            }
        };
        let fails = agreed(runs, |run| {
            let runtime = run.scenario.version.runtime();
            let is_unknown_value =
                layout.rootfs_option().is_none() && !layout.rootfs_propagation.is_empty();
            (is_unknown_value && runtime == Runtime::Runc)
                || run.outcomes.iter().any(|outcome| outcome.failure.is_some())
                || layout.mounts.iter().any(|entry| is_fatal(entry, runtime))
        });
        Self { fails, mounts: (0..layout.mounts.len()).map(mount).collect() }
    }

    /// Returns whether the runtime will fail at one of the mounts. If the answer is no, it can
    /// still fail for another reason, which [`Check::run`](crate::Check::run) reports or lists.
    pub fn fails(&self) -> Verdict {
        self.fails
    }

    /// Returns a prediction for each item of the config's `mounts`, in order.
    pub fn mounts(&self) -> &[PredictedMount] {
        &self.mounts
    }
}

impl PredictedMount {
    /// Returns the destination. Symlinks are resolved as far as the check could read them.
    pub fn destination(&self) -> &Path {
        &self.destination
    }

    /// Returns whether another mount covers this one.
    pub fn covered(&self) -> Verdict {
        self.covered
    }

    /// Returns whether a mount that the host later makes in the source appears at the destination.
    pub fn receives(&self) -> Verdict {
        self.receives
    }

    /// Returns whether a mount that the container later makes at the destination appears on the host.
    pub fn sends(&self) -> Verdict {
        self.sends
    }

    /// Returns the host's mount points that this mount propagates to when the runtime makes it.
    ///
    /// If that depends on something unknown, this is the worst case.
    pub fn leaks(&self) -> &[PathBuf] {
        &self.leaks
    }
}
