//! Where and how a mount is to be attached.

use std::time::Instant;

use super::scratch::Leftovers;
use crate::{Api, Target};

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

/// One call that attaches a mount.
pub(crate) struct Request {
    pub(crate) target: Target,
    pub(crate) mode: Mode,
    pub(crate) create_target: bool,
    /// It implies `create_target`.
    pub(crate) create_parents: bool,
    pub(crate) api: Api,
    /// When to stop waiting for another caller's lock, or for a mount helper.
    pub(crate) deadline: Instant,
    pub(crate) left: Leftovers,
}
