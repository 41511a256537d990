//! Mount programs that have their own command line, ignore flags, or keep running.

use std::sync::{Arc, Mutex};

use mountns::{ErrorKind, Filesystem, Flags, Helper, HelperCommand, MountStatus, Options, Unmount};
use testkit::{Namespace, Need, Test, after, processes, sh, wait_until};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    let tests = testkit::tests![
        a_program_gets_its_secrets_and_they_reach_no_message,
        a_daemon_in_the_foreground_is_followed_to_its_end: [Need::Fuse, BINDFS],
        a_daemon_that_never_mounts_is_killed,
        a_daemon_that_is_killed_as_it_starts_leaves_no_process,
        a_program_is_not_given_options_that_it_does_not_take,
        process_1_is_left_no_zombie_and_keeps_its_own_children: [Need::Fuse, BINDFS],
        a_later_call_reaps_what_no_thread_could_wait_for: [Need::Program("setsid")],
        ignored_flags_reach_every_namespace,
    ];
    tests.into_iter().map(|test| test.needs(Need::PidNamespace)).collect()
}

fn shell(script: &str) -> HelperCommand {
    HelperCommand::new("sh").args(["-c", script, "sh"])
}

fn by(command: HelperCommand) -> Filesystem {
    Filesystem::new("fuse", at("share")).helper(Helper::Command(command.into())).create_target(true)
}

fn logged(command: HelperCommand) -> (HelperCommand, impl Fn() -> Vec<String>) {
    let lines = Arc::new(Mutex::new(Vec::new()));
    let written = lines.clone();
    let command = command.log(move |line| written.lock().unwrap().push(line.to_owned()));
    (command, move || lines.lock().unwrap().clone())
}

fn a_program_gets_its_secrets_and_they_reach_no_message() {
    let script = format!(
        r#"{{ echo "$KEY"; cat - {0}; stat -Lc %a {0}; }} | tee got
           head -c 20000 /dev/zero | tr '\0' x; printf 'swordfish\n\033[2Jbad opensesame'; exit 3"#,
        HelperCommand::SECRET_FILE
    );
    let command = shell(&script).env("KEY", "hunter2").stdin("swordfish\n");
    let (command, lines) = logged(command.secret_file("password = opensesame\n"));
    let share = by(command);
    let error = refused(share.ensure("m", after(60.0)), ErrorKind::Other, "program-failed");
    assert_eq!(sh("cat got"), "hunter2\nswordfish\npassword = opensesame\n600\n");
    assert_eq!(lines()[..5], ["***", "***", "***", "600", "(a line that is too long)"]);
    let said = format!("{error} {error:?} {share:?} {}", lines().join(" "));
    assert!(said.contains("exit status: 3") && error.to_string().ends_with("bad ***"), "{said}");
    assert!(["hunter2", "swordfish", "opensesame", "\x1b"].iter().all(|it| !said.contains(it)));
    assert!(mounts().is_empty() && !at("m").exists());
}

fn a_daemon_in_the_foreground_is_followed_to_its_end() {
    sh("mkdir share; echo served >share/file");
    let script = r#"echo starting; bindfs -f "$@" && echo unmounted; exit 7"#;
    let command = shell(script).args([at("share")]).target_arg().options_arg().foreground(true);
    let (command, lines) = logged(command);
    let share = by(command).options(Options::parse("force-user=1234,noexec").unwrap());
    assert!(share.ensure("m", after(60.0)).unwrap().is_changed());
    assert!(!share.ensure("m", after(60.0)).unwrap().is_changed());
    assert_eq!((mounts(), sh("stat -c %u m/file")), (vec!["m".into()], "1234\n".into()));
    assert!(MountStatus::of("m").unwrap().flags().contains(Flags::NO_EXEC));
    Unmount::new().ensure("m").unwrap();
    wait_until("it is reaped", || processes() == 1 && lines().len() == 3);
    assert_eq!(lines(), ["starting", "unmounted", "the program has ended (exit status: 7)"]);
}

fn a_daemon_that_never_mounts_is_killed() {
    let share = by(shell("echo connecting; sleep 600").foreground(true));
    let error = refused(share.ensure("m", after(3.0)), ErrorKind::TimedOut, "timed-out");
    assert!(error.to_string().ends_with("connecting") && !at("m").exists(), "{error}");
    wait_until("it is reaped", || processes() == 1);
    refused(
        by(shell("true").foreground(true)).ensure("m", after(60.0)),
        ErrorKind::Other,
        "program-failed",
    );
}

/// Some of these deadlines pass between the start of the relay and that of the program.
fn a_daemon_that_is_killed_as_it_starts_leaves_no_process() {
    let share = by(shell("exec sleep 1000").foreground(true));
    for round in 0..300 {
        share.ensure("m", after(f64::from(round % 60) * 0.000_05)).unwrap_err();
    }
    wait_until("no process is left", || processes() == 1);
}

fn a_program_is_not_given_options_that_it_does_not_take() {
    let share = by(shell("touch ran")).options(Options::parse("uid=5").unwrap());
    refused(share.ensure("m", after(60.0)), ErrorKind::InvalidInput, "invalid-input");
    assert!(!at("ran").exists());
}

fn process_1_is_left_no_zombie_and_keeps_its_own_children() {
    sh("mkdir share");
    let mut own = std::process::Command::new("false").spawn().unwrap();
    let command = by(HelperCommand::new("bindfs").args([at("share")]));
    for share in [command.clone(), command.helper(Helper::Program("bindfs".into()))] {
        share.ensure("m", after(60.0)).unwrap();
        assert!(processes() > 2);
        Unmount::new().ensure("m").unwrap();
        wait_until("only the test and its child are left", || processes() == 2);
    }
    assert_eq!(own.wait().unwrap().code(), Some(1));
}

/// The log runs on the thread that waits for the program, and takes away its right to start another.
fn a_later_call_reaps_what_no_thread_could_wait_for() {
    let script = "setsid sleep 1000 & echo $! >orphan; echo started
        until [ -e denied ]; do sleep 0.01; done; exit 1";
    let command = shell(script).log(|_| {
        testkit::deny_syscalls(&[libc::SYS_clone, libc::SYS_clone3], libc::EAGAIN);
        std::fs::write(at("denied"), "").unwrap();
    });
    by(command).ensure("m", after(60.0)).unwrap_err();
    sh("kill $(cat orphan)");
    wait_until("only the zombie is left", || processes() == 2);
    wait_until("it is reaped", || {
        by(shell("exit 1")).ensure("m", after(60.0)).unwrap_err();
        // The processes of that call end shortly after it.
        std::thread::sleep(std::time::Duration::from_millis(200));
        processes() == 1
    });
}

fn ignored_flags_reach_every_namespace() {
    sh("mkdir shared private; mount -t tmpfs t shared; mount --make-shared shared");
    let peer = Namespace::copy();
    let share = Filesystem::new("tmpfs", "share").helper(script(r#"mount -t tmpfs "$1" "$2""#));
    let share = share.options(Options::parse("ro,noexec").unwrap()).create_target(true);
    let has_flags = |path: &str| {
        MountStatus::of(at(path)).unwrap().flags().contains(Flags::READ_ONLY | Flags::NO_EXEC)
    };
    for target in ["private/m", "shared/m"] {
        assert!(share.ensure(target, after(60.0)).unwrap().is_changed() && has_flags(target));
        assert!(!share.ensure(target, after(60.0)).unwrap().is_changed());
    }
    assert!(peer.run(|| has_flags("shared/m")));
}
