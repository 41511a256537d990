use std::fmt;
use std::ops::{BitOr, BitOrAssign};

/// Whether a call that is safe to repeat had anything to do.
///
/// `|` joins the outcomes of several steps: changed if any was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
pub enum Outcome {
    /// The call brought about the state that was asked for.
    Changed,
    /// That state was already there.
    Unchanged,
}

impl Outcome {
    /// True for [`Outcome::Changed`].
    pub fn is_changed(self) -> bool {
        self == Self::Changed
    }

    /// [`Outcome::Changed`] if `changed` is true.
    pub fn changed_if(changed: bool) -> Self {
        if changed { Self::Changed } else { Self::Unchanged }
    }
}

impl BitOr for Outcome {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self::changed_if(self.is_changed() || other.is_changed())
    }
}

impl BitOrAssign for Outcome {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

/// The answer of a check, which never guesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
pub enum Verdict {
    /// It holds.
    Yes,
    /// It does not hold.
    No,
    /// What the check could see does not settle it.
    Unknown,
}

impl From<bool> for Verdict {
    fn from(holds: bool) -> Self {
        if holds { Self::Yes } else { Self::No }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Yes => "yes",
            Self::No => "no",
            Self::Unknown => "unknown",
        })
    }
}
