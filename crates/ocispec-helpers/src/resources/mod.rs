//! Converts `linux.resources` to the limits of a v2 cgroup, and applies them.

mod apply;
mod convert;
mod reader;
mod shares;
mod source;

pub use convert::{ConvertedResources, Resources};
pub use shares::SharesFormula;
pub use source::ResourceSource;
