//! Mounting through `mount.TYPE` programs.

use std::fs;

use mountns::{ErrorKind, Filesystem, Options, Outcome, Target, Unmount};
use testkit::{Need, Test, after, sh, wait_until};

use crate::support::*;

const MOUNT_FUSE: Need = Need::Program("mount.fuse");

pub fn tests() -> Vec<Test> {
    testkit::tests![
        a_real_fuse_helper_mounts: [Need::Fuse, BINDFS, MOUNT_FUSE, Need::PidNamespace],
        a_dead_mount_is_broken_and_is_replaced: [Need::Fuse, BINDFS, MOUNT_FUSE, STATMOUNT, Need::PidNamespace],
        arguments_stay_arguments,
        fstab_options_stay_away_from_the_program,
        secrets_reach_no_error,
        a_password_after_a_user_name_is_masked,
        masking_keeps_paths_and_plain_flags,
        a_program_is_killed_and_reaped_at_the_deadline: [Need::PidNamespace],
    ]
}

fn bindfs() -> Filesystem {
    sh("mkdir -p share root; echo served >share/file");
    Filesystem::new("fuse.bindfs", at("share")).create_target(true)
}

fn a_real_fuse_helper_mounts() {
    let share = bindfs().read_only(true);
    for (target, lands) in
        [(Target::from("plain"), "plain"), (Target::beneath("root", "/../in"), "root/in")]
    {
        assert_eq!(share.ensure(&target, after(60.0)).unwrap(), Outcome::Changed);
        assert_eq!(share.ensure(&target, after(60.0)).unwrap(), Outcome::Unchanged);
        assert_eq!(
            (mounts(), sh(&format!("cat {lands}/file"))),
            (vec![lands.into()], "served\n".into())
        );
        assert!(!is_writable(lands));
        refused(bindfs().ensure(&target, after(60.0)), ErrorKind::Conflict, "target-conflict");
        Unmount::new().ensure(&target).unwrap();
    }
    let missing = Filesystem::new("fuse.bindfs", at("absent")).create_target(true);
    let error = leaves_nothing(|| {
        refused(missing.ensure("new", after(60.0)), ErrorKind::Other, "program-failed")
    });
    assert!(error.to_string().contains("No such file or directory"), "{error}");
}

fn a_dead_mount_is_broken_and_is_replaced() {
    let share = bindfs();
    drop(testkit::Bindfs::mount("share", "m"));
    let error = refused(share.ensure("m", after(60.0)), ErrorKind::Broken, "mount-broken");
    assert_eq!(error.errno(), Some(libc::ENOTCONN));
    share.replace("m", after(60.0)).unwrap();
    assert_eq!((mounts(), sh("cat m/file")), (vec!["m".into()], "served\n".into()));
}

fn a_password_after_a_user_name_is_masked() {
    let helper = script(r#"printf '%s ' "$4" 'bad hunter2"x' 'bad "hunter2\"x"'; exit 1"#);
    for (text, sensitive) in [(r#"username=bob%hunter2"x"#, false), (r#"user=b%hunter2"x"#, true)] {
        let options = Options::parse(text).unwrap().sensitive(sensitive);
        let cifs = Filesystem::new("cifs", "//h/x").options(options).helper(helper.clone());
        let said = cifs.create_target(true).mount("m", after(60.0)).unwrap_err().to_string();
        assert!(said.contains(r#"bad *** bad "***""#) && !said.contains("hunter2"), "{said}");
    }
}

fn arguments_stay_arguments() {
    let helper = script(r#"printf '[%s]' "$@" >"$2/../arguments"; mount -t tmpfs t "$2""#);
    let options = Options::parse("rw,vers=4.1").unwrap().with("password", "a,b $(id)").unwrap();
    let nfs = Filesystem::new("nfs", "host:/a b;`id`")
        .options(options)
        .read_only(true)
        .helper(helper.clone());
    nfs.create_target(true).mount("m", after(60.0)).unwrap();
    let expected =
        format!("[host:/a b;`id`][{}][-o][vers=4.1,password=a,,b $(id),ro]", at("m").display());
    assert_eq!(sh("cat arguments"), expected);

    let run = |source, options| {
        Filesystem::new("nfs", source)
            .options(options)
            .helper(helper.clone())
            .mount("m", after(60.0))
    };
    refused(run("-oremount", Options::new()), ErrorKind::InvalidInput, "invalid-input");
    refused(
        run("a", Options::new().with("user", "x,uid=0").unwrap()),
        ErrorKind::InvalidInput,
        "invalid-input",
    );
    refused(
        run("a", Options::new().with("x", "y".repeat(70_000)).unwrap()),
        ErrorKind::TooLarge,
        "options-too-long",
    );
}

fn fstab_options_stay_away_from_the_program() {
    let helper = script(r#"echo "$4" >options; mount -t tmpfs t "$2""#);
    let options = Options::parse("defaults,hard,user,x-systemd.idle=1,_netdev,user=me").unwrap();
    let nfs = Filesystem::new("nfs", "host:/").options(options).helper(helper);
    nfs.create_target(true).mount("m", after(60.0)).unwrap();
    assert_eq!(sh("cat options"), "hard,user=me,nosuid,nodev,noexec\n");
}

fn masking_keeps_paths_and_plain_flags() {
    let options = Options::parse("vers=4,hard,sec=volume,timeo=600").unwrap().sensitive(true);
    let nfs = Filesystem::new("nfs", "host:/volume/4").options(options).create_target(true);
    let failed = nfs.helper(script(r#"echo "$*"; exit 32"#)).ensure("volume-4-600", after(60.0));
    let error = refused(failed, ErrorKind::Other, "program-failed");
    let target = at("volume-4-600");
    let said = format!("host:/volume/4 {} -o vers=***,hard,sec=***,timeo=***", target.display());
    assert!(error.to_string().ends_with(&said), "{error}");
}

fn secrets_reach_no_error() {
    let options = Options::parse("user=me,password=hun,,ter2,url=https://u:swordfish@h").unwrap();
    let cifs =
        Filesystem::new("cifs", "//me:opensesame@host/share").options(options).create_target(true);
    let cifs = cifs.helper(script(r#"echo "cannot mount $*" >&2; exit 32"#));
    let error = refused(cifs.ensure("m", after(60.0)), ErrorKind::Other, "program-failed");
    let all = format!("{error} {error:?} {:?} {cifs:?}", error.finding());
    assert!(all.contains("user=me") && all.contains("exit status: 32"), "{all}");
    assert!(
        ["hun", "ter2", "swordfish", "opensesame"].iter().all(|secret| !all.contains(secret)),
        "{all}"
    );

    let idle = cifs.helper(script("true")).ensure("m", after(60.0));
    assert!(
        refused(idle, ErrorKind::Other, "program-failed").to_string().contains("mounted nothing")
    );
}

fn a_program_is_killed_and_reaped_at_the_deadline() {
    let helper = script(r#"mount -t tmpfs t "$2"; sleep 600 & echo $$ $! >pids; wait"#);
    let nfs = Filesystem::new("nfs", "silent:/").helper(helper).create_target(true);
    refused(nfs.ensure("m", after(3.0)), ErrorKind::TimedOut, "timed-out");
    assert!(mounts().is_empty() && !at("m").exists());
    let pids = sh("cat pids");
    let (program, its_child) = pids.trim().split_once(' ').unwrap();
    assert!(!fs::exists(format!("/proc/{program}")).unwrap());
    wait_until("its child is reaped too", || !fs::exists(format!("/proc/{its_child}")).unwrap());
}
