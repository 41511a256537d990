//! Helpers for the other nodekit crates, which depend on this exact version. They are not part of
//! the public API.

use crate::Error;
pub use crate::error::Cause;

/// Takes an error apart, so that `csinode::doctor` can give it one of csinode's kinds.
pub fn into_cause(error: Error) -> Cause {
    error.0
}
