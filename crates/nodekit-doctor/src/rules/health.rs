//! Broken and hung volumes. mountns classifies each mount, and this module shares out the time.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Instant;
use std::{panic, thread};

use mountns::shared::{Diagnosis, MountFacts, is_local};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Report, Severity};

use crate::host::{Host, HostRoot};
use crate::messages::{self, VolumePath};

/// The number of threads that probe filesystems with a server.
const MAX_THREADS: usize = 16;

/// The diagnosis of some volumes, or the reason why there is none.
type Answer<'t> = (Result<Diagnosis, String>, Vec<VolumePath<'t>>);

pub(crate) fn check<'t>(host: &Host<'t>, root: &HostRoot, deadline: Instant) -> Report {
    // A server is asked once, however often its filesystem is mounted. But one bind mount can lose
    // its source while the others work, and each device node on devtmpfs is a volume of its own.
    let mut groups = BTreeMap::new();
    for (mount, parsed) in host.visible_volumes() {
        let is_separate = mount.is_deleted() || is_local(mount.fs_type());
        let key = (mount.device(), is_separate.then(|| mount.root().as_os_str()));
        let (_, volumes) =
            groups.entry(key).or_insert_with(|| (MountFacts::from_row(mount), Vec::new()));
        volumes.push((mount.mount_point(), parsed));
    }
    let (remote, local): (Vec<_>, Vec<_>) =
        groups.into_values().partition(|(facts, _)| facts.may_hang());

    // A filesystem is never reported as hung without its full share of the time.
    let time_each = deadline.saturating_duration_since(Instant::now()) / 3;
    let diagnose = |(facts, volumes): (MountFacts, Vec<VolumePath<'t>>)| -> Answer<'t> {
        let due = Instant::now() + time_each;
        if due > deadline && facts.may_hang() {
            return (Err("the time ran out".to_owned()), volumes);
        }
        let diagnosis = facts.diagnose(&root.join(volumes[0].0), due);
        (diagnosis.map_err(|error| error.to_string()), volumes)
    };
    let thread_count = remote.len().min(MAX_THREADS);
    let queue = Mutex::new(remote.into_iter());
    let drain_queue =
        || Vec::from_iter(std::iter::from_fn(|| queue.lock().ok()?.next()).map(diagnose));
    let answers = thread::scope(|scope| {
        // If no thread can be started, this one drains the queue alone.
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, drain_queue);
        let threads: Vec<_> = (0..thread_count).flat_map(spawn).collect();
        let mut answers: Vec<_> = local.into_iter().map(diagnose).collect();
        answers.extend(drain_queue());
        for thread in threads {
            answers.extend(thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic)));
        }
        answers
    });
    report(answers)
}

fn report(answers: Vec<Answer<'_>>) -> Report {
    let (mut broken, mut hung, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
    for (diagnosis, volumes) in answers {
        let (first_path, _) = volumes[0];
        match diagnosis {
            Ok(Diagnosis::Healthy) => {}
            Ok(Diagnosis::Broken(fault)) => broken.extend(volumes.iter().map(|it| (*it, fault))),
            Ok(Diagnosis::Hung) => hung.extend(volumes),
            Ok(Diagnosis::Unmounted) => {
                unknown.push((first_path, "it is no longer mounted".into()))
            }
            Ok(Diagnosis::Denied(errno)) => unknown.push((first_path, errno.to_string())),
            Err(reason) => unknown.push((first_path, reason)),
        }
    }
    let mut report = Report::new();
    if !broken.is_empty() {
        broken.sort_by_key(|((path, _), _)| *path);
        let reasons = broken
            .iter()
            .map(|(volume, fault)| format!("{} is broken: {fault}", messages::name_volume(volume)));
        let message = format!("the mount at {}", messages::list(reasons));
        let fix = "remove the broken mount as follows, and then restart the plugin and the \
                   workload so that the volume is mounted again";
        let volumes: Vec<_> = broken.into_iter().map(|(volume, _)| volume).collect();
        report.push(finding("volume-broken", message, fix, &volumes));
    }
    if !hung.is_empty() {
        hung.sort_by_key(|(path, _)| *path);
        let list = messages::list_volumes(&hung);
        let message = format!("the server or device does not answer for {list}");
        let fix = "bring the server or device back. If it is gone for good, stop the workload and \
                   remove the mount";
        report.push(finding("volume-hung", message, fix, &hung));
    }
    if let Some((path, reason)) = unknown.first() {
        let (count, path) = (unknown.len(), printable(path));
        report.push_unchecked(match count {
            1 => format!("the health of {path}: {reason}"),
            _ => format!("the health of {count} volumes, such as {path}: {reason}"),
        });
    }
    report
}

fn finding(code: &'static str, message: String, fix: &str, volumes: &[VolumePath<'_>]) -> Finding {
    let unmount = messages::commands("nodekit unmount", volumes.iter().map(|(path, _)| *path));
    let finding = Finding::new(Severity::Error, code, message).with_fix(format!("{fix}:{unmount}"));
    messages::with_volumes(finding, volumes)
}
