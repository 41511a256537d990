//! The types that the nodekit crates share.
//!
//! Each crate re-exports the types that it uses, so you do not need to depend on this one.
//!
//! - [`Finding`], [`Report`] and [`Verdict`] are the results of checks.
//! - [`Outcome`] says whether an idempotent call changed anything.
//! - [`BindRequest`] and [`MountPropagation`] describe a bind mount into a container.
//! - [`Device`] is a device number, and [`Secret`] keeps a value out of logs.
//!
//! # Features
//!
//! - `serde` implements `Serialize` for all of these except `BindRequest` and `Secret`.
#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod bind;
mod device;
mod finding;
mod outcome;
mod propagation;
mod secret;
#[doc(hidden)]
pub mod shared;
pub mod text;
mod verdict;

pub use bind::BindRequest;
pub use device::Device;
pub use finding::{Finding, Report, Severity};
pub use outcome::Outcome;
pub use propagation::{MountPropagation, UnknownPropagation};
pub use secret::Secret;
pub use verdict::Verdict;

// Earlier names. They are re-exports, because variants cannot be imported through a type alias.
#[doc(no_inline)]
pub use self::{MountPropagation as Flow, UnknownPropagation as UnknownFlow};
