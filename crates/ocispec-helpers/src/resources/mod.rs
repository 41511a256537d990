//! Converts `linux.resources` to the limits of a v2 cgroup.

mod convert;
mod reader;
mod shares;

pub use convert::{ConvertedResources, Resources};
pub use shares::SharesFormula;
