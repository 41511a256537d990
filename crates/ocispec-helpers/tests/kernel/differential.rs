//! Random configs on a tangled host: what the checker predicts is what each runtime does.
//!
//! `NODEKIT_OCI_CONFIGS` is how many, and `NODEKIT_OCI_SEED` the seed of the first.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use ocispec_helpers::mountns::{Device, MountTable};
use ocispec_helpers::{Check, Fix, Flow, Prediction, Report, Verdict};
use rustix::fs::{AtFlags, CWD, StatVfsMountFlags, StatxAttributes, StatxFlags, statvfs, statx};
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::mount::{mount, mount_bind, mount_change, unmount};
use serde_json::Value;
use testkit::runtime::{Bundle, Container, Runtime};
use testkit::{Namespace, Rng, count_from_env, scratch};

use crate::common::*;

pub fn tests() -> Vec<testkit::Test> {
    under_each![predictions_hold]
}

const DIRECTORIES: [&str; 7] = ["", "a", "b", "a/a", "a/b", "b/a", "b/b"];
/// Each mount of a config has a different set of these, by which it is known in the container.
const MARKS: [(&str, StatVfsMountFlags); 3] = [
    ("nosuid", StatVfsMountFlags::NOSUID),
    ("nodev", StatVfsMountFlags::NODEV),
    ("noexec", StatVfsMountFlags::NOEXEC),
];

fn fill(directory: &Path) -> PathBuf {
    DIRECTORIES.iter().for_each(|name| fs::create_dir_all(directory.join(name)).unwrap());
    directory.to_owned()
}

/// Mounts of every propagation type, with submounts, peers and slaves. Gives their paths.
fn build_host(on_root: &Path) -> Vec<PathBuf> {
    let rebind = |source: PathBuf, name: &str, changes: &[MountPropagationFlags]| {
        let path = fill(&scratch().join(name));
        mount_bind(source, &path).unwrap();
        changes.iter().for_each(|change| mount_change(&path, *change).unwrap());
        path
    };
    let (slave, shared) = (MountPropagationFlags::DOWNSTREAM, MountPropagationFlags::SHARED);
    let first = fill(&shared_tmpfs("h/first"));
    fill(&shared_tmpfs("h/first/a"));
    mount_change(fill(&testkit::tmpfs("h/first/b/a")), MountPropagationFlags::PRIVATE).unwrap();
    let second = fill(&shared_tmpfs("h/second"));
    let private = fill(&testkit::tmpfs("h/private"));
    fill(&shared_tmpfs("h/private/a"));
    mount_change("/", shared).unwrap();
    vec![
        rebind(first.join("b"), "h/peer", &[]),
        rebind(second.clone(), "h/slave", &[slave]),
        rebind(second.clone(), "h/both", &[slave, shared]),
        fill(on_root),
        private,
        first.clone(),
        first,
        second.clone(),
        second,
    ]
}

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn random_mount(rng: &mut Rng, hosts: &[PathBuf], mark: usize) -> Value {
    let first = pick(rng, &["/a", "/a", "/a", "/b", "/b", "/link"]);
    let destination = first.to_owned() + pick(rng, &["", "", "", "/a", "/a", "/b", "/a/a", "/a/b"]);
    let marks = MARKS.iter().enumerate().filter(|(bit, _)| mark >> bit & 1 == 1);
    let mut options: Vec<&str> = marks.map(|(_, (option, _))| *option).collect();
    let choices = [
        "rshared",
        "rshared",
        "rshared",
        "rslave",
        "rslave",
        "rprivate",
        "shared",
        "slave",
        "private",
        "unbindable",
    ];
    let count = [0, 1, 2][usize::from(rng.u8(..100) > 25) + usize::from(rng.u8(..100) > 97)];
    options.extend((0..count).map(|_| pick(rng, &choices)));
    if rng.u8(..5) == 0 {
        return tmpfs(&destination, &options.join(","));
    }
    options.insert(0, pick(rng, &["rbind", "rbind", "bind"]));
    let source = hosts[rng.usize(..hosts.len())].join(pick(rng, &["", "", "a", "b"]));
    bind(source, &destination, &options.join(","))
}

/// Whether the mount on top at `destination` is this one: it has its marks, and is no copy.
fn is_on_top(mount: &Value, table: &MountTable) -> bool {
    let destination = mount["destination"].as_str().unwrap();
    let Ok(status) = statx(CWD, destination, AtFlags::empty(), StatxFlags::MNT_ID) else {
        return false;
    };
    let (flags, options) =
        (statvfs(destination).unwrap().f_flag, mount["options"].as_array().unwrap());
    // A bind gets its marks after it is copied. A tmpfs is told by being the first of its device.
    let first = table
        .iter()
        .find(|it| it.device() == Device::new(status.stx_dev_major, status.stx_dev_minor));
    let is_first = first.is_some_and(|first| u64::from(first.id().get()) == status.stx_mnt_id);
    (is_first || mount["type"] == "bind")
        && status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
        && MARKS
            .iter()
            .all(|(option, flag)| flags.contains(*flag) == options.contains(&(*option).into()))
}

fn mount_probe(path: &Path) -> u64 {
    fs::create_dir_all(path).unwrap();
    mount("probe", path, "tmpfs", MountFlags::empty(), None).unwrap();
    fs::metadata(path).unwrap().dev()
}

fn receives(container: &Container, mount: &Value, name: &str) -> bool {
    let source = Path::new(mount["source"].as_str().unwrap());
    if mount["type"] != "bind" || !source.exists() {
        return false;
    }
    let device = mount_probe(&source.join(name));
    let inside = Path::new(mount["destination"].as_str().unwrap()).join(name);
    let arrived = container.enter(|| fs::metadata(inside).is_ok_and(|seen| seen.dev() == device));
    unmount(source.join(name), UnmountFlags::DETACH).unwrap();
    arrived
}

fn sends(container: &Container, mount: &Value, name: &str) -> bool {
    let inside = Path::new(mount["destination"].as_str().unwrap()).join(name);
    let before = mounts_below(Path::new("/")).len();
    container.enter(|| mount_probe(&inside));
    let arrived = mounts_below(Path::new("/")).len() > before;
    container.enter(|| unmount(&inside, UnmountFlags::DETACH).unwrap());
    arrived
}

/// How often each thing was seen, to show that the configs reach them all.
#[derive(Default, Debug)]
struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    fn count(&mut self, what: &'static str, seen: bool) {
        *self.0.entry(what).or_default() += u64::from(seen);
    }

    #[track_caller]
    fn compare(&mut self, what: &'static str, index: usize, predicted: Verdict, seen: bool) {
        assert_ne!(predicted, Verdict::from(!seen), "mounts[{index}]: {what} is {seen}");
        self.count(what, seen);
        self.count("answers", true);
        self.count("unknown answers", predicted == Verdict::Unknown);
    }
}

fn compare_mounts(
    container: &Container,
    config: &Value,
    prediction: &Prediction,
    report: &Report,
    tally: &mut Tally,
) {
    let mounts =
        || config["mounts"].as_array().unwrap().iter().zip(prediction.mounts()).enumerate().skip(2);
    let names = |index: usize, ending: &str| {
        let mut findings = report.findings().iter();
        findings.any(|finding| {
            finding.code().ends_with(ending) && finding.detail("mount") == Some(&index.to_string())
        })
    };
    let is_plain = prediction.mounts().iter().all(|mount| mount.leaks().is_empty());
    let table = MountTable::of_process(container.pid()).unwrap();
    // Probing makes directories, so what needs none is looked at first.
    let covered: Vec<bool> =
        mounts().map(|(_, (mount, _))| !container.enter(|| is_on_top(mount, &table))).collect();
    let received: Vec<bool> = mounts()
        .map(|(index, (mount, _))| receives(container, mount, &format!("in{index}")))
        .collect();
    for (((index, (mount, predicted)), covered), received) in mounts().zip(covered).zip(received) {
        let sent = sends(container, mount, &format!("out{index}"));
        tally.compare("covered", index, predicted.covered(), covered);
        tally.compare("receives", index, predicted.receives(), received);
        tally.compare("sends", index, predicted.sends(), sent);
        tally.count("leaks", !predicted.leaks().is_empty());
        assert_eq!(names(index, "mount-covered"), covered, "mounts[{index}]");
        assert_eq!(names(index, "mount-leaks"), !predicted.leaks().is_empty(), "mounts[{index}]");

        // The findings about flow say the same, for a bind that can be seen.
        let options = mount["options"].as_array().unwrap().iter();
        let flows: Vec<Flow> =
            options.flat_map(|option| option.as_str().unwrap().parse()).collect();
        if mount["type"] == "bind" && !covered && is_plain && !names(index, "contradictory-options")
        {
            let is_defeated = names(index, "defeats-propagation");
            match flows.last() {
                Some(Flow::Bidirectional) => assert_eq!(is_defeated, !sent, "mounts[{index}]"),
                Some(Flow::HostToContainer) if predicted.receives() == Verdict::Yes => {
                    assert!(!is_defeated)
                }
                _ => assert!(!sent || names(index, "bind-leaks"), "mounts[{index}]"),
            }
            tally.count("defeated", is_defeated);
        }
    }
}

fn try_config(runtime: Runtime, rng: &mut Rng, on_root: &Path, tally: &mut Tally) {
    testkit::tmpfs("h");
    let hosts = build_host(on_root);
    // The config lies apart from the rootfs, where no leak can cover it.
    let bundle = Bundle::unmounted("h/config");
    let image = match rng.u8(..10) {
        0 => Bundle::unmounted("h/second/bundle"),
        1 => Bundle::unmounted("h/slave/bundle"),
        _ => Bundle::new("h/bundle"),
    };
    let rootfs = image.rootfs();
    symlink("/b", rootfs.join("link")).unwrap();
    fs::create_dir(rootfs.join("b")).unwrap();
    let modes = [
        "",
        "",
        "shared",
        "shared",
        "shared",
        "rshared",
        "rshared",
        "rslave",
        "slave",
        "rprivate",
        "private",
        "unbindable",
    ];
    let mounts: Vec<Value> =
        (1..=rng.usize(2..=6)).map(|mark| random_mount(rng, &hosts, mark)).collect();
    let mut config = config("sleep 600", pick(rng, &modes), mounts);
    config["root"]["path"] = rootfs.to_str().into();
    let mut config = document(&config);

    let table = MountTable::current().unwrap();
    let check = Check::new().host(&table).host_root("/").runtime(modelled(runtime));
    let check = check.bundle(bundle.path()).rootfs(&rootfs);
    if rng.u8(..3) == 0 {
        Fix::new().check(check.clone()).apply(&mut config).unwrap();
    }
    let (prediction, report) = (check.predict(&config).unwrap(), check.run(&config).unwrap());
    bundle.configure(&config);
    let config: Value = serde_json::from_str(config.as_str()).unwrap();
    println!("{} {}\n{report}", config["linux"]["rootfsPropagation"], config["mounts"]);

    let mut expected = mounts_below(Path::new("/"));
    let started = bundle.start(runtime).inspect_err(|complaint| println!("{complaint}"));
    tally.compare("fails", 0, prediction.fails(), started.is_err());
    tally.count("unknown configs", prediction.fails() == Verdict::Unknown);
    let (Ok(container), Verdict::No) = (started, prediction.fails()) else {
        return assert!(!report.is_clean());
    };
    expected.extend(prediction.mounts().iter().flat_map(|mount| mount.leaks().to_vec()));
    expected.sort();
    assert_eq!(mounts_below(Path::new("/")), expected, "the host, while the container runs");
    compare_mounts(&container, &config, &prediction, &report, tally);
    drop(container);
    assert_eq!(mounts_below(Path::new("/")), expected, "the host, afterwards");
}

fn predictions_hold(runtime: Runtime) {
    let (first, count) =
        (count_from_env("NODEKIT_OCI_SEED", 0), count_from_env("NODEKIT_OCI_CONFIGS", 48));
    let mut tally = Tally::default();
    for seed in first..first + count {
        println!("seed {seed}");
        let on_root = tempfile::tempdir().unwrap();
        let mut rng = Rng::with_seed(seed);
        Namespace::copy().run(|| try_config(runtime, &mut rng, on_root.path(), &mut tally));
    }
    println!("{runtime} {:?}, {count} configs: {tally:?}", runtime.version());
    if count >= 48 {
        for what in ["covered", "receives", "sends", "leaks", "defeated"] {
            assert!(tally.0[what] > 0, "no config had a mount that {what}");
        }
        assert!(tally.0["unknown answers"] * 20 < tally.0["answers"], "{tally:?}");
    }
}
