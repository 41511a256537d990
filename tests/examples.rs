//! Runs the examples, which `cargo test` builds beside this program.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Output};

use testkit::Need;

fn main() {
    let built = Need::Probe("examples", || {
        example("missing_mount")
            .is_file()
            .then_some(())
            .ok_or("run `cargo test` with no --test".into())
    });
    testkit::main(testkit::tests![
        missing_mount_tells_its_story: [built],
        missing_mount_needs_no_root: [built, Need::Root, Need::UserNamespace],
        missing_mount_says_how_to_go_on: [built],
    ]);
}

fn example(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(name)
}

fn assert_three_states(output: Output) {
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    let story = [
        "predicted: no: /local/csi is covered by the later mount /local",
        "No such file or directory",
        "is a slave of the receiver's /",
        "an empty directory",
        "predicted: yes: it appears at /opt/nomad/client/csi/node/nfs/per-alloc/",
        "reads \"written in the plugin\"",
    ];
    let places: Vec<_> = story
        .iter()
        .map(|line| text.find(line).unwrap_or_else(|| panic!("{line}: {text}")))
        .collect();
    assert!(places.is_sorted(), "{text}");
}

fn missing_mount_tells_its_story() {
    assert_three_states(Command::new(example("missing_mount")).output().unwrap());
}

fn missing_mount_needs_no_root() {
    std::fs::copy(example("missing_mount"), "demo").unwrap();
    assert_three_states(Command::new("./demo").uid(65534).gid(65534).output().unwrap());
}

fn missing_mount_says_how_to_go_on() {
    testkit::deny_syscalls(&[libc::SYS_unshare], libc::EPERM);
    let output = Command::new(example("missing_mount")).output().unwrap();
    let text = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2));
    assert!(text.contains("user namespaces are forbidden") && text.contains("sudo "), "{text}");
}
