//! The checks. `health` and `unmounted_targets` examine the machine. The others are pure functions
//! of the mount tables.

pub(crate) mod growth;
pub(crate) mod health;
pub(crate) mod leaks;
mod nomad_cures;
pub(crate) mod plugins;
pub(crate) mod unmounted_targets;
