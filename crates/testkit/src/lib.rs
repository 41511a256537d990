//! Runs tests against the real kernel, each in a child process with a private mount namespace.
//!
//! Without root the child is also in a user namespace. It starts in an empty tmpfs, [`scratch`].
//! A test whose [`Need`]s the machine does not meet is listed as ignored, with the reason, unless
//! `NODEKIT_REQUIRE` names that need: then it fails.
//!
//! ```ignore
//! // In a `[[test]]` with `harness = false`:
//! fn main() {
//!     testkit::main(testkit::tests![binds_a_file, formats_a_disk: [Need::Loop]]);
//! }
//! ```

mod cgroup;
mod child;
mod faults;
mod fixture;
mod fuse;
pub mod loops;
mod namespace;
mod need;
mod node;
mod probe;
mod runner;
pub mod runtime;
mod sandbox;
mod seccomp;
mod sys;
mod syscalls;
mod util;

pub use fastrand::Rng;
pub use faults::{Trial, sweep_every_moment, sweep_faults, sweep_moments};
pub use fixture::{Fixture, State};
pub use fuse::{Bindfs, DeafFuse};
pub use namespace::Namespace;
pub use need::{Need, linux_at_least};
pub use runner::{Test, main};
pub use sandbox::scratch;
pub use seccomp::{deny_ioctl, deny_syscalls};
pub use sys::{ignore_sigchld, in_child, without_standard_streams};
pub use util::{
    after, copies_address_space, count_from_env, open_descriptors, processes, sh, tmpfs, wait_until,
};

/// A `Vec` of [`Test`]s named after their functions, each with an optional list of [`Need`]s.
#[macro_export]
macro_rules! tests {
    ($($function:ident $(: [$($need:expr),* $(,)?])?),* $(,)?) => {
        vec![$($crate::Test::new(
            $crate::Test::name_in(module_path!(), stringify!($function)),
            $function,
        )$($(.needs($need))*)?),*]
    };
}
