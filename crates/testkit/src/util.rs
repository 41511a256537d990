//! Small things that many tests do.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

/// The deadline `seconds` from now.
pub fn after(seconds: f64) -> Instant {
    Instant::now() + Duration::from_secs_f64(seconds)
}

/// Waits for `condition`, and panics with `what` if a minute is not enough.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = after(60.0);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// A number that the environment may override, such as the rounds of a random test.
pub fn count_from_env(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

/// Runs a shell script that must succeed, and gives its standard output.
#[track_caller]
pub fn sh(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).output().expect("start sh");
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Makes the directory `path`, relative to [`scratch`](crate::scratch), and mounts a tmpfs on it.
#[track_caller]
pub fn tmpfs(path: impl AsRef<Path>) -> PathBuf {
    let path = crate::scratch().join(path);
    fs::create_dir_all(&path).unwrap();
    rustix::mount::mount("tmpfs", &path, "tmpfs", rustix::mount::MountFlags::empty(), None)
        .unwrap();
    path
}

/// How many descriptors this process has open.
pub fn open_descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Whether `work` forks. A fork write-protects the caller's pages, so writing to each then faults.
pub fn copies_address_space(work: impl FnOnce()) -> bool {
    const PAGES: usize = 1000;
    let faults = || -> usize {
        let stat = fs::read_to_string("/proc/thread-self/stat").unwrap();
        stat.rsplit(')').next().unwrap().split_whitespace().nth(7).unwrap().parse().unwrap()
    };
    rustix::thread::disable_transparent_huge_pages(true).unwrap();
    let mut heap = std::hint::black_box(vec![1u8; PAGES * rustix::param::page_size()]);
    work();
    let before = faults();
    std::hint::black_box(&mut heap).fill(2);
    faults() - before > PAGES / 2
}

/// How many processes the test's PID namespace has, zombies included.
pub fn processes() -> usize {
    let names = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().parse::<u32>().is_ok()).count()
}
