//! The crate through its public API.

mod checks;
mod parsing;
mod round_trip;
mod values;
mod vectors;
