//! The checks. Each is a pure function of the mount tables and the saved facts.

mod all;
mod bind_fixes;
mod binds;
mod dead_mounts;
mod drivers;
mod growth;
mod health;
mod leaks;
mod messages;
mod node_disk;
mod orphans;
mod outcome;
mod pins;
mod plugins;
mod roots;
mod staging;

pub(crate) use all::{check_setup, check_volumes};
