//! Reads compose files, both as `docker stack deploy` does and as their authors intended.

mod file;
mod mounts;
mod reader;
mod services;
mod snippets;
mod spec;
mod volumes;
mod yaml;

pub use file::{Compose, Plan};
