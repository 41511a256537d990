//! One run through a repair's steps, and the ways in which it can stop.
//!
//! Planning and applying run the same code. Planning stops where the first change would be made.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use nodekit_types::text::printable;

/// How long one filesystem has to answer.
const PATIENCE: Duration = Duration::from_secs(3);

pub(super) type Step<T = ()> = Result<T, Stop>;

pub(super) enum Stop {
    /// The preconditions hold, and this attempt was only to check them.
    Ready,
    Outdated(String),
    Refused(String),
    Failed(String),
}

impl Stop {
    /// The mount at `path` is not the one that was examined.
    pub(super) fn changed(path: &Path) -> Self {
        Self::Outdated(format!("the mount at {} has changed", printable(path)))
    }

    pub(super) fn cannot(verb: &str, path: &Path, cause: impl Into<io::Error>) -> Self {
        Self::Failed(format!("cannot {verb} {}: {}", printable(path), cause.into()))
    }

    /// Turns a stop that came after a change into a failure that names the change.
    pub(super) fn after(self, change: impl Display) -> Self {
        match self {
            Self::Ready => self,
            Self::Outdated(why) | Self::Refused(why) | Self::Failed(why) => {
                Self::Failed(format!("{change}, but then: {why}"))
            }
        }
    }
}

impl From<mountns::Error> for Stop {
    fn from(error: mountns::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

pub(super) fn refuse<T>(why: impl Into<String>) -> Step<T> {
    Err(Stop::Refused(why.into()))
}

#[derive(Clone, Copy)]
pub(super) struct Attempt {
    pub(super) acts: bool,
    pub(super) deadline: Instant,
}

impl Attempt {
    pub(super) fn to_check(deadline: Instant) -> Self {
        Self { acts: false, deadline }
    }

    pub(super) fn to_act(deadline: Instant) -> Self {
        Self { acts: true, deadline }
    }

    /// Comes right before a change. A thread that a hung server held up must not act afterwards.
    pub(super) fn commit(&self) -> Step {
        match self.acts {
            false => Err(Stop::Ready),
            true if Instant::now() < self.deadline => Ok(()),
            true => Err(Stop::Failed("the time ran out".into())),
        }
    }

    /// Returns the deadline for one filesystem's answer, which leaves time to report that none came.
    pub(super) fn probe_deadline(&self) -> Instant {
        let now = Instant::now();
        now + PATIENCE.min(self.deadline.saturating_duration_since(now) / 2)
    }
}
