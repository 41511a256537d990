//! Explains why Swarm's scheduler "cannot fulfill requested CSI volume mounts".

mod choice;
mod constraint;
mod diagnosis;
mod engine;
mod explain;
mod reach;
mod rules;
mod scheduler;
mod snapshot;

pub use diagnosis::{Diagnosis, NodeVerdict};
pub use snapshot::Snapshot;
