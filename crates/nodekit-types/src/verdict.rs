use std::fmt;

/// The answer to a yes-or-no question. A check that cannot tell answers `Unknown` and does not
/// guess.
///
/// ```
/// use nodekit_types::Verdict;
///
/// assert_eq!(Verdict::from(false), Verdict::No);
/// assert_eq!(Verdict::Unknown.to_string(), "unknown");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
pub enum Verdict {
    /// The answer is yes.
    Yes,
    /// The answer is no.
    No,
    /// The check did not have enough information to answer.
    Unknown,
}

impl From<bool> for Verdict {
    fn from(answer: bool) -> Self {
        if answer { Self::Yes } else { Self::No }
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
