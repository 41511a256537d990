//! The controller service and the client, with controllers in memory and a simulated machine.

mod advertising;
mod requests;
mod rig;
mod server;
mod turns;
