//! docs/busy-cgroup.md under a real engine.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use nodekit_orchestrators::docker::{self, Engine};
use nodekit_orchestrators::image::Image;
use nodekit_orchestrators::node::{Run, built, needing, repository};
use nodekit_orchestrators::page;
use testkit::{Need, Test};

pub fn tests() -> Vec<Test> {
    let tests = testkit::tests![
        the_printed_image_cures_it: [Need::Controller("hugetlb"), Need::Program("cargo")],
    ];
    tests.into_iter().map(|test| needing(test, docker::PROGRAMS)).collect()
}

/// Runs the printed build command, without optimization, and returns the program.
fn build(printed: &str) -> PathBuf {
    let target = built("").with_file_name("static");
    let kept = ["PATH", "HOME", "CARGO_HOME", "RUSTUP_HOME"];
    let mut shell = Command::new("sh");
    shell.args(["-ec", &format!("{printed}rustc --print host-tuple")]).current_dir(repository(""));
    shell.env_clear().envs(env::vars().filter(|(name, _)| kept.contains(&name.as_str())));
    shell.env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0").env("CARGO_NET_OFFLINE", "true");
    shell
        .env("CARGO_PROFILE_RELEASE_LTO", "false")
        .env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "16");
    let host = shell.env("CARGO_TARGET_DIR", &target).run();
    target.join(host.trim()).join("release/nodekit")
}

fn the_printed_image_cures_it() {
    let [cargo, docker] = page::blocks("busy-cgroup", "Fix", "sh").try_into().unwrap();
    let [dockerfile] = page::blocks("busy-cgroup", "Fix", "dockerfile").try_into().unwrap();
    fs::create_dir("context").unwrap();
    fs::copy(build(&cargo), "context/nodekit").unwrap();

    let engine = Engine::start();
    engine.load(&Image::busybox("busybox:1"), &[]);
    let run = |arguments: &str| {
        engine
            .shell(&format!("docker run --rm --privileged --cgroupns=private {arguments}"))
            .attempt()
    };
    let agent =
        "sh -ec 'cd /sys/fs/cgroup; echo +hugetlb >cgroup.subtree_control; mkdir task; ls task'";
    let said = run(&format!("busybox:1 {agent}")).unwrap_err();
    assert!(said.contains("Device or resource busy"), "{said}");

    fs::write("context/Dockerfile", &dockerfile).unwrap();
    engine.sh(&format!("cd context\n{docker}"));
    let said = run("--entrypoint /usr/local/bin/nodekit agent cgroup check").unwrap_err();
    assert!(said.contains("error[cgroup-has-processes]"), "{said}");

    fs::write("context/Dockerfile", dockerfile.replace("FROM scratch", "FROM busybox:1")).unwrap();
    engine.sh("docker build --tag agent context");
    assert!(run(&format!("agent {agent}")).unwrap().contains("hugetlb."));
}
