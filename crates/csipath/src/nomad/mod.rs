//! Nomad's paths.

mod check;
mod layout;
mod usage;

pub(crate) use layout::{DEFAULT_BASE_DIR, DEFAULT_MOUNT_DIR};
pub use layout::{Layout, PluginType};
pub use usage::Usage;
