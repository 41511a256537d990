//! The sweep of hung servers: each position, each kind of volume and each call.
//!
//! The server stays stopped until the call has returned, so a call that waits for it never ends.

use std::cell::Cell;
use std::fs;

use csinode::*;
use testkit::{Bindfs, Need, Test, after, sh, sweep_moments};

use crate::rig::*;
use crate::scene::Call::*;
use crate::scene::{Call, Kind, Volume, state};
use testkit::loops::Detach;

#[derive(Clone, Copy, Debug)]
enum Position {
    AboveTarget,
    UnderSource,
}

pub fn tests() -> Vec<Test> {
    let mut tests = Vec::new();
    for kind in Kind::ALL {
        tests.push(kind.test(format!("hung::{kind:?}::unrelated"), move || unrelated(kind)));
        for position in [Position::AboveTarget, Position::UnderSource] {
            let name = format!("hung::{kind:?}::{position:?}");
            tests.push(
                kind.test(format!("{name}::before"), move || before_each_call(kind, position)),
            );
            if matches!(kind, Kind::Directory | Kind::Raw) {
                tests.push(
                    kind.test(format!("{name}::during"), move || at_each_moment(kind, position)),
                );
            }
        }
    }
    tests.into_iter().map(|test| test.needs(Need::Fuse).needs(Need::Program("bindfs"))).collect()
}

/// The server is under a mount, a bind of a device's node and a loop device that are no volume's.
fn unrelated(kind: Kind) {
    let (_detach, server) = (Detach, Bindfs::uncached("real", "remote"));
    let volume = Volume::new(kind, "v", "", "");
    let name = volume.storage().file_name().unwrap().to_str().unwrap().to_owned();
    sh(&format!(
        "mkdir secret remote/sub remote/other; mount --bind secret remote/sub
         mount -t tmpfs /dev/other remote/other
         touch remote/node; mount --bind /dev/loop-control remote/node; truncate -s 1M remote/{name}"
    ));
    let other = LoopDevice::attach(at("remote").join(name), soon()).unwrap();
    server.stop();
    let written = Cell::new(0);
    for _ in 0..2 {
        for call in Call::LIFE_CYCLE {
            volume.must(&[call]);
            volume.check_data(&written);
        }
    }
    volume.must(&[Delete]);
    server.resume();
    other.detach(soon()).unwrap();
}

struct Scene {
    server: Bindfs,
    volume: Volume,
    written: Cell<u64>,
    /// A volume that has nothing to do with the server.
    other: Volume,
}

impl Scene {
    fn new(kind: Kind, position: Position) -> Self {
        let server = Bindfs::uncached("real", "remote");
        let volume = match position {
            Position::AboveTarget => Volume::new(kind, "v", "", "remote/"),
            Position::UnderSource => Volume::new(kind, "v", "remote/", ""),
        };
        Self { server, volume, written: Cell::new(0), other: Volume::new(kind, "other", "", "") }
    }

    /// What must hold while the server is stopped, with `result` as the answer to the volume's call.
    fn check_and_resume(&self, result: Result<()>) {
        let kinds = [ErrorKind::StillRunning, ErrorKind::Unavailable, ErrorKind::TimedOut];
        assert!(result.as_ref().err().is_none_or(|it| kinds.contains(&it.kind())), "{result:?}");
        self.other.must(&Call::LIFE_CYCLE);
        self.server.resume();
        // The server counts as hung until it has answered the request of a probe that is stuck.
        let health = || mountns::Health::probe("remote", soon()).unwrap();
        testkit::wait_until("the server answers", || health() == mountns::Health::Healthy);
    }
}

/// A test that fails must still be able to detach its devices.
impl Drop for Scene {
    fn drop(&mut self) {
        self.server.resume();
        if std::thread::panicking() {
            let _ = [Unpublish, Unstage].map(|call| self.volume.call(call, after(10.0)));
        }
    }
}

fn before_each_call(kind: Kind, position: Position) {
    let (_detach, scene) = (Detach, Scene::new(kind, position));
    let start = state();
    for call in Call::LIFE_CYCLE {
        scene.server.stop();
        scene.check_and_resume(scene.volume.call(call, after(0.3)));
        scene.volume.must(&[call]);
        scene.volume.check_data(&scene.written);
    }
    assert_eq!(state(), start);
    assert!(!fs::exists(&scene.volume.target).unwrap());
}

/// The server stops just before one of the system calls of a whole life cycle.
fn at_each_moment(kind: Kind, position: Position) {
    let (_detach, scene) = (Detach, Scene::new(kind, position));
    let (start, volume) = (state(), &scene.volume);
    sweep_moments(|trial| {
        let life_cycle = || Call::LIFE_CYCLE.iter().try_for_each(|it| volume.call(*it, after(0.5)));
        scene.check_and_resume(trial.run_with(scene.server.stopper(), life_cycle));
        for call in Call::LIFE_CYCLE {
            volume.must(&[call]);
            volume.check_data(&scene.written);
        }
        assert_eq!(state(), start);
    });
}
