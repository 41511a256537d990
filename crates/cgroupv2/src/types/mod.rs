//! Plain values. Their `FromStr` impls need the crate's error, so they are in `from_str.rs`.

pub(crate) mod controller;
pub(crate) mod id_set;
pub(crate) mod processes;
pub(crate) mod value;
