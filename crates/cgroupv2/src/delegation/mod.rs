//! Getting a subtree to manage, and giving one away.

mod check;
mod hand_over;
mod nest;
mod owner;
#[cfg(feature = "systemd")]
pub mod systemd;

pub use check::check;
pub use nest::Nest;
pub(crate) use owner::systemd_owned;
