//! Many clients run whole life cycles while the plugin is killed at random moments.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use csicontroller::ContentSource;
use csinode::grpc::tonic::{Code, Status};
use mountns::MountTable;
use rustix::process::{Pid, Signal, WaitOptions, kill_process};
use testkit::{Need, Rng, Test, count_from_env, scratch, wait_until};

use crate::client::{Answer, Client, Kind, MIB, at_least};
use crate::plugin::{self, Plugin};
use testkit::loops::{Detach, Thaw, attached};

const CLIENTS: u64 = 64;
const KINDS: [&str; 8] =
    ["ext4", "block", "directory", "xfs", "ext4", "block", "directory", "btrfs"];
const CHUNK: usize = 64 << 10;

pub fn tests() -> Vec<Test> {
    testkit::tests![life_cycles_survive_kills: [
        Need::Loop,
        Need::PidNamespace,
        Need::Filesystem("xfs"),
        Need::Filesystem("btrfs"),
        Need::Program("fsfreeze"),
        Need::Program("mkfs.ext4"),
        Need::Program("mkfs.xfs"),
        Need::Program("mkfs.btrfs"),
    ]]
}

#[derive(Default)]
struct Run {
    /// Odd while the plugin is being killed and started.
    generation: AtomicU64,
    is_over: AtomicBool,
    answered: AtomicU64,
    interrupted: AtomicU64,
    busy: AtomicU64,
    cycles: AtomicU64,
}

impl Run {
    /// Repeats a call for as long as a kill can explain its failure.
    #[track_caller]
    fn retry<T>(&self, call: impl Fn() -> Answer<T>) -> T {
        let mut busy = 0;
        loop {
            wait_until("the plugin is back", || self.generation.load(SeqCst).is_multiple_of(2));
            let generation = self.generation.load(SeqCst);
            match call() {
                Ok(answer) => {
                    self.answered.fetch_add(1, SeqCst);
                    return answer;
                }
                Err(_) if generation % 2 == 1 || generation != self.generation.load(SeqCst) => {
                    self.interrupted.fetch_add(1, SeqCst);
                }
                // A tool that outlived its plugin, or a child of this test before its exec, holds the mount.
                Err(status) if is_busy(&status) && busy < 20 => {
                    busy += 1;
                    self.busy.fetch_add(1, SeqCst);
                    thread::sleep(Duration::from_millis(200));
                }
                Err(status) => panic!("{:?}: {}", status.code(), status.message()),
            }
        }
    }
}

fn is_busy(status: &Status) -> bool {
    status.code() == Code::FailedPrecondition && status.message().contains("(os error 16)")
}

fn data_file(kind: Kind, target: &Path) -> PathBuf {
    if kind.0 == "block" { target.to_owned() } else { target.join("data") }
}

#[track_caller]
fn assert_holds(kind: Kind, target: &Path, synced: &[u8]) {
    let mut found = vec![0; synced.len()];
    let read = File::open(data_file(kind, target)).and_then(|it| it.read_exact_at(&mut found, 0));
    assert!(read.is_ok() && found == synced, "{kind:?} at {target:?} lost data: {read:?}");
}

fn is_attached(id: &str) -> bool {
    let file = |device: fs::DirEntry| fs::read_to_string(device.path().join("loop/backing_file"));
    let mut files = fs::read_dir("/sys/block").unwrap().flatten().flat_map(file);
    files.any(|path| path.starts_with(scratch().join("data").join(id).to_str().unwrap()))
}

/// Checks that a clone or a restored volume has exactly what its source had, and deletes it.
fn check_copy(run: &Run, client: &Client, id: &str, kind: Kind, home: &Path, synced: &[u8]) {
    let (staging, target) = (home.join("s2"), home.join("copy"));
    run.retry(|| client.stage(id, kind, &staging));
    run.retry(|| client.publish(id, kind, &staging, &target, false));
    let later = if kind.0 == "block" { CHUNK } else { 0 };
    assert_holds(kind, &target, &[synced, &vec![0; later]].concat());
    if kind.0 != "block" {
        assert_eq!(fs::metadata(data_file(kind, &target)).unwrap().len(), synced.len() as u64);
    }
    run.retry(|| client.unpublish(id, &target));
    run.retry(|| client.unstage(id, &staging));
    run.retry(|| client.delete(id));
}

/// A volume from creation to deletion. It is staged three times, and must keep what was synced.
/// While it is mounted, it is copied to a snapshot or a clone, which must outlive it.
fn life_cycle(run: &Run, client: &Client, name: &str, kind: Kind, rng: &mut Rng) {
    let home = scratch().join("work").join(name);
    let [staging, second, writer, reader] =
        ["s1", "s2", "writer", "reader"].map(|it| home.join(it));
    [&staging, &second].into_iter().for_each(|path| fs::create_dir_all(path).unwrap());
    let volume = run.retry(|| client.create(kind.request(name)));
    let (id, mut synced) = (volume.id(), Vec::new());
    let (takes_snapshot, copy_name, mut copy) = (rng.bool(), format!("{name}-copy"), None);
    for round in 0..3 {
        run.retry(|| client.stage(id, kind, &staging));
        run.retry(|| client.publish(id, kind, &staging, &writer, false));
        assert!(mountns::is_mount_point(&writer).unwrap());
        assert_eq!(is_attached(id), kind.0 != "directory");
        let file =
            File::options().write(true).create(true).truncate(false).open(data_file(kind, &writer));
        let (file, mut chunk) = (file.unwrap(), vec![0; CHUNK]);
        rng.fill(&mut chunk);
        file.write_all_at(&chunk, synced.len() as u64).and_then(|()| file.sync_all()).unwrap();
        drop(file);
        synced.extend(chunk);
        assert_holds(kind, &writer, &synced);

        if round == 1 {
            run.retry(|| client.stage(id, kind, &second));
            run.retry(|| client.publish(id, kind, &second, &reader, true));
            assert_holds(kind, &reader, &synced);
            let opened = File::options().write(true).open(data_file(kind, &reader));
            assert!(opened.and_then(|file| file.write_all_at(b"x", 0)).is_err(), "{kind:?}");
            run.retry(|| client.unpublish(id, &reader));
            run.retry(|| client.unstage(id, &second));
        }
        if round == 1 {
            copy = Some(if takes_snapshot {
                let snapshot = run.retry(|| client.snapshot(name, id));
                assert!(snapshot.is_ready());
                snapshot.id().to_owned()
            } else {
                let request =
                    kind.request(&copy_name).with_source(ContentSource::Volume(id.into()));
                run.retry(|| client.create(request.clone())).id().to_owned()
            });
        }
        // Growing mounted ext4 takes a capability that containers often lack.
        if round == 1 && kind.0 != "ext4" {
            let size = volume.capacity_bytes() + 64 * MIB;
            run.retry(|| client.grow(id, size));
            assert_eq!(run.retry(|| client.expand(id, &writer, size)), size);
        }
        let condition = run.retry(|| client.stats(id, &writer)).volume_condition.unwrap();
        assert!(!condition.abnormal, "{}", condition.message);
        run.retry(|| client.unpublish(id, &writer));
        run.retry(|| client.unstage(id, &staging));
        assert!(!is_attached(id), "{kind:?} is attached after its last unstage");
    }
    run.retry(|| client.delete(id));
    let mut copy = copy.unwrap();
    if takes_snapshot {
        let larger = at_least(volume.capacity_bytes() + 32 * MIB);
        let source = ContentSource::Snapshot(copy.clone());
        let request = kind.request(&copy_name).with_source(source).with_capacity_range(larger);
        let restored = run.retry(|| client.create(request.clone()));
        run.retry(|| client.delete_snapshot(&copy));
        copy = restored.id().to_owned();
    }
    check_copy(run, client, &copy, kind, &home, &synced[..2 * CHUNK]);
    // These fail if a mount, a target or a staged device is left.
    [&staging, &second, &home].into_iter().for_each(|path| fs::remove_dir(path).unwrap());
    run.cycles.fetch_add(1, SeqCst);
}

/// The programs that the plugin is running.
fn tools_of(plugin: Pid) -> Vec<Pid> {
    let pids = fs::read_dir("/proc").unwrap().flatten();
    let child = |entry: fs::DirEntry| {
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let parent: i32 = stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?;
        Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)
            .filter(|_| parent == plugin.as_raw_pid())
    };
    pids.filter_map(child).collect()
}

fn life_cycles_survive_kills() {
    let (kills, seed) = (count_from_env("NODEKIT_KILLS", 36), count_from_env("NODEKIT_SEED", 7));
    let (_detach, run, mounts) = (Detach, Run::default(), MountTable::current().unwrap().len());
    let (_thaw, mut plugin, mut rng) =
        (Thaw, Plugin::start(&["--max-formats", "8"]), Rng::with_seed(seed));
    let (mut tools_killed, mut tools_spared) = (0, 0);
    let _plugin = thread::scope(|scope| {
        let work = |number: u64| {
            let (client, mut rng) =
                (Client::new(plugin::socket()), Rng::with_seed(seed ^ number << 32));
            for cycle in (0..).take_while(|_| !run.is_over.load(SeqCst)) {
                let kind = Kind(KINDS[(number + cycle) as usize % KINDS.len()]);
                life_cycle(&run, &client, &format!("{number}-{cycle}"), kind, &mut rng);
            }
        };
        let clients: Vec<_> =
            (0..CLIENTS).map(|number| scope.spawn(move || work(number))).collect();
        let has_failed = || clients.iter().any(|client| client.is_finished());
        for _ in (0..kills).take_while(|_| !has_failed()) {
            // Counted in calls, so that a slow machine gets as far between kills as a fast one.
            let due = run.answered.load(SeqCst) + rng.u64(0..80);
            wait_until("calls are answered", || run.answered.load(SeqCst) >= due || has_failed());
            thread::sleep(Duration::from_micros(rng.u64(0..20_000)));
            run.generation.fetch_add(1, SeqCst);
            // Alone, its tools outlive it. With its container, they die too.
            let tools = tools_of(plugin.pid());
            if rng.bool() {
                kill_process(plugin.pid(), Signal::KILL).unwrap();
                tools_killed +=
                    tools.iter().filter(|it| kill_process(**it, Signal::KILL).is_ok()).count();
            } else {
                tools_spared += tools.len();
            }
            drop(plugin);
            while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
            plugin = Plugin::start(&["--max-formats", "8"]);
            run.generation.fetch_add(1, SeqCst);
        }
        run.is_over.store(true, SeqCst);
        plugin
    });
    println!(
        "{kills} kills, with {tools_killed} tools killed and {tools_spared} left running: {:?} life \
         cycles, {:?} calls answered, {:?} interrupted, {:?} busy, {} filesystems thawed at a start",
        run.cycles,
        run.answered,
        run.interrupted,
        run.busy,
        plugin::log().matches("[thawed]").count()
    );
    assert!(run.interrupted.load(SeqCst) >= kills && run.cycles.load(SeqCst) >= CLIENTS);
    assert_eq!(attached(), [""; 0]);
    assert_eq!(MountTable::current().unwrap().len(), mounts);
    for directory in ["work", "data"] {
        assert_eq!(fs::read_dir(directory).unwrap().count(), 0, "{directory}");
    }
}
