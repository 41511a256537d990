//! What the topics share.

use std::fs;
use std::path::{Path, PathBuf};

use ocispec_helpers::Document;
use rustix::mount::{MountPropagationFlags, mount_change};
use serde_json::{Value, json};

/// Tests under each runtime, named after their functions.
macro_rules! under_each {
    ($($function:ident),* $(,)?) => {
        [$(testkit::runtime::under_each(
            &testkit::Test::name_in(module_path!(), stringify!($function)),
            $function,
        )),*].into_iter().flatten().collect::<Vec<_>>()
    };
}
pub(crate) use under_each;

/// A tmpfs in a peer group of its own, as a systemd host's mounts are.
pub fn shared_tmpfs(path: impl AsRef<Path>) -> PathBuf {
    let path = testkit::tmpfs(path);
    mount_change(&path, MountPropagationFlags::SHARED).unwrap();
    path
}

pub fn bind(source: impl AsRef<Path>, destination: &str, options: &str) -> Value {
    let options: Vec<_> = options.split(',').collect();
    json!({"destination": destination, "type": "bind", "source": source.as_ref(), "options": options})
}

/// A config that runs `script`, with more mounts and a `rootfsPropagation` (none if empty).
pub fn config(script: &str, root_mode: &str, mounts: impl IntoIterator<Item = Value>) -> Value {
    let mut config = testkit::runtime::config(script);
    config["mounts"].as_array_mut().unwrap().extend(mounts);
    if !root_mode.is_empty() {
        config["linux"]["rootfsPropagation"] = root_mode.into();
    }
    config
}

/// The test's own mount points at and below `path`, sorted.
pub fn mounts_below(path: &Path) -> Vec<PathBuf> {
    let table = fs::read_to_string("/proc/thread-self/mountinfo").unwrap();
    let points = table.lines().map(|line| PathBuf::from(line.split(' ').nth(4).unwrap()));
    let mut points: Vec<_> = points.filter(|point| point.starts_with(path)).collect();
    points.sort();
    points
}

pub fn tmpfs(destination: &str, options: &str) -> Value {
    let options: Vec<_> = options.split(',').filter(|name| !name.is_empty()).collect();
    json!({"destination": destination, "type": "tmpfs", "source": "tmpfs", "options": options})
}

pub fn document(config: &Value) -> Document {
    Document::parse(config.to_string().as_bytes()).unwrap()
}

/// The runtime as the checks know it.
pub fn modelled(runtime: testkit::runtime::Runtime) -> ocispec_helpers::Runtime {
    runtime.name().parse().unwrap()
}
