//! Limits: what is wanted, the plan that brings it about, and carrying that out.

mod apply;
mod plan;
mod planner;
mod undo;
mod wanted;

pub(crate) use plan::controller_of;
pub use plan::{Kernel, Plan, Write};
pub use wanted::{IoRate, Limits, Partition};
