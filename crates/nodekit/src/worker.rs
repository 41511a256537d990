//! Doing a command's work in a child process, so that the command can exit when its time is up.
//!
//! Once a FUSE server has read a request, the thread that waits for it cannot be killed, and keeps
//! its process from exiting. So the program runs itself again, with the same arguments, as a worker.
//! The worker inherits neither standard output nor standard error, and answers with one line on a
//! socket.

use std::env;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::Path;
use std::process::{self, Child, Command};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use mountns::Outcome;
use nodekit_types::shared::until;
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// This environment variable marks a worker. It holds the process ID of the worker's parent.
const PARENT_VARIABLE: &str = "NODEKIT_WORKER_OF";
/// How long a worker has to answer after the deadline, and then to exit.
const GRACE_PERIOD: Duration = Duration::from_millis(250);

/// The result of the work, or the error message.
type Answer<T> = Result<T, String>;

/// Makes a change to `paths` as [`ask`] does.
pub fn run<'a>(
    mut paths: impl Iterator<Item = &'a Path>,
    deadline: Instant,
    work: impl FnOnce() -> mountns::Result<Outcome>,
) -> anyhow::Result<Outcome> {
    if paths.any(is_own_output) {
        return Ok(work()?);
    }
    let no_result = "the operation gave no result, but it may yet take effect";
    ask(deadline, no_result, || Ok(work()?.is_changed())).map(Outcome::changed_if)
}

/// Runs `work` in a worker, or in this process if none can be started. `work` must itself return at
/// the deadline; if it does not, the error starts with `no_result`. In the worker, this function
/// does not return, so a command can call it only once.
pub fn ask<T: Serialize + DeserializeOwned>(
    deadline: Instant,
    no_result: &str,
    work: impl FnOnce() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    if let Ok(parent) = env::var(PARENT_VARIABLE) {
        serve(&parent, work);
    }
    let Ok((mut worker, socket)) = start() else { return work() };
    let answer = read_answer(socket, deadline + GRACE_PERIOD);
    // A worker that has answered or closed the socket exits by itself, and may already be reaped.
    if answer.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::UnexpectedEof) {
        let _ = worker.kill();
    }
    until(Instant::now() + GRACE_PERIOD, || worker.try_wait().transpose());
    answer.map_err(|error| anyhow!("{no_result}: {error}"))?.map_err(|text| anyhow!(text))
}

/// Returns whether `path` is this process's standard output or error, which a worker does not share.
fn is_own_output(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "fd/1", "fd/2"].iter().any(|name| path.ends_with(name))
}

fn serve<T: Serialize>(parent: &str, work: impl FnOnce() -> anyhow::Result<T>) -> ! {
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    // The parent may have been killed before the signal was set.
    if parent != parent_id().to_string() {
        process::exit(2);
    }
    // The kernel has named this process after /proc/self/exe.
    let _ = rustix::thread::set_name(c"nodekit");
    let answer: Answer<T> = work().map_err(|error| error.to_string());
    let sent = writeln!(io::stdout(), "\n{}", serde_json::json!(answer));
    process::exit(if sent.is_ok() { 0 } else { 2 })
}

fn start() -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut arguments = env::args_os();
    let worker = Command::new("/proc/self/exe")
        .arg0(arguments.next().unwrap_or_default())
        .args(arguments)
        .env(PARENT_VARIABLE, process::id().to_string())
        .stdout(OwnedFd::from(theirs.try_clone()?))
        .stderr(OwnedFd::from(theirs))
        .spawn()?;
    Ok((worker, ours))
}

/// Reads up to the line with the answer. A worker that is stuck never closes the socket.
fn read_answer<T: DeserializeOwned>(
    mut socket: UnixStream,
    deadline: Instant,
) -> io::Result<Answer<T>> {
    let (mut received, mut buffer) = (Vec::new(), [0; 4096]);
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        socket.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
        match socket.read(&mut buffer) {
            Ok(0) => {
                let received = String::from_utf8_lossy(&received);
                let message = format!("its process exited early. {}", received.trim());
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, message.trim_end()));
            }
            Ok(length) if !buffer[..length].contains(&b'\n') => {
                received.extend(&buffer[..length]);
                continue;
            }
            Ok(length) => received.extend(&buffer[..length]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "it timed out"));
            }
            Err(error) => return Err(error),
        }
        let mut lines = received.split(|byte| *byte == b'\n');
        if let Some(answer) = lines.find_map(|line| serde_json::from_slice(line).ok()) {
            return Ok(answer);
        }
    }
}
