//! Runs random configs under runc and under this runtime, each on a new copy of one host.
//!
//! It compares the container's mount table, the files in its `/dev` and on its mounts, and the
//! mounts that it leaves on the host. `NODEKIT_ROOTFS_CONFIGS` is the number of configs, and
//! `NODEKIT_SEED` the first seed.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use mountns::MountTable;
use testkit::runtime::{Bundle, Runtime};
use testkit::{Need, Test, count_from_env, scratch, sh};

use crate::PROGRAM;
use crate::configs::{Case, HOST, Privilege, generate};
use crate::summary::{Names, differ_in_flags_of_copies, without_mode_options};

pub fn tests() -> Vec<Test> {
    testkit::tests![the_root_filesystem_is_that_of_runc: [Need::UserNamespace]]
}

/// What a run shows, or the runtime's message if the container did not start.
fn run(mut runtime: Command, case: &Case) -> Result<Vec<String>, String> {
    let owner = case.privilege.host_id();
    sh(&format!("OWNER={owner} ROOTFS={}; {HOST}", case.rootfs_flags));
    fs::write("w/config.json", case.config.to_string()).unwrap();
    let names = Names::of_host(&MountTable::current().unwrap());
    if case.privilege == Privilege::Rootless {
        runtime.uid(owner).gid(owner);
    }
    runtime.args(["--root", "w/state", "run", "--bundle", "w", "one"]).stdin(Stdio::null());
    let output = runtime.output().unwrap();
    let host = MountTable::current().unwrap();
    sh("mount -n --make-rprivate w; umount -n -l w");
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    let text = String::from_utf8(output.stdout).unwrap();
    let (table, files) = text.split_once("\n\n").unwrap();
    let mut lines = names.lines(&MountTable::parse(format!("{table}\n").as_bytes()).unwrap());
    lines.extend(files.lines().filter(|line| !line.starts_with("'dev/fd/")).map(str::to_owned));
    let on_host = names.lines(&host).into_iter().filter(|line| line.contains("/w"));
    lines.extend(on_host.map(|line| format!("on the host: {line}")));
    Ok(lines)
}

fn the_root_filesystem_is_that_of_runc() {
    // The copies are within reach of every user.
    let bundle = Bundle::unmounted("bundle");
    fs::copy(bundle.rootfs().join("bin/busybox"), "busybox").unwrap();
    fs::copy(PROGRAM, "nodekit-runtime").unwrap();
    let is_recent = Runtime::Runc.version() >= (1, 4);
    let run = |runtime, case: &Case| {
        run(runtime, case).map(|lines| if is_recent { lines } else { without_mode_options(&lines) })
    };
    let (first, count) =
        (count_from_env("NODEKIT_SEED", 0), count_from_env("NODEKIT_ROOTFS_CONFIGS", 24));
    let (mut tally, mut mounts, mut different) = (BTreeMap::new(), 0, Vec::new());
    for seed in first..first + count {
        let case = generate(seed, is_recent);
        let theirs = run(Runtime::Runc.command(), &case);
        let ours = run(Command::new(scratch().join("nodekit-runtime")), &case);
        let outcome = match (&ours, &theirs) {
            (Ok(ours), Ok(theirs)) if ours == theirs => {
                mounts += ours.iter().filter(|line| line.starts_with('/')).count();
                "the same"
            }
            (Ok(ours), Ok(theirs)) if differ_in_flags_of_copies(ours, theirs) => {
                "the same but for the flags of propagated copies"
            }
            (Err(message), Err(_)) => {
                println!("seed {seed} is refused by both: {}", message.trim());
                "refused by both"
            }
            _ => {
                report(seed, &case, &ours, &theirs);
                different.push(seed);
                "different"
            }
        };
        *tally.entry((outcome, case.privilege)).or_insert(0) += 1;
    }
    println!("{mounts} mounts were the same: {tally:?}");
    assert!(different.is_empty(), "these seeds differ: {different:?}");
    let refused =
        tally.iter().filter(|(key, _)| key.0 == "refused by both").map(|(_, count)| count);
    assert!(refused.sum::<u64>() <= count / 3 + 1, "too few containers started");
}

fn report(
    seed: u64,
    case: &Case,
    ours: &Result<Vec<String>, String>,
    theirs: &Result<Vec<String>, String>,
) {
    println!("seed {seed}, {:?}, rootfs {:?}", case.privilege, case.rootfs_flags);
    println!("  {} {}", case.config["mounts"], case.config["linux"]);
    for (name, one, other) in [("ours", ours, theirs), ("runc", theirs, ours)] {
        match (one, other) {
            (Err(message), _) => println!("  {name} fails: {}", message.trim()),
            (Ok(one), Ok(other)) => {
                let own = one.iter().filter(|line| !other.contains(line));
                own.for_each(|line| println!("  {name}: {line}"));
            }
            (Ok(_), Err(_)) => {}
        }
    }
}
