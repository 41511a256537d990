//! Reads JSON in place and edits it by splicing, so that the rest of the text stays as it is.

mod read;
mod write;

pub(crate) use read::{MAX_BYTES, MAX_DEPTH, Node, Object, Source};
pub(crate) use write::Style;
