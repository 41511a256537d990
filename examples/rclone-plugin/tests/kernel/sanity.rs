//! The conformance suite csi-sanity, where `NODEKIT_CSI_SANITY` names its program.

use std::env;
use std::process::Command;

use testkit::{Need, Test};

use crate::rig::*;

const PROGRAM: &str = "NODEKIT_CSI_SANITY";

pub fn tests() -> Vec<Test> {
    testkit::tests![passes: [Need::Env(PROGRAM)]]
}

fn passes() {
    let _running = (Process::server(), Process::plugin(&[]));
    let mut command = Command::new(env::var_os(PROGRAM).unwrap());
    command.args(["--ginkgo.no-color", "--csi.endpoint"]).arg(at("csi.sock"));
    command.arg("--csi.mountdir").arg(at("targets")).arg("--csi.stagingdir").arg(at("staging"));
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    let summary = said.lines().find(|line| line.starts_with("SUCCESS!"));
    println!("{}", summary.unwrap_or(&said));
    assert!(output.status.success() && summary.is_some_and(|it| !it.contains("-- 0 Passed")));
    assert_nothing_is_left();
}
