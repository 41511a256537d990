//! Plain types and errors. Nothing here makes a system call.

pub(crate) mod advice;
pub(crate) mod disk;
pub(crate) mod driver;
pub(crate) mod error;
pub(crate) mod format_limit;
pub(crate) mod group_policy;
pub(crate) mod host;
pub(crate) mod names;
pub(crate) mod paths;
pub(crate) mod request;
pub(crate) mod response;
pub(crate) mod secrets;
pub(crate) mod source;
