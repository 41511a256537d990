//! CSI's controller service.

mod check;
mod driver;
mod routes;
mod snapshots;
mod subject;
mod volumes;

pub use routes::ControllerService;
