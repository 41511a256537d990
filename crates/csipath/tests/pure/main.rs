//! The crate through its public API.

mod checks;
mod readings;
mod round_trip;
mod values;
mod vectors;
