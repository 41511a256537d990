//! Predicts where mounts and unmounts propagate to, without making a system call.
//!
//! `groups` has the rules of shared subtrees, as in mount_namespaces(7). `Predictor` applies them to
//! one operation on existing mount tables, and `model` to a sequence of operations.

mod dentries;
mod explain;
mod groups;
mod model;
mod prediction;
mod predictor;
mod reach;
mod same_source;
mod unmount;

pub use dentries::Dentry;
pub use explain::Cause;
pub use groups::is_member_or_slave;
pub use model::{Location, MountKey, MountModel};
pub use prediction::{AffectedMountPoint, Place, Prediction};
pub use predictor::Predictor;
pub(crate) use predictor::bound_with;
pub use reach::Reach;
