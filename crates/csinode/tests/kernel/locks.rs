//! Keeping hold of a volume and of its device. Two nodes share nothing, just as two processes do.

use std::sync::{Arc, Barrier, mpsc};
use std::time::Instant;
use std::{fs, thread};

use csinode::*;
use testkit::{Test, after};

use crate::rig::*;
use testkit::loops::{Detach, attached};

pub fn tests() -> Vec<Test> {
    let mut tests = testkit::tests![
        of_two_nodes_one_publishes_for_a_single_writer,
        a_deletion_and_a_stage_take_turns,
        a_deleted_lock_directory_does_not_stop_an_unpublish,
    ];
    tests.extend(on_loops(testkit::tests![a_device_that_passed_to_another_volume_is_not_mounted]));
    tests
}

fn of_two_nodes_one_publishes_for_a_single_writer() {
    directory("v.dir");
    let request = Request::new("v", Capability::mount(AccessMode::SingleNodeSingleWriter));
    let start = Barrier::new(2);
    let publish = |target| {
        start.wait();
        node().staging(false).publish(&request, at(target), soon())
    };
    for _ in 0..300 {
        let (one, other) = thread::scope(|scope| {
            let other = scope.spawn(|| publish("b"));
            (publish("a"), other.join().unwrap())
        });
        let (winner, loser) = if one.is_ok() { ("a", other) } else { ("b", one) };
        refused(loser, ErrorKind::Precondition, "second-target");
        node().staging(false).unpublish("v", at(winner), soon()).unwrap();
    }
}

fn a_deletion_and_a_stage_take_turns() {
    let (source, gate) = (directory("v.dir"), Arc::new(Barrier::new(2)));
    let (new, staging) = (|| node().lock_directory(directory("locks")), directory("s"));
    let (inside, (sender, result)) = (gate.clone(), mpsc::channel());
    let (deleting, doomed) = (new(), source.clone());
    thread::spawn(move || {
        let delete = move || {
            let _ = [inside.wait(), inside.wait()];
            fs::remove_dir(&doomed).map_err(|error| Error::io("delete", &doomed, error))
        };
        sender.send(deleting.delete("v", soon(), delete))
    });
    gate.wait();
    refused(new().stage(&writer("v"), &staging, after(0.1)), ErrorKind::StillRunning, "");
    directory("w.dir");
    new().stage(&writer("w"), directory("other"), soon()).unwrap();
    gate.wait();
    result.recv().unwrap().unwrap();
    refused(new().stage(&writer("v"), &staging, soon()), ErrorKind::NotFound, "");
    refused(new().delete("w", soon(), || panic!("deleted")), ErrorKind::Busy, "volume-in-use");
    let no_locate = Node::new(Always(Source::Directory(at("w.dir"))));
    refused(no_locate.delete("w", soon(), || panic!("deleted")), ErrorKind::Unsupported, "");
}

fn a_deleted_lock_directory_does_not_stop_an_unpublish() {
    let (_, node) = (directory("v.dir"), node().staging(false).lock_directory(directory("locks")));
    node.publish(&writer("v"), at("t"), soon()).unwrap();
    fs::remove_dir("locks").unwrap();
    twice(|| node.unpublish("v", at("t"), soon()));
}

/// Its `attach` gives the device of the volume `w`, as if `v`'s had been detached and its number reused
/// just before the call returned.
struct Overtaken;

impl Driver for Overtaken {
    fn attach(&self, _: &Request, deadline: Instant) -> Result<Source> {
        Local.attach(&writer("w"), deadline)
    }

    fn locate(&self, id: &str, deadline: Instant) -> Result<Location> {
        Local.locate(id, deadline)
    }
}

fn a_device_that_passed_to_another_volume_is_not_mounted() {
    let (_detach, node) = (Detach, Node::new(Overtaken).host(Host::Here));
    let [_, other] = [image("v", 16), image("w", 16)];
    for request in [writer("v"), raw("v")] {
        refused(
            node.stage(&request, directory("s"), soon()),
            ErrorKind::Unavailable,
            "device-changed",
        );
    }
    assert!(fs::read(other).unwrap().iter().all(|byte| *byte == 0) && attached().len() == 1);
}
