use std::ops::{BitOr, BitOrAssign};

/// Whether an idempotent call had to change anything.
///
/// Combine the outcomes of several steps with `|`. The result is `Changed` if any step was.
///
/// ```
/// use nodekit_types::Outcome;
///
/// let mut outcome = Outcome::Unchanged;
/// outcome |= Outcome::Changed;
/// assert!(outcome.is_changed());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
pub enum Outcome {
    /// The call made a change to reach the requested state.
    Changed,
    /// The system was already in the requested state.
    Unchanged,
}

impl Outcome {
    /// Returns true for [`Outcome::Changed`].
    pub fn is_changed(self) -> bool {
        self == Self::Changed
    }

    /// Returns [`Outcome::Changed`] if `changed` is true, and [`Outcome::Unchanged`] otherwise.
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
