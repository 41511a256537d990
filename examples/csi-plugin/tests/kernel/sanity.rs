//! The conformance suite csi-sanity, where `NODEKIT_CSI_SANITY` names its program.

use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use testkit::{Need, Test, scratch};

use crate::plugin::{self, Plugin};
use testkit::loops::{Detach, attached};

const PROGRAM: &str = "NODEKIT_CSI_SANITY";

pub fn tests() -> Vec<Test> {
    let publish = &["--controller-publish", "--max-volumes", "3"];
    let cases: [(&str, &str, &str, &[&str]); 8] = [
        ("ext4", "mount", "image", &[]),
        ("xfs", "mount", "image", &["--fs-type", "xfs"]),
        ("btrfs", "mount", "image", &["--fs-type", "btrfs"]),
        ("block", "block", "image", &[]),
        ("directory", "mount", "directory", &[]),
        ("no_staging", "mount", "image", &["--no-staging"]),
        ("published_mount", "mount", "image", publish),
        ("published_block", "block", "image", publish),
    ];
    let test = |(name, access, kind, more)| {
        let test = Test::new(format!("sanity::{name}"), move || passes(access, kind, more));
        test.needs(Need::Env(PROGRAM)).needs(Need::Loop)
    };
    cases.map(test).into()
}

fn passes(access_type: &str, kind: &str, more: &[&str]) {
    let (_detach, _plugin) = (Detach, Plugin::start(more));
    fs::write("parameters.yaml", format!("kind: {kind}\n")).unwrap();
    fs::write("mutable.yaml", "protected: \"false\"\n").unwrap();
    let mut command = Command::new(env::var_os(PROGRAM).unwrap());
    command.args(["--ginkgo.no-color", "--csi.testvolumeparameters", "parameters.yaml"]);
    command.args(["--csi.testvolumemutableparameters", "mutable.yaml"]);
    command.args(["--csi.testnodevolumeattachlimit", "--ginkgo.json-report", "report.json"]);
    command
        .args(["--csi.testvolumeaccesstype", access_type])
        .arg("--csi.endpoint")
        .arg(plugin::socket());
    command.arg("--csi.mountdir").arg(scratch().join("targets"));
    let output = command.arg("--csi.stagingdir").arg(scratch().join("staging")).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    let summary = said.lines().find(|line| line.starts_with("SUCCESS!"));
    println!("{}", summary.unwrap_or(&said));
    assert!(output.status.success() && summary.is_some_and(|it| !it.contains("-- 0 Passed")));
    assert_skips_only_what_is_turned_off(more);
    assert_eq!(attached(), [""; 0]);
    assert_eq!(fs::read_dir("data").unwrap().count(), 0);
}

/// csi-sanity skips the cases of a call that is not advertised, and still reports success.
fn assert_skips_only_what_is_turned_off(options: &[&str]) {
    let mut absent = vec!["groupcontroller"];
    absent.extend((!options.contains(&"--controller-publish")).then_some("publishvolume"));
    absent.extend(options.contains(&"--no-staging").then_some("stagevolume"));
    let report: Value = serde_json::from_slice(&fs::read("report.json").unwrap()).unwrap();
    let cases = report[0]["SpecReports"].as_array().unwrap();
    for case in cases.iter().filter(|case| case["State"] == "skipped") {
        let reason = case["Failure"]["Message"].as_str().unwrap().to_lowercase();
        assert!(absent.iter().any(|call| reason.contains(call)), "a case was skipped: {reason}");
    }
}
