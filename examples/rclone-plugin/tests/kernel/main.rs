//! The plugin as a process, with a WebDAV server in the test's own network namespace.

mod rig;
mod sanity;
mod volumes;

use testkit::{Need, Test};

fn main() {
    let needs = [Need::Container, Need::PidNamespace, Need::Fuse, Need::Program("rclone")];
    let tests = sanity::tests().into_iter().chain(volumes::tests());
    testkit::main(tests.map(|test| needs.into_iter().fold(test, Test::needs)));
}
