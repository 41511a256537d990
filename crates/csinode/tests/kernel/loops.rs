//! Loop devices.

use std::collections::HashSet;
use std::fs::{self, File};
use std::thread;

use csinode::{ErrorKind, LoopDevice, Outcome};
use testkit::{Test, after, sh, sweep_faults};

use crate::rig::*;
use testkit::loops::{Detach, attached};

pub fn tests() -> Vec<Test> {
    on_loops(testkit::tests![
        racers_get_one_device_for_each_file,
        a_device_is_found_by_inode_whoever_attached_it,
        a_stale_handle_never_detaches_another_file,
        a_held_device_names_its_holder_and_can_be_kept,
        a_missing_node_is_made,
        what_cannot_be_attached_is_refused,
        a_failed_search_never_says_that_there_is_no_device,
        a_view_is_named_as_the_holder,
    ])
}

fn racers_get_one_device_for_each_file() {
    let _detach = Detach;
    let files: Vec<_> = (0..8).map(|number| image(&number.to_string(), 1)).collect();
    let devices: Vec<_> = thread::scope(|scope| {
        let racers = files
            .iter()
            .cycle()
            .take(32)
            .map(|file| scope.spawn(move || LoopDevice::attach(file, soon())));
        racers.collect::<Vec<_>>().into_iter().map(|racer| racer.join().unwrap().unwrap()).collect()
    });
    assert!(devices.chunks(8).all(|round| round == &devices[..8]));
    assert_eq!(devices.iter().map(LoopDevice::path).collect::<HashSet<_>>().len(), 8);
    assert_eq!(attached().len(), 8);
}

fn a_device_is_found_by_inode_whoever_attached_it() {
    let (_detach, file) = (Detach, image("v", 1));
    assert_eq!(LoopDevice::find(&file).unwrap(), None);
    let path = sh("losetup --find --show v.img");
    fs::hard_link(&file, "other name").unwrap();
    let device = LoopDevice::attach("other name", soon()).unwrap();
    assert_eq!(device.path().as_os_str(), path.trim());
    image("v", 3);
    device.refresh_size().unwrap();
    assert_eq!(sh(&format!("blockdev --getsize64 {path}")), format!("{}\n", 3 * MIB));
}

fn a_stale_handle_never_detaches_another_file() {
    let _detach = Detach;
    let old = LoopDevice::attach(image("old", 1), soon()).unwrap();
    assert_eq!(old.detach(soon()).unwrap(), Outcome::Changed);
    // It most likely takes the same number.
    let new = LoopDevice::attach(image("new", 1), soon()).unwrap();
    assert_eq!(old.detach(soon()).unwrap(), Outcome::Unchanged);
    assert_eq!(LoopDevice::find(image_of("new")).unwrap(), Some(new));
}

fn a_held_device_names_its_holder_and_can_be_kept() {
    let (_detach, file) = (Detach, image("v", 1));
    let device = LoopDevice::attach(&file, soon()).unwrap();
    let held = File::open(device.path()).unwrap();
    let error = refused(device.detach(soon()), ErrorKind::Busy, "device-busy");
    assert!(error.to_string().contains(&format!("pid {}", std::process::id())), "{error}");
    assert_eq!(LoopDevice::attach(&file, soon()).unwrap(), device);
    drop(held);
    assert_eq!(LoopDevice::find(&file).unwrap(), Some(device));
}

/// As in a container whose `/dev` was copied when it started.
fn a_missing_node_is_made() {
    let _detach = Detach;
    sh(
        "mkdir dev; mount -t tmpfs dev dev; cp -a /dev/null /dev/loop-control dev; mount --bind dev /dev",
    );
    let device = LoopDevice::attach(image("v", 1), soon()).unwrap();
    assert_eq!(fs::read(device.path()).unwrap().len() as u64, MIB);
    device.detach(soon()).unwrap();
}

fn what_cannot_be_attached_is_refused() {
    let _detach = Detach;
    sh("mkfifo fifo; touch empty");
    for path in ["fifo", "empty", "."] {
        refused(LoopDevice::attach(path, after(5.0)), ErrorKind::InvalidInput, "");
    }
    image("v", 1);
    sh("losetup --find --read-only v.img");
    refused(LoopDevice::attach("v.img", soon()), ErrorKind::Busy, "device-busy");
}

/// The file has a new name each time, so that nothing is remembered of it. Under the second name that
/// a hard link gives it, the devices must be asked one by one.
fn a_failed_search_never_says_that_there_is_no_device() {
    let _detach = Detach;
    let device = LoopDevice::attach(image("0", 1), soon()).unwrap();
    fs::hard_link(image_of("0"), "link").unwrap();
    let mut round = 0;
    for by_link in [false, true] {
        sweep_faults(|trial| {
            fs::rename(image_of(&round.to_string()), image_of(&(round + 1).to_string())).unwrap();
            round += 1;
            let file = if by_link { at("link") } else { image_of(&round.to_string()) };
            let (found, again) =
                trial.run(|| (LoopDevice::find(&file), LoopDevice::attach(&file, soon())));
            assert!(found.ok().is_none_or(|found| found.as_ref() == Some(&device)));
            assert!(again.ok().is_none_or(|again| again == device));
        });
    }
}

fn a_view_is_named_as_the_holder() {
    let (_detach, node) = (Detach, node().staging(false));
    let file = image("v", 1);
    node.publish(&raw("v").read_only(true), at("t"), soon()).unwrap();
    let view = attached().remove(0);
    let detached = LoopDevice::find(file).unwrap().unwrap().detach(after(0.2));
    let error = refused(detached, ErrorKind::Busy, "device-busy");
    assert!(error.to_string().contains(&format!("read-only loop device {view} ")), "{error}");
}
