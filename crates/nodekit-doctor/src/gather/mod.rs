//! Reading the facts from the machine. Nothing here judges them, and nothing changes the node.

mod background;
mod csi_client;
mod daemons;
mod directories;
mod files;
mod health;
mod links;
mod loops;
mod metadata;
mod sockets;
mod stages;

pub(crate) use csi_client::read_answers;
pub(crate) use stages::{Machine, probe, survey};
