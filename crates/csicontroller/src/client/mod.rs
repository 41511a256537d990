//! A client for the identity, controller and node services.

mod connection;
mod controller;
mod identity;
mod node;

pub use connection::Client;
