//! Resource limits: the builder, the planner that turns it into writes, and applying those writes.

mod apply;
pub(crate) mod builder;
pub(crate) mod plan;
mod planner;
mod undo;
