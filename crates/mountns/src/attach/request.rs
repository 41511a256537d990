//! How a mount is to be attached.

use std::time::Instant;

use crate::Api;

/// What to do if the target is already a mount point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Compare that mount with the requested one.
    Ensure,
    /// Mount on top of it.
    Stack,
    /// Mount beneath it, and then unmount it.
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
