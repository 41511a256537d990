//! The values that a controller receives and returns.

pub(crate) mod capabilities;
pub(crate) mod capacity;
pub(crate) mod context;
pub(crate) mod map;
pub(crate) mod page;
pub(crate) mod request;
pub(crate) mod snapshot;
pub(crate) mod volume;
