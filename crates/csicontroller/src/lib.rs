//! The controller service of a CSI plugin, and a client for testing a whole plugin. You implement a
//! [`Controller`], which says how to create and delete volumes. A [`ControllerService`] validates
//! the requests, makes them take turns, pages the lists and advertises what you have implemented.
//!
//! | To | Use |
//! | --- | --- |
//! | create, delete, expand, snapshot and clone volumes | [`Controller`] |
//! | choose a volume's size | [`CapacityRange::round`] |
//! | serve those calls, alone or beside a node | [`ControllerService`], [`csinode::grpc::Server`] |
//! | call a plugin's three services from a test | [`Client`] |
//!
//! ```
//! use csicontroller::csinode::grpc::{Identity, Server};
//! use csicontroller::csinode::{AccessMode, Capability, Result};
//! use csicontroller::{Client, Context, Controller, ControllerService, CreateRequest, Volume};
//!
//! struct Array;
//!
//! impl Controller for Array {
//!     async fn create_volume(&self, request: &CreateRequest, _: &Context) -> Result<Volume> {
//!         let bytes = request.capacity_range().round(1 << 20, .., 1 << 30)?;
//!         // Ask the array for the volume here.
//!         Ok(Volume::new(request.name(), bytes))
//!     }
//!
//!     async fn delete_volume(&self, _volume_id: &str, _: &Context) -> Result<()> {
//!         Ok(())
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
//! let identity = Identity::new("array.example.com", "1.0.0")?;
//! let client = Client::in_process(Server::new(identity).controller(ControllerService::new(Array)?));
//! let request = CreateRequest::new("db", Capability::mount(AccessMode::SingleNodeWriter));
//! assert_eq!(client.create_volume(&request).await?.capacity_bytes(), 1 << 30);
//! # Ok(())
//! # }
//! ```
//!
//! Errors are [`csinode::Error`], whose kind gives the gRPC status.
//!
//! # Features
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `tracing` | a span and an event for each call; it turns on csinode's feature of that name |
#![cfg(target_os = "linux")]

mod client;
mod controller;
mod proto;
mod service;
mod types;

pub use client::Client;
pub use controller::Controller;
pub use csinode;
pub use service::ControllerService;
pub use types::capabilities::{ControllerCapability, NodeCapability, PluginCapability};
pub use types::capacity::CapacityRange;
pub use types::context::Context;
pub use types::map::Map;
pub use types::page::Page;
pub use types::request::{CreateRequest, PublishRequest, SnapshotRequest};
pub use types::snapshot::Snapshot;
pub use types::volume::{ContentSource, Expanded, Volume};
