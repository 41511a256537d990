//! The fault sweep: each call on each kind of volume, with each of its system calls failing in turn.

use std::cell::Cell;
use std::fs::{self, File};

use csinode::*;
use testkit::{Test, Trial, open_descriptors, sweep_faults};

use crate::rig::*;
use crate::scene::Call::*;
use crate::scene::{Call, Kind, Volume, state};
use testkit::loops::Detach;

pub fn tests() -> Vec<Test> {
    let mut tests = Vec::new();
    for kind in Kind::ALL {
        let mut add = |name: &str, body: fn(Kind)| {
            tests.push(kind.test(format!("failing::{kind:?}::{name}"), move || body(kind)));
        };
        add("publish", |kind| Sweep::new(kind).run(&[Stage, Unpublish], Publish));
        add("stats", |kind| Sweep::new(kind).run(&[Stage, Publish], Stats));
        add("expand", expand);
        add("unpublish", |kind| Sweep::new(kind).run(&[Stage, Publish], Unpublish));
        add("unstage", |kind| Sweep::new(kind).run(&[Stage, Publish, Unpublish], Unstage));
        if kind == Kind::RawForReader {
            add("first_publish", |kind| {
                Sweep::new(kind).run(&[Unpublish, Unstage, Stage], Publish)
            });
            continue;
        }
        add("stage", |kind| Sweep::new(kind).run(&[Unstage], Stage));
        add("delete_in_use", delete_in_use);
        if kind.filesystem().is_some() {
            add("format", format);
        }
        if matches!(kind, Kind::Directory | Kind::Ext4 | Kind::Raw) {
            add("publish_with_no_staging", |kind| Sweep::unstaged(kind).run(&[Unpublish], Publish));
            add("unpublish_with_no_staging", |kind| {
                Sweep::unstaged(kind).run(&[Publish], Unpublish)
            });
            add("unstage_once_deleted", unstage_once_deleted);
        }
    }
    let stage = || Sweep::new(Kind::Daemon).run(&[Unstage], Stage);
    tests.push(Kind::Daemon.test("failing::daemon::stage".into(), stage));
    tests.push(Kind::Raw.test("failing::raw::delete".into(), delete));
    tests.push(
        Kind::Ext4.test("failing::ext4::stage_beside_a_reader".into(), stage_beside_a_reader),
    );
    tests
}

struct Sweep {
    volume: Volume,
    written: Cell<u64>,
    /// Another volume, which stays published.
    bystander: (Volume, Cell<u64>),
    /// The state after the call, when nothing fails.
    expected: Option<Vec<String>>,
    _detach: Detach,
}

impl Sweep {
    fn new(kind: Kind) -> Self {
        let _detach = Detach;
        let bystander = (Volume::new(Kind::Raw, "bystander", "", ""), Cell::new(0));
        bystander.0.must(&[Stage, Publish]);
        let (volume, written) = (Volume::new(kind, "v", "", ""), Cell::new(0));
        volume.must(&[Stage]);
        volume.check_data(&written);
        Self { volume, written, bystander, expected: None, _detach }
    }

    fn unstaged(kind: Kind) -> Self {
        let sweep = Self::new(kind);
        sweep.volume.must(&[Unstage]);
        Self { volume: sweep.volume.without_staging(), ..sweep }
    }

    fn run(mut self, first: &[Call], call: Call) {
        sweep_faults(|trial| {
            self.volume.must(first);
            self.volume.check_data(&self.written);
            self.try_once(trial, |volume| volume.call(call, soon()));
            self.volume.check_data(&self.written);
        });
        let is_published = mountns::is_mount_point(&self.volume.target).unwrap();
        assert_eq!(is_published, matches!(call, Publish | Stats));
        self.volume.must(&[Stage, Publish]);
        self.volume.check_data(&self.written);
        self.end();
    }

    /// Makes the call with the trial's fault and then without, and says whether the first succeeded.
    fn try_once(&mut self, trial: &Trial, call: impl Fn(&Volume) -> Result<()> + Sync) -> bool {
        let (before, volume) = (state(), &self.volume);
        let result = trial.run(|| call(volume));
        let after = state();
        let of_bystander = |state: &[String]| -> Vec<String> {
            state.iter().filter(|line| line.contains("bystander")).cloned().collect()
        };
        assert_eq!(of_bystander(&after), of_bystander(&before), "{result:?}");
        match &result {
            Ok(()) => assert_eq!(&after, self.expected.get_or_insert(after.clone()), "an OK"),
            Err(error) if error.not_undone().is_empty() => assert_eq!(after, before, "{error}"),
            Err(_) => {}
        }
        assert!(result.is_ok() || trial.was_disturbed(), "{result:?}");
        call(volume).unwrap_or_else(|again| panic!("the retry gave {again}, after {result:?}"));
        assert_eq!(Some(state()), self.expected, "the retry, after {result:?}");
        self.bystander.0.check_data(&self.bystander.1);
        result.is_ok()
    }

    fn end(self) {
        for volume in [&self.volume, &self.bystander.0] {
            volume.must(&[Unpublish, Unstage]);
        }
        let is_left = |line: &String| line.starts_with("loop") || line.contains("-target");
        assert!(!state().iter().any(is_left), "{:?}", state());
        // The sweep's supervisors end by themselves.
        testkit::wait_until("no descriptor is left open", || open_descriptors() < 8);
    }
}

fn format(kind: Kind) {
    let mut sweep = Sweep::new(kind);
    sweep_faults(|trial| {
        sweep.volume.must(&[Unstage]);
        sweep.volume.destroy().unwrap();
        sweep.volume.create();
        sweep.try_once(trial, |volume| volume.call(Stage, soon()));
        sweep.volume.check_data(&Cell::new(0));
        assert!(!has_marks(&sweep.volume.storage()));
    });
    sweep.end();
}

fn expand(kind: Kind) {
    let mut sweep = Sweep::new(kind);
    sweep.volume.must(&[Publish]);
    let total = |volume: &Volume| {
        volume.node.stats(&volume.id, &volume.target, soon()).unwrap().bytes().unwrap().total()
    };
    // Mounted ext4 grows only with a capability that containers lack.
    let grows = !matches!(kind, Kind::Directory | Kind::Share | Kind::Ext4);
    sweep_faults(|trial| {
        let before = total(&sweep.volume);
        if grows {
            let image = File::options().write(true).open(sweep.volume.storage()).unwrap();
            image.set_len(image.metadata().unwrap().len() + 4 * MIB).unwrap();
        }
        let (sender, totals) = std::sync::mpsc::channel();
        sweep.try_once(trial, |volume| {
            volume.call(Expand, soon())?;
            sender.send(size_seen(volume)).unwrap();
            Ok(())
        });
        let after = total(&sweep.volume);
        assert!(!grows || after > before, "{before} bytes, then {after}");
        let sizes: Vec<_> = totals.try_iter().flatten().collect();
        assert!(sizes.iter().all(|size| Some(size) == sizes.last()), "an OK left {sizes:?}");
        sweep.volume.check_data(&sweep.written);
    });
    sweep.end();
}

/// `None` if the fault keeps it from being measured.
fn size_seen(volume: &Volume) -> Option<u64> {
    let stats = volume.node.stats(&volume.id, &volume.target, soon()).ok()?;
    Some(stats.bytes()?.total())
}

fn delete_in_use(kind: Kind) {
    let mut sweep = Sweep::new(kind);
    sweep_faults(|trial| {
        sweep.try_once(trial, |volume| match volume.call(Delete, soon()) {
            Ok(()) => panic!("a volume that is staged was deleted"),
            Err(error) if error.kind() == ErrorKind::Busy => Ok(()),
            Err(error) => Err(error),
        });
        sweep.volume.check_data(&sweep.written);
    });
    sweep.end();
}

/// A killed stage has left the volume attached.
fn delete() {
    let mut sweep = Sweep::new(Kind::Raw);
    sweep.volume.must(&[Unstage]);
    sweep_faults(|trial| {
        sweep.volume.create();
        LoopDevice::attach(sweep.volume.storage(), soon()).unwrap();
        sweep.try_once(trial, |volume| volume.call(Delete, soon()));
        assert!(!sweep.volume.storage().exists());
    });
    sweep.end();
}

fn unstage_once_deleted(kind: Kind) {
    let mut sweep = Sweep::new(kind);
    sweep_faults(|trial| {
        sweep.volume.destroy().unwrap();
        sweep.try_once(trial, |volume| volume.call(Unstage, soon()));
        assert!(state().iter().all(|line| !line.contains("deleted")), "{:?}", state());
        sweep.volume.create();
        sweep.volume.must(&[Stage]);
    });
    sweep.end();
}

/// The filesystem itself is read-only until the writer comes, and again if the writer fails.
fn stage_beside_a_reader() {
    let mut sweep = Sweep::new(Kind::Ext4);
    let (id, path) = (sweep.volume.id.clone(), directory("reader"));
    sweep_faults(|trial| {
        sweep.volume.must(&[Unstage]);
        node().stage(&reader(&id), &path, soon()).unwrap();
        sweep.try_once(trial, |volume| volume.call(Stage, soon()));
        sweep.volume.check_data(&sweep.written);
        assert!(fs::write(path.join("file"), "").is_err());
        node().unstage(&id, &path, soon()).unwrap();
    });
    sweep.end();
}
