//! Dead and hung volumes.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Mutex;
use std::time::Instant;
use std::{fs, thread};

use mountns::{Health, Mount};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Report, Severity};
use rustix::io::Errno;

use super::host::Host;
use super::wording::{self, Named};

/// How many filesystems are asked at once.
const PROBES: usize = 16;

/// These answer `stat` from memory, so they need no process to be stuck in.
const LOCAL: [&str; 9] =
    ["ext2", "ext3", "ext4", "xfs", "btrfs", "tmpfs", "devtmpfs", "squashfs", "erofs"];

enum State {
    Well,
    Dead,
    Hung,
    Unknown(String),
}

pub(super) fn on_host(root: &str, path: &Path) -> OsString {
    [root.as_ref(), path.as_os_str()].into_iter().collect()
}

fn ask_local(path: OsString) -> State {
    let Err(error) = fs::metadata(path) else { return State::Well };
    match Errno::from_io_error(&error) {
        // The device has gone, or the filesystem has shut down or is corrupt. Any other error is
        // about the caller or the path.
        Some(
            Errno::IO
            | Errno::NODEV
            | Errno::NXIO
            | Errno::STALE
            | Errno::UCLEAN
            | Errno::BADMSG
            | Errno::SHUTDOWN,
        ) => State::Dead,
        _ => State::Unknown(error.to_string()),
    }
}

pub(super) fn check<'t>(host: &Host<'t>, root: &str, deadline: Instant) -> Report {
    // One question for each filesystem, however often it is mounted.
    let mut filesystems: BTreeMap<_, (Mount<'t>, Vec<Named<'t>>)> = BTreeMap::new();
    for (mount, reading) in host.volumes().filter(|(mount, _)| mount.covered_by().is_none()) {
        filesystems
            .entry(mount.device())
            .or_insert((mount, Vec::new()))
            .1
            .push((mount.mount_point(), reading));
    }
    let is_local = |(mount, _): &(Mount<'_>, _)| LOCAL.iter().any(|name| mount.fs_type() == *name);
    let (local, remote): (Vec<_>, Vec<_>) = filesystems.into_values().partition(is_local);

    // No filesystem is called hung on less than a fair share of the time.
    let share = deadline.saturating_duration_since(Instant::now()) / 3;
    let ask_remote = |path| match Instant::now() + share {
        due if due > deadline => State::Unknown("the time ran out".to_owned()),
        due => match Health::probe(path, due) {
            Ok(Health::Healthy) => State::Well,
            Ok(Health::Hung) => State::Hung,
            Ok(Health::Broken { .. }) => State::Dead,
            Ok(_) => State::Unknown("it was unmounted meanwhile".to_owned()),
            Err(error) => State::Unknown(error.to_string()),
        },
    };
    let (workers, queue) = (remote.len().min(PROBES), Mutex::new(remote.into_iter()));
    let next = || queue.lock().ok()?.next();
    let work = || -> Vec<_> {
        let ask = |(mount, volumes): (Mount<'_>, _)| {
            (ask_remote(on_host(root, mount.mount_point())), volumes)
        };
        std::iter::from_fn(next).map(ask).collect()
    };
    let answers = thread::scope(|scope| {
        let workers: Vec<_> =
            (0..workers).flat_map(|_| thread::Builder::new().spawn_scoped(scope, work)).collect();
        let ask = |(mount, volumes): (Mount<'_>, _)| {
            (ask_local(on_host(root, mount.mount_point())), volumes)
        };
        let mut answers: Vec<_> = local.into_iter().map(ask).chain(work()).collect();
        for worker in workers {
            answers.extend(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        answers
    });
    report(answers)
}

fn report(answers: Vec<(State, Vec<Named<'_>>)>) -> Report {
    let (mut dead, mut hung, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
    for (state, volumes) in answers {
        match state {
            State::Well => {}
            State::Dead => dead.extend(volumes),
            State::Hung => hung.extend(volumes),
            State::Unknown(why) => unknown.extend(volumes.first().map(|(path, _)| (*path, why))),
        }
    }
    let faults = [
        (
            dead,
            "volume-broken",
            "has gone",
            "restart the plugin and the workload, so that it is mounted afresh; first",
        ),
        (
            hung,
            "volume-hung",
            "does not answer",
            "bring it back; if it is gone for good, stop the workload and",
        ),
    ];
    let finding = |(mut volumes, code, how, fix): (Vec<Named<'_>>, _, _, _)| {
        volumes.sort_by_key(|(path, _)| *path);
        let unmount = wording::commands("nodekit unmount", volumes.iter().map(|(path, _)| *path));
        let message = format!("the server or device {how} for {}", wording::list(&volumes));
        let finding = Finding::new(Severity::Error, code, message)
            .with_fix(format!("{fix} remove the mount:{unmount}"));
        wording::about(finding, &volumes)
    };
    let mut report: Report =
        faults.into_iter().filter(|fault| !fault.0.is_empty()).map(finding).collect();
    if let Some((path, why)) = unknown.first() {
        let (count, path) = (unknown.len(), printable(path));
        report.push_unchecked(format!("the health of {count} volume(s), such as {path}: {why}"));
    }
    report
}
