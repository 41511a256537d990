//! Doing a command's work in a child process, so that the command can exit when its time is up.
//!
//! A thread that waits for a FUSE request which the server has read cannot be killed, and keeps its
//! process from exiting. So the program runs itself again with the same arguments. That deputy holds
//! neither the standard output nor the standard error, and answers with one line on a socket.

use std::env;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::Path;
use std::process::{self, Child, Command};
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use mountns::Outcome;
use nodekit_types::shared::until;
use rustix::process::{Signal, set_parent_process_death_signal};

/// In a deputy's environment, the process id of the command that started it.
const PARENT: &str = "NODEKIT_DEPUTY_OF";
/// How long a deputy has to answer after the deadline, and then to exit.
const GRACE: Duration = Duration::from_millis(250);

/// Whether anything changed, or the error's text.
type Answer = Result<bool, String>;

/// Has `work` done by a deputy, or in this process if none can be started. `work` must itself return
/// at the deadline. In a deputy this does not return.
pub fn run<'a>(
    mut paths: impl Iterator<Item = &'a Path>,
    deadline: Instant,
    work: impl FnOnce() -> mountns::Result<Outcome>,
) -> anyhow::Result<Outcome> {
    if let Ok(parent) = env::var(PARENT) {
        serve(&parent, work);
    }
    if paths.any(names_our_output) {
        return Ok(work()?);
    }
    let Ok((mut deputy, socket)) = start() else { return Ok(work()?) };
    let answer = read_answer(socket, deadline + GRACE);
    // One that has answered or hung up exits by itself, and the kernel may have reaped it already.
    if answer.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::UnexpectedEof) {
        let _ = deputy.kill();
    }
    until(Instant::now() + GRACE, || deputy.try_wait().transpose());
    match answer {
        Ok(answer) => answer.map(Outcome::changed_if).map_err(|text| anyhow!(text)),
        Err(error) => bail!(
            "the process that does the work gave no answer, and its work may yet take effect: {error}"
        ),
    }
}

/// Whether `path` would name something else in a deputy.
fn names_our_output(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "fd/1", "fd/2"].iter().any(|name| path.ends_with(name))
}

fn serve(parent: &str, work: impl FnOnce() -> mountns::Result<Outcome>) -> ! {
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    // The command may have been killed before that took effect.
    if parent != parent_id().to_string() {
        process::exit(2);
    }
    // The kernel has named this process after /proc/self/exe.
    let _ = rustix::thread::set_name(c"nodekit");
    let answer: Answer = work().map(Outcome::is_changed).map_err(|error| error.to_string());
    let sent = writeln!(io::stdout(), "\n{}", serde_json::json!(answer));
    process::exit(if sent.is_ok() { 0 } else { 2 })
}

fn start() -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut arguments = env::args_os();
    let deputy = Command::new("/proc/self/exe")
        .arg0(arguments.next().unwrap_or_default())
        .args(arguments)
        .env(PARENT, process::id().to_string())
        .stdout(OwnedFd::from(theirs.try_clone()?))
        .stderr(OwnedFd::from(theirs))
        .spawn()?;
    Ok((deputy, ours))
}

/// Reads up to the line with the answer. A deputy that is stuck never closes the socket.
fn read_answer(mut socket: UnixStream, deadline: Instant) -> io::Result<Answer> {
    let (mut said, mut buffer) = (Vec::new(), [0; 4096]);
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        socket.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
        match socket.read(&mut buffer) {
            Ok(0) => {
                let said = String::from_utf8_lossy(&said);
                let how = format!("it ended early. {}", said.trim());
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, how.trim_end()));
            }
            Ok(length) => said.extend(&buffer[..length]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "the time is up"));
            }
            Err(error) => return Err(error),
        }
        let mut lines = said.split(|byte| *byte == b'\n');
        if let Some(answer) = lines.find_map(|line| serde_json::from_slice(line).ok()) {
            return Ok(answer);
        }
    }
}
