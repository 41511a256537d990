//! JSON as text: read in place, and edited by splicing, so that nothing else moves.

mod read;
mod write;

pub(crate) use read::{MAX_BYTES, MAX_DEPTH, Node, Object, Source};
pub(crate) use write::Style;
