//! Limits: what is wanted, the plan that brings it about, and carrying that out.

mod plan;
mod planner;
mod wanted;

pub use plan::{Host, Plan, Write};
pub use wanted::{IoRate, Limits, Partition};
