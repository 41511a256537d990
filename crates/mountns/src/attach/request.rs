//! How a mount is to be attached.

use std::time::Instant;

use crate::Api;

/// What to do about a mount that is already on the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Ensure,
    Stack,
    Replace,
}

pub(crate) struct Request {
    pub(crate) mode: Mode,
    pub(crate) create_target: bool,
    /// It implies `create_target`.
    pub(crate) create_parents: bool,
    pub(crate) is_dir: bool,
    pub(crate) api: Api,
    /// How long to wait for another caller's lock.
    pub(crate) deadline: Instant,
}
