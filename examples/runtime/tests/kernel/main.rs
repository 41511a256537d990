//! The example runtime, on the real kernel and beside runc.

mod commands;
mod configs;
mod differential;
mod runtime_tools;
mod summary;

use testkit::Need;

const PROGRAM: &str = env!("CARGO_BIN_EXE_nodekit-runtime");

fn main() {
    let [container, _, busybox] = testkit::runtime::Runtime::Runc.needs();
    let setattr = Need::Syscall("mount_setattr", libc::SYS_mount_setattr as u32);
    let needs = [container, busybox, setattr, Need::Program("runc"), Need::PidNamespace];
    let topics = [commands::tests(), differential::tests(), runtime_tools::tests()];
    let tests = topics.into_iter().flatten();
    testkit::main(tests.map(|test| needs.into_iter().fold(test, testkit::Test::needs)));
}
