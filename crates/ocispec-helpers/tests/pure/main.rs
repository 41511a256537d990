//! Everything that needs no kernel.

mod binds;
mod checks;
mod common;
mod documents;
mod fixes;
mod kubernetes;
mod propagation;
mod properties;
mod resources;
mod startup;
mod values;
