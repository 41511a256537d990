//! Helpers for the other nodekit crates, which depend on this exact version. They are not part of
//! the public API.

use crate::Controllers;
pub use crate::operations::create::NewCgroup;

/// Returns the controllers that are in either set, including any that this crate does not know.
pub fn union(first: &Controllers, second: &Controllers) -> Controllers {
    Controllers::from_names(first.names().chain(second.names()))
}
