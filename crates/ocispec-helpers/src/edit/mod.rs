//! Edits to a config: the methods of [`Config`](crate::Config), and [`Fix`].

mod bind;
mod cgroup;
mod draft;
mod fix;
mod methods;
mod order;
mod propagation;

use draft::Draft;
pub use fix::Fix;
