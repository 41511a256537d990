//! Getting a subtree to manage, and delegating one to a user.

pub(crate) mod check;
mod delegate;
pub(crate) mod nest;
