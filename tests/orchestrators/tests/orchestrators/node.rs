//! The node keeps an orchestrator from changing the machine.

use nodekit_orchestrators::image::Image;
use nodekit_orchestrators::node::{Run, built, command, eventually, needing, shell};
use testkit::Test;

pub fn tests() -> Vec<Test> {
    let tests = testkit::tests![a_privileged_container_cannot_write_sysctls];
    tests.into_iter().map(|test| needing(test, &["containerd", "ctr"])).collect()
}

fn a_privileged_container_cannot_write_sysctls() {
    let options =
        "grep -E ' /(proc/)?sys ' /proc/self/mountinfo | cut -d ' ' -f 5,6 | cut -d , -f 1";
    assert!(shell(options).run().ends_with("/proc/sys ro\n/sys ro\n"));

    let settings = "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri', \
        'io.containerd.internal.v1.opt']";
    std::fs::write("containerd.toml", settings).unwrap();
    let mut containerd = command("containerd").args(["-c", "containerd.toml"]).start("containerd");
    eventually("containerd answers", || shell("test -S /run/containerd/containerd.sock").attempt());
    let image = Image::busybox("example.test/a:1").with(&built("nodekit")).archive(&["sh"]);
    command("ctr").args(["images", "import"]).arg(image).run();
    let inside = format!("nodekit --version >&2 && {options} | sort");
    let run = ["run", "--rm", "--privileged", "example.test/a:1", "a", "sh", "-c", &inside];
    assert_eq!(command("ctr").args(run).run(), "/proc/sys ro\n/sys ro\n");
    containerd.kill().and_then(|()| containerd.wait()).unwrap();
}
