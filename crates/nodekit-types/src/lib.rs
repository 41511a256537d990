//! The few types that the nodekit crates share.
//!
//! Each crate re-exports those that it uses, so there is no need to depend on this one.
#![forbid(unsafe_code)]

mod answer;
mod bind;
mod device;
mod finding;
mod secret;
#[doc(hidden)]
pub mod shared;
pub mod text;

pub use answer::{Outcome, Verdict};
pub use bind::{BindRequest, MountPropagation, UnknownPropagation};
pub use device::Device;
pub use finding::{Finding, Report, Severity};
pub use secret::Secret;

// Earlier names. They are re-exports, because variants cannot be imported through a type alias.
#[doc(hidden)]
pub use bind::{MountPropagation as Flow, UnknownPropagation as UnknownFlow};
