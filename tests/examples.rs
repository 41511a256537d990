//! Runs the examples, which `cargo test` builds beside this program.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use cgroupv2::Cgroup;
use rustix::process::{Pid, Signal, kill_process};
use testkit::Need;

fn main() {
    let built = Need::Probe("examples", || {
        ["missing_mount", "nest", "task_driver", "tokio"]
            .iter()
            .all(|name| example(name).is_file())
            .then_some(())
            .ok_or("run `cargo test` with no --test".into())
    });
    testkit::main(testkit::tests![
        missing_mount_shows_three_states: [built],
        missing_mount_needs_no_root: [built, Need::Root, Need::UserNamespace],
        missing_mount_says_how_to_go_on: [built],
        a_cancelled_call_keeps_its_lock: [built],
        nest_runs_a_job_in_a_child_cgroup: [built, Need::Controller("hugetlb")],
        a_task_driver_runs_a_task_to_its_end: [built, Need::Container],
        a_task_driver_runs_a_task_exactly_once: [built, Need::Container],
        a_task_driver_recovers_its_task_and_kills_it: [built, Need::Container],
    ]);
}

fn example(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(name)
}

fn assert_three_states(output: Output) {
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    let expected = [
        "predicted: no: /local/csi is covered by the later mount /local",
        "No such file or directory",
        "is a slave of the receiver's /",
        "an empty directory",
        "predicted: yes: it appears at /opt/nomad/client/csi/node/nfs/per-alloc/",
        "reads \"written in the plugin\"",
    ];
    let offsets: Vec<_> = expected
        .iter()
        .map(|line| text.find(line).unwrap_or_else(|| panic!("{line}: {text}")))
        .collect();
    assert!(offsets.is_sorted(), "{text}");
}

fn missing_mount_shows_three_states() {
    assert_three_states(Command::new(example("missing_mount")).output().unwrap());
}

fn missing_mount_needs_no_root() {
    std::fs::copy(example("missing_mount"), "demo").unwrap();
    assert_three_states(Command::new("./demo").uid(65534).gid(65534).output().unwrap());
}

fn missing_mount_says_how_to_go_on() {
    testkit::deny_syscalls(&[libc::SYS_unshare], libc::EPERM);
    let output = Command::new(example("missing_mount")).output().unwrap();
    let text = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2));
    assert!(text.contains("user namespaces are forbidden") && text.contains("sudo "), "{text}");
}

fn stdout_of(name: &str, arguments: &[&str]) -> String {
    let output = Command::new(example(name)).args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn a_cancelled_call_keeps_its_lock() {
    let said = stdout_of("tokio", &["/proc"]);
    let ended: Vec<_> = said.lines().filter(|line| line.contains("has ended")).collect();
    assert_eq!(
        ended,
        ["first", "second"].map(|call| format!("the {call} call has ended: Ok(Healthy)"))
    );
}

fn nest_runs_a_job_in_a_child_cgroup() {
    assert!(stdout_of("nest", &["grep", "^0::", "/proc/self/cgroup"]).contains("0::/job-"));
}

fn a_task_driver_runs_a_task_to_its_end() {
    let script = "(sleep 0.1; grep ^0:: /proc/self/cgroup) & exit 3";
    let said = stdout_of("task_driver", &["web", "{}", "sh", "-c", script]);
    assert!(said.contains("0::/task-driver/task-web\n"), "{said}");
    assert!(said.ends_with("ended with exit status: 3\n"), "{said}");
    let missing = Command::new(example("task_driver")).args(["web", "{}", "no-program"]).output();
    assert_eq!(missing.unwrap().status.code(), Some(2));
    let misspelt = ["web", r#"{"pid": {"limit": 1}}"#, "true"];
    let refusal = Command::new(example("task_driver")).args(misspelt).output().unwrap();
    assert_eq!(refusal.stderr, b"task_driver: there is no resource \"pid\"\n");
    assert!(Cgroup::open("/sys/fs/cgroup/task-driver").unwrap().child_names().unwrap().is_empty());
}

fn a_task_driver_runs_a_task_exactly_once() {
    let create = || {
        std::fs::create_dir_all("/sys/fs/cgroup/task-driver/task-web").unwrap();
        Cgroup::open("/sys/fs/cgroup/task-driver/task-web").unwrap()
    };
    let runs = || stdout_of("task_driver", &["web", "{}", "echo", "hello"]).contains("hello");
    create();
    assert!(runs(), "an earlier driver never started it");
    create().spawn(Command::new("true")).unwrap().wait().unwrap();
    assert!(!runs(), "it ended while no driver ran");
    let nested = Command::new(example("task_driver")).args(["web/a", "{}", "true"]).output();
    assert_eq!(nested.unwrap().status.code(), Some(2));
}

fn a_task_driver_recovers_its_task_and_kills_it() {
    let root = Cgroup::open("/sys/fs/cgroup").unwrap();
    let run_until_sampled = |first_words: &str| {
        let limits = r#"{"unified": {"cgroup.max.depth": "2"}}"#;
        let mut driver = Command::new(example("task_driver"));
        driver.args(["web", limits, "sleep", "600"]).stdout(Stdio::piped());
        let mut driver = driver.spawn().unwrap();
        let mut lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines();
        for words in [first_words, "used "] {
            let line = lines.next().unwrap().unwrap();
            assert!(line.starts_with(words), "{line}");
        }
        driver
    };
    let mut first = run_until_sampled("started process");
    let task = root.open_descendant("task-driver/task-web").unwrap();
    let processes = task.processes().unwrap();
    assert_eq!((processes.len(), task.read("cgroup.max.depth").unwrap().as_str()), (1, "2"));
    first.kill().and_then(|()| first.wait()).unwrap();

    let mut second = run_until_sampled("recovered a task");
    assert_eq!(task.processes().unwrap(), processes);
    kill_process(Pid::from_child(&second), Signal::TERM).unwrap();
    assert!(second.wait().unwrap().success() && !task.exists());
}
