//! Finds what a config will not do as its author meant.

mod builder;
mod cgroup;
mod checker;
mod failures;
mod filesystem_types;
mod inputs;
mod kubernetes;
mod mounts;
mod namespaces;
mod options;
mod prediction;
mod propagation;
mod report;
mod scope;
mod startup;

pub use builder::Check;
use checker::Checker;
use inputs::Inputs;
pub use prediction::{PredictedMount, Prediction};
