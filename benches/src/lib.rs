//! What the benchmark programs share: a made-up node, the work that is measured, and the results.

pub mod busy_node;
pub mod containers;
pub mod crowd;
pub mod live;
pub mod node;
pub mod plugin;
pub mod results;
pub mod saved_node;
pub mod work;

use std::env;
use std::path::PathBuf;

fn from_env(variable: &str) -> PathBuf {
    env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set: use benches/run")).into()
}

/// Whether this run only checks that the benchmarks work, with fewer rounds and smaller inputs.
pub fn is_quick() -> bool {
    env::var_os("NODEKIT_BENCH_QUICK").is_some()
}

/// The directory for this run's results and for the peers' drivers.
pub fn run_directory() -> PathBuf {
    from_env("NODEKIT_BENCH_DIR")
}

/// The `nodekit` command, built for release.
pub fn nodekit() -> PathBuf {
    from_env("NODEKIT")
}

/// The example plugin, built for release.
pub fn nodekit_csi() -> PathBuf {
    from_env("NODEKIT_CSI")
}

/// The example runtime, built for release.
pub fn nodekit_runtime() -> PathBuf {
    from_env("NODEKIT_RUNTIME")
}

/// Another of this package's programs.
pub fn sibling(name: &str) -> PathBuf {
    env::current_exe().unwrap().with_file_name(name)
}
