//! A single cluster volume, and how it is read and written.

mod builder;
mod cluster_volume;
mod flags;
mod options;
mod topology;
mod write;

pub use builder::{Availability, VolumeBuilder};
pub use cluster_volume::Volume;
pub(crate) use options::ClusterOption;
pub use topology::Topology;
