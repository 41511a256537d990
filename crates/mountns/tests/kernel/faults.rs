//! Fault sweeps: each system call of a bind, a mount or an unmount fails in turn.

use std::fs;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use mountns::{
    Api, Bind, DetachedMount, Error, Filesystem, Health, IdRange, Namespace, Outcome, Propagation,
    Result, Target, Unmount,
};
use testkit::{Fixture, Need, State, Test, Trial, after, open_descriptors, sh, wait_until};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    let mut tests = testkit::tests![
        replace: [STATMOUNT],
        replace_a_tree_with_peers: [STATMOUNT],
        bind_into_a_container: [SETATTR],
        attach_a_detached_mount: [SETATTR],
        attach_an_id_mapped_mount_on_an_existing_target: [Need::Root, STATMOUNT],
        mount_program,
        mount_program_beneath_a_root,
        mount_program_through_a_relay,
        mount_command,
        unmount_a_stack,
        unmount_and_remove_a_file,
        unmount_a_tree,
        unmount_a_tree_with_peers,
        unmount_lazily,
        a_mount_is_never_called_absent,
    ];
    macro_rules! each_api {
        ($($function:ident $(: [$($need:expr),*])?),* $(,)?) => {$(
            for (way, api) in [("descriptor", Api::Descriptor), ("classic", Api::Classic)] {
                let name = Test::name_in(module_path!(), stringify!($function));
                let test = Test::new(format!("{name}::{way}"), move || $function(api));
                let test = test$($(.needs($need))*)?;
                tests.push(if api == Api::Classic { test } else { test.needs(SETATTR) });
            }
        )*};
    }
    each_api![
        bind,
        bind_a_file,
        bind_again,
        bind_a_read_only_tree_with_new_parents,
        mount_tmpfs,
        mount_ext4: [Need::Loop, MKFS],
        mount_again,
    ];
    // An unmount reads the table of every namespace that it can see.
    tests.into_iter().map(|test| test.needs(Need::PidNamespace)).collect()
}

/// A source with a submount, and a bystander. The second namespace is a peer of all of them.
const NODE: &str = "volume src; volume src/sub; volume bystander; mount -n --make-rshared .";

fn path_in(change: &str) -> &str {
    change.split(' ').nth(1).unwrap()
}

/// Whether `entry` of `not_undone` mentions `change`.
fn explains(entry: &str, change: &str) -> bool {
    let (path, says) = (path_in(change), |words: &str| entry.contains(words));
    if let Some(start) = path.find(".mountns-") {
        return says(path[start..].split('/').next().unwrap());
    }
    match change.split(' ').next().unwrap() {
        "+file" => {
            says(&format!("{} is still there", path.rsplit('/').next().unwrap()))
                || says("The new mount")
        }
        "+mount" => says("The new mount"),
        "-mount" => says("were unmounted") || says("The copy at") || says("The new mount"),
        "-propagation" | "+propagation" => {
            ["propagation", "were unmounted", "The copy at", "The new mount"].into_iter().any(says)
        }
        _ => false,
    }
}

/// Checks a call that failed, given what it changed and what a success changes.
fn check_failure(trial: &Trial, error: &Error, changes: &[String], intended: &[String]) {
    assert!(trial.was_disturbed(), "{error}");
    let code = error.finding().map(|finding| finding.code());
    let is_true = match code {
        Some("scratch-left") => trial.fault_lasted(),
        // The C library reports EAGAIN for any thread that it cannot start.
        Some("no-thread") => matches!(trial.errno(), Some(libc::EAGAIN | libc::ENOMEM)),
        None | Some("mount-limit" | "storage-full" | "mount-broken") => {
            error.errno() == trial.errno()
        }
        Some(_) => false,
    };
    assert!(is_true, "a false cause: {error:?}");
    for change in changes {
        let is_ours = path_in(change).contains(".mountns-")
            || intended.iter().any(|other| path_in(other) == path_in(change));
        assert!(is_ours, "{change} is no business of this call: {error}");
        let is_listed = error.not_undone().iter().any(|entry| explains(entry, change));
        assert!(is_listed, "{change} is not listed: {error}");
    }
    assert!(error.not_undone().is_empty() || !changes.is_empty(), "nothing was left: {error}");
}

/// Sweeps `call` in the mounts that `script` adds to [`NODE`]. Undisturbed, it must change the mounts
/// at `points` in both namespaces, and no others.
fn sweep(script: &str, points: &[&str], call: impl Fn() -> Result<Outcome> + Sync) {
    sweep_in(script, |fixture, changes| check_points(fixture, changes, points), |_| call());
}

fn check_points(_: &Fixture, changes: &[String], points: &[&str]) {
    for side in [" here ", " there "] {
        let is_mount = |change: &&String| change[1..].starts_with("mount") && change.contains(side);
        let mut changed: Vec<_> = changes.iter().filter(is_mount).map(|it| path_in(it)).collect();
        changed.sort_unstable();
        changed.dedup();
        assert_eq!(changed, points, "{changes:#?}");
    }
}

/// `check_success` is given the changes that the undisturbed call makes.
fn sweep_in(
    script: &str,
    check_success: impl Fn(&Fixture, &[String]),
    call: impl Fn(&Fixture) -> Result<Outcome> + Sync,
) {
    let (mut wanted, descriptors) = (None::<State>, open_descriptors());
    testkit::sweep_faults(|trial| {
        let fixture = Fixture::new(&format!("{NODE}; {script}"));
        let before = fixture.state();
        let result = trial.run(|| call(&fixture));
        let now = fixture.state();
        let wanted = wanted.get_or_insert_with(|| {
            check_success(&fixture, &now.since(&before));
            now.clone()
        });
        let intended = wanted.since(&before);
        let is_lost = |change: &String| change.starts_with("-file") && change.contains("\\n");
        assert!(!intended.iter().any(is_lost), "{intended:#?}");
        match &result {
            Ok(outcome) => {
                now.assert_is(wanted, "it answered OK");
                assert_eq!(outcome.is_changed(), !intended.is_empty());
            }
            Err(error) => check_failure(trial, error, &now.since(&before), &intended),
        }
        // A replacement that is stuck half way has to be finished by hand.
        if result.is_err_and(|error| error.to_string().contains("beneath the old one")) {
            assert!(trial.fault_lasted());
            Unmount::new().top_only(true).lazy(true).ensure("w/dst").unwrap();
        }
        call(&fixture).unwrap();
        fixture.state().assert_is(wanted, "after a retry");
        drop(fixture);
        wait_until("every descriptor is closed", || open_descriptors() == descriptors);
    });
}

fn bind(api: Api) {
    let bind = Bind::new("w/src").create_target(true).api(api);
    sweep("", &["w/dst"], || bind.ensure_within("w/dst", after(60.0)));
}

fn bind_a_file(api: Api) {
    let bind = Bind::new("w/src/data").read_only(true).create_target(true).api(api);
    sweep("", &["w/dst"], || bind.ensure("w/dst"));
}

fn bind_again(api: Api) {
    let bind = Bind::new("w/src").recursive(true).propagation(Propagation::Shared).api(api);
    sweep("mkdir dst; mount -n --rbind src dst", &[], || bind.ensure("w/dst"));
}

fn bind_a_read_only_tree_with_new_parents(api: Api) {
    let bind = Bind::new("w/src").recursive(true).read_only(true).create_parents(true).api(api);
    let check = |fixture: &Fixture, changes: &[String]| {
        check_points(fixture, changes, &["w/a/b/dst", "w/a/b/dst/sub"]);
        assert!(!fixture.other().run(|| is_writable("w/a/b/dst/sub")));
    };
    sweep_in("", check, |_| bind.ensure(Target::beneath("w", "a/b/dst")));
}

fn bind_into_a_container() {
    let bind = Bind::new("w/src").create_target(true);
    let check = |fixture: &Fixture, changes: &[String]| check_points(fixture, changes, &["w/dst"]);
    sweep_in("", check, |fixture| {
        let container = mountns::Namespace::of_process(fixture.other().pid())?;
        bind.ensure(Target::inside(&container, at("w/dst")))
    });
}

fn attach_a_detached_mount() {
    let check =
        |fixture: &Fixture, changes: &[String]| check_points(fixture, changes, &["w/a/dst"]);
    sweep_in("", check, |fixture| {
        let container = Namespace::from_file(format!("/proc/{}/ns/mnt", fixture.other().pid()))?;
        let target = Target::inside(&container, at("w/a/dst"));
        if mountns::is_mount_point(&target)? {
            return Ok(Outcome::Unchanged);
        }
        let sent = OwnedFd::from(Bind::new("w/src").read_only(true).detach()?);
        DetachedMount::from(sent).create_parents(true).attach(target).map(|_| Outcome::Changed)
    });
}

fn attach_an_id_mapped_mount_on_an_existing_target() {
    let root = Arc::new(OwnedFd::from(fs::File::open(".").unwrap()));
    let (target, ids) = (Target::beneath_fd(root, "w/dst"), [IdRange::new(0, 1000, 1)]);
    sweep("mkdir dst", &["w/dst"], || {
        if mountns::is_mount_point(&target)? {
            return Ok(Outcome::Unchanged);
        }
        let bind = Bind::new("w/src").id_map(mountns::user_namespace(&ids, &ids)?);
        bind.detach()?.attach(&target).map(|_| Outcome::Changed)
    });
}

fn replace_dst() -> Result<Outcome> {
    Bind::new("w/bystander").replace("w/dst").map(|()| Outcome::Changed)
}

fn replace() {
    sweep("volume dst", &["w/dst"], replace_dst);
}

fn replace_a_tree_with_peers() {
    sweep("mkdir dst; mount -n --rbind src dst", &["w/dst", "w/dst/sub"], replace_dst);
}

fn mount_tmpfs(api: Api) {
    let options = "size=1m,nosuid,private".parse().unwrap();
    let tmpfs = Filesystem::tmpfs().options(options).create_parents(true).api(api);
    sweep("", &["w/a/dst"], || tmpfs.ensure("w/a/dst", after(60.0)));
}

fn mount_ext4(api: Api) {
    let disk = Disk::new("ext4.img");
    sh(&format!("mkdir m; mount {} m; echo synced >m/data; umount m", disk.0));
    let image = fs::read("ext4.img").unwrap();
    let ext4 = Filesystem::new("ext4", &disk.0).read_only(true).create_target(true).api(api);
    sweep("", &["w/dst"], || ext4.ensure("w/dst", after(60.0)));
    assert!(fs::read("ext4.img").unwrap() == image, "a read-only mount wrote to the disk");
}

fn mount_again(api: Api) {
    let tmpfs = Filesystem::tmpfs().api(api);
    sweep("mkdir dst; mount -n -t tmpfs tmpfs dst", &[], || tmpfs.ensure("w/dst", after(60.0)));
}

fn by_program() -> Filesystem {
    let helper = script(r#"exec mount -n -t tmpfs "$1" "$2""#);
    Filesystem::new("tmpfs", "share").helper(helper).create_target(true)
}

fn mount_program() {
    let share = by_program();
    sweep("", &["w/dst"], || share.ensure("w/dst", after(60.0)));
}

fn mount_command() {
    let command = mountns::HelperCommand::new("mount").args(["-n", "-t", "tmpfs", "share"]);
    let helper = mountns::Helper::Command(command.stdin("input").secret_file("secret").into());
    let share = by_program().helper(helper).read_only(true);
    sweep("", &["w/dst"], || share.ensure("w/dst", after(60.0)));
}

fn mount_program_beneath_a_root() {
    let share = by_program();
    sweep("", &["w/dst"], || share.ensure(Target::beneath("w", "dst"), after(60.0)));
}

fn mount_program_through_a_relay() {
    deny_pidfd_get_info();
    mount_program();
}

fn unmount_a_stack() {
    let unmount = Unmount::new().remove_target(true);
    sweep("volume dst; volume dst", &["w/dst"], || unmount.ensure_within("w/dst", after(60.0)));
}

fn unmount_and_remove_a_file() {
    let unmount = Unmount::new().remove_target(true);
    sweep("touch dst; mount -n --bind src/data dst", &["w/dst"], || unmount.ensure("w/dst"));
}

fn unmount_a_tree() {
    let script = "volume dst; volume dst/a; volume dst/a/b; volume dst/c; volume dst/c";
    let points = ["w/dst", "w/dst/a", "w/dst/a/b", "w/dst/c"];
    sweep(script, &points, || Unmount::new().recursive(true).ensure("w/dst"));
}

const PEERS: &str = "volume src/sub/deep; mkdir dst; mount -n --rbind src dst";
const PEER_POINTS: [&str; 3] = ["w/dst", "w/dst/sub", "w/dst/sub/deep"];

fn unmount_a_tree_with_peers() {
    let unmount = Unmount::new().recursive(true).remove_target(true);
    sweep(PEERS, &PEER_POINTS, || unmount.ensure("w/dst"));
}

fn unmount_lazily() {
    sweep(PEERS, &PEER_POINTS, || Unmount::new().lazy(true).ensure("w/dst"));
}

fn a_mount_is_never_called_absent() {
    testkit::tmpfs("a/m");
    testkit::sweep_faults(|trial| {
        let (answers, health) = trial.run(|| {
            let targets = [Target::from("a/m"), Target::beneath(".", "a/m")];
            (targets.map(mountns::is_mount_point), Health::probe("a/m", after(60.0)))
        });
        for answer in answers {
            assert!(answer.unwrap_or_else(|_| trial.was_disturbed()));
        }
        match health {
            Ok(Health::Healthy) => {}
            Ok(Health::Broken { errno, .. }) => {
                assert_eq!([Some(errno), trial.errno()], [Some(libc::EIO); 2])
            }
            other => assert_eq!(other.unwrap_err().errno(), trial.errno()),
        }
    });
}
