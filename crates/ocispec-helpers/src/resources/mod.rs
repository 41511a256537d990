//! From `linux.resources` to the limits of a v2 cgroup.

mod convert;
mod reader;
mod shares;

pub use convert::{Converted, Resources};
pub use shares::SharesFormula;
