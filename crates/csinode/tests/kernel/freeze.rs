//! Freezing filesystems, and the cap on formats.

use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::Command;
use std::thread;

use csinode::{Contents, Disk, ErrorKind, FormatLimit, Freezer, LoopDevice};
use testkit::loops::{Detach, Thaw, thaw};
use testkit::{Need, Test, after, sh, wait_until};

use crate::rig::*;

pub fn tests() -> Vec<Test> {
    let mut tests = for_each_type("freeze::writes_wait_for_the_thaw", writes_wait_for_the_thaw);
    tests.extend(on_loops(testkit::tests![
        the_freeze_of_another_program_is_neither_taken_nor_thawed,
        a_freeze_is_thawed_only_once_its_maker_has_gone,
        a_frozen_filesystem_without_a_mount_is_reported_and_remembered,
        what_cannot_be_frozen_safely_is_refused,
        a_format_waits_for_a_place,
    ]));
    tests.into_iter().map(|test| test.needs(Need::Program("fsfreeze"))).collect()
}

/// Stages a new volume at `s`, and returns its device.
fn staged(fs_type: &str) -> PathBuf {
    let image = image("v", 300);
    node().stage(&of_type("v", fs_type), directory("s"), soon()).unwrap();
    LoopDevice::find(image).unwrap().unwrap().path().to_owned()
}

fn freezer() -> Freezer {
    Freezer::open(at("records")).unwrap()
}

fn records() -> Vec<PathBuf> {
    fs::read_dir("records").unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn codes_at_start() -> Vec<&'static str> {
    freezer().report().findings().iter().map(|finding| finding.code()).collect()
}

/// Leaves what a killed plugin does, with the record's name spelled out because releases share it.
fn abandon_a_freeze() -> String {
    let name = "records/$(cat /proc/sys/kernel/random/boot_id).$(mountpoint -d s | tr : .)";
    sh(&format!("mkdir -p records; touch {name}; fsfreeze --freeze s; printf %s {name}"))
}

fn writes_wait_for_the_thaw(fs_type: &'static str) {
    let (_detach, _thaw, device) = (Detach, Thaw, staged(fs_type));
    let frozen = freezer().freeze(&device, soon()).unwrap();
    let mut writer = Command::new("mkdir").arg("s/new").spawn().unwrap();
    let status = format!("/proc/{}/status", writer.id());
    wait_until("the write waits", || fs::read_to_string(&status).unwrap().contains("State:\tD"));
    assert!(!sh("ls s").contains("new") && records().len() == 1);
    frozen.thaw().unwrap();
    assert!(writer.wait().unwrap().success());

    drop(freezer().freeze(&device, soon()).unwrap());
    assert!(!thaw("s") && records().is_empty());
}

fn the_freeze_of_another_program_is_neither_taken_nor_thawed() {
    let (_detach, _thaw, device) = (Detach, Thaw, staged("ext4"));
    let record = abandon_a_freeze();
    let (_, number) = record.split_once('.').unwrap();
    fs::rename(&record, format!("records/{}.{number}", "0".repeat(36))).unwrap();
    refused(freezer().freeze(&device, soon()), ErrorKind::Busy, "device-busy");
    assert!(records().is_empty(), "the record of an earlier boot is removed");
    assert!(thaw("s"));

    let frozen = freezer().freeze(&device, soon()).unwrap();
    assert!(thaw("s"));
    assert_eq!(frozen.thaw().unwrap_err().kind(), ErrorKind::Unavailable);
}

fn a_freeze_is_thawed_only_once_its_maker_has_gone() {
    let (_detach, _thaw, device) = (Detach, Thaw, staged("ext4"));
    let early = freezer();
    let frozen = early.freeze(&device, soon()).unwrap();
    assert_eq!(codes_at_start(), [""; 0]);
    frozen.thaw().unwrap();

    abandon_a_freeze();
    assert_eq!(codes_at_start(), ["thawed"]);
    assert!(!thaw("s") && records().is_empty());

    // The old process dies after the new one has started.
    let old_process = fs::File::open(abandon_a_freeze()).unwrap();
    rustix::fs::flock(&old_process, rustix::fs::FlockOperation::LockExclusive).unwrap();
    assert_eq!(codes_at_start(), [""; 0]);
    drop(old_process);
    wait_until("it is thawed", || records().is_empty());
    assert!(!thaw("s"));

    // It made its freeze after the new one had started.
    abandon_a_freeze();
    early.freeze(&device, soon()).unwrap().thaw().unwrap();
    assert!(!thaw("s") && records().is_empty());
}

fn a_frozen_filesystem_without_a_mount_is_reported_and_remembered() {
    let (_detach, _thaw, device) = (Detach, Thaw, staged("ext4"));
    abandon_a_freeze();
    sh("umount s");
    let codes = std::panic::catch_unwind(codes_at_start);
    sh(&format!("mount {} s", device.display()));
    assert_eq!(codes.unwrap(), ["not-thawed"]);
    assert_eq!(codes_at_start(), ["thawed"]);
}

fn what_cannot_be_frozen_safely_is_refused() {
    let (_detach, _thaw, device) = (Detach, Thaw, staged("ext4"));
    let inside = Freezer::open(at("s/records")).unwrap();
    refused(inside.freeze(&device, soon()), ErrorKind::Precondition, "freeze-records-on-device");
    testkit::tmpfs("s");
    refused(freezer().freeze(&device, soon()), ErrorKind::Busy, "device-busy");
    sh("umount s; umount s");
    freezer().freeze(&device, soon()).unwrap().thaw().unwrap();
}

fn a_format_waits_for_a_place() {
    let (_detach, limit) = (Detach, FormatLimit::new(NonZeroUsize::MIN));
    let [first, second] = ["a", "b"].map(|id| {
        Disk::new(LoopDevice::attach(image(id, 16), soon()).unwrap().path()).format_limit(&limit)
    });
    let (began, go) = (at("began"), at("go"));
    let wait =
        format!("touch {}; until [ -e {} ]; do sleep 0.05; done", began.display(), go.display());
    stand_in("mkfs.ext4", &format!("{wait}; exit 1"));
    thread::scope(|scope| {
        let running = scope.spawn(|| first.ensure_formatted(soon()));
        wait_until("the first format has begun", || began.exists());
        wait_until("the second has waited in vain", || {
            let error = second.ensure_formatted(after(1.0)).unwrap_err();
            assert!(error.not_undone().is_empty(), "{error}");
            error.to_string().contains("waited for those of other devices")
        });
        assert_eq!(second.contents(soon()).unwrap(), Contents::Blank);
        let waiting = scope.spawn(|| second.ensure_formatted(soon()));
        fs::write(&go, "").unwrap();
        // A format that fails gives up its place too.
        for format in [running, waiting] {
            refused(format.join().unwrap(), ErrorKind::Other, "program-failed");
        }
    });
}
