//! Hung-server sweeps: a FUSE server stops just before each system call of a call in turn.

use std::process::{Command, Stdio};
use std::time::Instant;
use std::{fs, thread};

use mountns::{Api, Bind, ErrorKind, Filesystem, Holders, MountStatus, Outcome, Result, Unmount};
use testkit::{Bindfs, DeafFuse, Fixture, Need, Test, after, sweep_moments, wait_until};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    let tests = testkit::tests![
        above_the_target_of_a_bind,
        above_the_target_of_a_filesystem,
        above_the_target_of_an_unmount,
        under_the_source,
        inside_a_recursive_source,
        under_an_unrelated_mount,
        a_hung_tree_is_removed_by_force,
        a_deaf_server_delays_only_its_own_calls,
        a_hung_replacement_delays_no_sibling,
    ];
    let needs = [Need::Fuse, BINDFS, STATMOUNT, Need::PidNamespace];
    tests.into_iter().map(|test| needs.into_iter().fold(test, Test::needs)).collect()
}

/// A fixture with a server at `w/tree/fuse`, in which `inner` is a mount.
fn node() -> (Fixture, Bindfs) {
    let fixture = Fixture::new(
        "volume src; volume src/sub; volume tree; mount -n --make-rshared .
        mkdir -p share/src share/inner; echo served >share/src/data",
    );
    let server = Bindfs::uncached("w/share", "w/tree/fuse");
    Bind::new("w/src/sub").ensure("w/tree/fuse/inner").unwrap();
    (fixture, server)
}

/// Makes every kind of call on other targets. Were one to wait for the server, it would fail.
fn work_elsewhere() {
    let deadline = after(60.0);
    for (source, target) in [("w/src", "w/other"), ("w/src/data", "w/other-file")] {
        let bind = Bind::new(source).recursive(true).create_target(true);
        assert!(bind.ensure_within(target, deadline).unwrap().is_changed());
        bind.replace(target).unwrap();
        let unmount = Unmount::new().recursive(true).remove_target(true);
        assert!(unmount.ensure_within(target, deadline).unwrap().is_changed());
    }
    Filesystem::tmpfs().create_target(true).ensure("w/other", deadline).unwrap();
    Unmount::new().remove_target(true).ensure_within("w/other", deadline).unwrap();
}

/// Sweeps a call that has to ask the server. `mounted` is a mount point that it leaves or removes.
fn sweep_blocked(call: impl Fn(Instant) -> Result<Outcome> + Sync, mounted: (&str, bool)) {
    sweep_moments(|trial| {
        let (_world, server) = node();
        if let Err(error) = trial.run_with(server.stopper(), || call(after(0.3))) {
            let is_late = matches!(error.kind(), ErrorKind::StillRunning | ErrorKind::TimedOut);
            assert!(is_late, "{error}");
        }
        work_elsewhere();
        server.resume();
        call(after(60.0)).unwrap();
        let count = mounts().iter().filter(|point| *point == mounted.0).count();
        assert_eq!(count, usize::from(mounted.1));
    });
}

/// Sweeps a call that has no need of the server, and so must succeed.
fn sweep_unaffected(call: impl Fn(Instant) + Sync) {
    sweep_moments(|trial| {
        let (_world, server) = node();
        // A search for holders comes across this process.
        let mut user = Command::new("cat");
        user.current_dir("w/tree/fuse/src").stdin(Stdio::piped());
        let mut user = user.spawn().unwrap();
        trial.run_with(server.stopper(), || call(after(60.0)));
        work_elsewhere();
        server.resume();
        user.wait().unwrap();
    });
}

fn above_the_target_of_a_bind() {
    let (bind, target) = (Bind::new("w/src").create_parents(true), "w/tree/fuse/a/dst");
    sweep_blocked(|deadline| bind.ensure_within(target, deadline), (target, true));
}

fn above_the_target_of_a_filesystem() {
    let (tmpfs, target) = (Filesystem::tmpfs().create_target(true), "w/tree/fuse/dst");
    sweep_blocked(|deadline| tmpfs.ensure(target, deadline), (target, true));
}

fn above_the_target_of_an_unmount() {
    let (unmount, target) = (Unmount::new().remove_target(true), "w/tree/fuse/inner");
    sweep_blocked(|deadline| unmount.ensure_within(target, deadline), (target, false));
}

/// The target is a file, so the call locks the directory that holds the other targets too.
fn under_the_source() {
    let bind = Bind::new("w/tree/fuse/src/data").create_target(true);
    sweep_blocked(|deadline| bind.ensure_within("w/dst", deadline), ("w/dst", true));
}

fn inside_a_recursive_source() {
    let bind = Bind::new("w/tree").recursive(true).read_only(true).create_target(true);
    sweep_unaffected(|deadline| {
        assert_eq!(bind.ensure_within("w/dst", deadline).unwrap(), Outcome::Changed);
        assert_eq!(bind.ensure_within("w/dst", deadline).unwrap(), Outcome::Unchanged);
        assert!(Unmount::new().lazy(true).ensure_within("w/dst", deadline).unwrap().is_changed());
    });
}

fn under_an_unrelated_mount() {
    let bind = Bind::new("w/src").create_target(true).api(Api::Classic);
    sweep_unaffected(|deadline| {
        bind.ensure_within("w/dst", deadline).unwrap();
        let _open = fs::File::open("w/dst/data").unwrap();
        refused(Unmount::new().ensure_within("w/dst", deadline), ErrorKind::Busy, "mount-busy");
        let holders = Holders::of_device(MountStatus::of("w/dst").unwrap().device(), deadline);
        assert_eq!(holders.unwrap().unseen(), 0);
    });
}

fn a_hung_tree_is_removed_by_force() {
    let unmount = Unmount::new().recursive(true).force(true);
    sweep_moments(|trial| {
        let (fixture, server) = node();
        trial.run_with(server.stopper(), || unmount.ensure_within("w/tree", after(60.0))).unwrap();
        for left in [mounts(), fixture.other().run(mounts)] {
            assert_eq!(left, ["disk", "w", "w/src", "w/src/sub"]);
        }
    });
}

fn a_deaf_server_delays_only_its_own_calls() {
    let (_world, server) = node();
    let _deaf = DeafFuse::mount("w/tree/deaf");
    server.stop();
    let stuck = [
        Bind::new("w/src").ensure_within("w/tree/deaf/dst", after(0.5)),
        Bind::new("w/tree/deaf/src").create_target(true).ensure_within("w/dst", after(0.5)),
        Unmount::new().ensure_within("w/tree/fuse/inner", after(0.5)),
    ];
    for result in stuck {
        refused(result, ErrorKind::StillRunning, "still-running");
    }
    work_elsewhere();
    Unmount::new().recursive(true).force(true).ensure_within("w/tree", after(60.0)).unwrap();
    assert_eq!(mounts(), ["disk", "w", "w/src", "w/src/sub"]);
}

fn a_hung_replacement_delays_no_sibling() {
    let _world = Fixture::new("volume src; volume dst");
    let helper = script(
        r#"touch started; until [ -e go ]; do sleep 0.05; done; mount -n -t tmpfs "$1" "$2""#,
    );
    let share = Filesystem::new("nfs", "slow").helper(helper);
    thread::scope(|scope| {
        let replacing = scope.spawn(|| share.replace("w/dst", after(200.0)));
        wait_until("the program runs", || at("started").exists());
        let elsewhere = scope.spawn(work_elsewhere).join();
        fs::write("go", "").unwrap();
        replacing.join().unwrap().unwrap();
        elsewhere.unwrap();
    });
    assert_eq!(MountStatus::of("w/dst").unwrap().source().unwrap(), "slow");
}
