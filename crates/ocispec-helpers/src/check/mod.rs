//! Finds what a config will not do as its author meant.

mod builder;
mod cgroup;
mod checker;
mod inputs;
mod mounts;
mod options;
mod prediction;
mod propagation;
mod report;
mod scope;

pub use builder::Check;
use checker::Checker;
use inputs::Inputs;
pub use prediction::{PredictedMount, Prediction};
