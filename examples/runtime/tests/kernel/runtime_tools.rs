//! The validations of opencontainers/runtime-tools that concern the root filesystem.
//!
//! `NODEKIT_RUNTIME_TOOLS` names a checkout in which `runtimetest` and these have been built.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use testkit::{Need, Test, scratch, sh};

use crate::PROGRAM;

const VARIABLE: &str = "NODEKIT_RUNTIME_TOOLS";
const VALIDATIONS: [&str; 7] = [
    "default",
    "mounts",
    "linux_devices",
    "linux_masked_paths",
    "linux_readonly_paths",
    "root_readonly_true",
    "linux_rootfs_propagation",
];

pub fn tests() -> Vec<Test> {
    let test = |name| Test::new(format!("runtime_tools::{name}"), move || compare(name));
    VALIDATIONS.map(|name| test(name).needs(Need::Env(VARIABLE))).into()
}

/// Runs a validation, and returns whether each of its numbered checks passed, and its output. It
/// exits with 0 even if some fail.
fn validate(name: &str, runtime: &Path) -> (BTreeMap<u32, bool>, String) {
    let tools = PathBuf::from(env::var_os(VARIABLE).unwrap());
    let mut command = Command::new(tools.join(format!("validation/{name}/{name}.t")));
    command.current_dir(tools).env("RUNTIME", runtime).env("TMPDIR", scratch());
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let check = |line: &str| {
        let (passed, rest) = line.split_once("ok ").filter(|it| ["", "not "].contains(&it.0))?;
        Some((rest.split(' ').next()?.parse().ok()?, passed.is_empty()))
    };
    (text.lines().filter_map(check).collect(), text)
}

fn compare(name: &str) {
    // Its default config has a seccomp profile.
    fs::write("runtime", format!("#!/bin/sh\nexec {PROGRAM} --ignore-unsupported \"$@\"\n"))
        .unwrap();
    sh("chmod +x runtime");
    let (ours, output) = validate(name, &scratch().join("runtime"));
    let (theirs, _) = validate(name, Path::new("runc"));
    let passed = |checks: &BTreeMap<u32, bool>| checks.values().filter(|it| **it).count();
    let [we, they] = [&ours, &theirs].map(|it| format!("{} of {}", passed(it), it.len()));
    println!("{name}: nodekit-runtime passes {we}, and runc {they}");
    assert!(passed(&ours) > 0, "{output}");
    // Under runc 1.4, two of the validations run no check.
    assert!(!theirs.is_empty() || passed(&ours) == ours.len(), "{output}");
    for (number, _) in theirs.iter().filter(|(_, passed)| **passed) {
        assert_eq!(ours.get(number), Some(&true), "check {number} fails:\n{output}");
    }
}
