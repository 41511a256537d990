//! Running a program that may keep running, and reading its output line by line.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};

use crate::subprocess::{Program, Termination};
use crate::sys::Process;
use crate::{procfs, wait};

/// A longer line is dropped whole, because a part of a secret could not be masked.
const MAX_LINE_BYTES: usize = 1 << 14;

/// How many of the last lines are kept for an error message.
const KEPT_LINES: usize = 5;

/// Returns a file in memory with these contents, which only its owner may open.
pub(crate) fn memory_file(contents: &[u8]) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create("input", MemfdFlags::CLOEXEC)?);
    rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
    file.write_all(contents).and_then(|()| file.rewind())?;
    Ok(file)
}

/// Receives each line of a program's output, and returns the text to keep for an error message.
pub(crate) type LineHandler = Box<dyn Fn(&[u8]) -> String + Send>;

struct Output {
    pipe: OwnedFd,
    has_ended: bool,
    /// The line so far, or `None` if it has become too long.
    line: Option<Vec<u8>>,
    last_lines: VecDeque<String>,
    handler: LineHandler,
}

impl Output {
    /// Reads what is in the pipe, up to its usual capacity.
    fn read(&mut self) -> Result<(), Errno> {
        let mut buffer = vec![0; 1 << 16];
        let length = match rustix::io::retry_on_intr(|| rustix::io::read(&self.pipe, &mut buffer)) {
            Err(Errno::AGAIN) => return Ok(()),
            other => other?,
        };
        for piece in buffer[..length].split_inclusive(|byte| *byte == b'\n') {
            self.line.iter_mut().for_each(|line| line.extend(piece));
            self.line.take_if(|line| line.len() > MAX_LINE_BYTES);
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
        if length == 0 {
            self.has_ended = true;
            self.end_line();
        }
        Ok(())
    }

    fn end_line(&mut self) {
        let line = self.line.replace(Vec::new());
        let line = line.as_deref().map_or(&b"(a line that is too long)"[..], <[u8]>::trim_ascii);
        if !line.is_empty() {
            self.last_lines.push_back((self.handler)(line));
            self.last_lines.drain(..self.last_lines.len().saturating_sub(KEPT_LINES));
        }
    }

    fn wait(&self) -> Result<usize, Errno> {
        let timeout = Timespec { tv_sec: 1, tv_nsec: 0 };
        poll(&mut [PollFd::new(&self.pipe, PollFlags::IN)], Some(&timeout))
    }
}

/// A running program. Dropping it kills the program, unless it has ended.
pub(crate) struct Daemon {
    /// `None` once the program has ended.
    process: Option<Process>,
    output: Output,
}

impl Daemon {
    pub(crate) fn start(program: &Program<'_>, handler: LineHandler) -> io::Result<Self> {
        let (pipe, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        // The program may outlive this process. Its end of the pipe is also a reader and does not
        // block, so that it then gets no SIGPIPE and does not hang.
        let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let writer = procfs::with_path(&writer, |it| rustix::fs::open(it, flags, Mode::empty()))?;
        let process = Some(program.start(writer.as_fd())?);
        let (line, last_lines) = (Some(Vec::new()), VecDeque::new());
        Ok(Self { process, output: Output { pipe, has_ended: false, line, last_lines, handler } })
    }

    fn status(&mut self) -> Option<io::Result<ExitStatus>> {
        let status = self.process.as_ref()?.status()?;
        self.process.take()?.reap_in_background();
        Some(status.map(ExitStatus::from_raw))
    }

    fn stop(&mut self) -> Termination {
        let stop = |process| Program::stop(process, Some(Duration::from_secs(5)));
        self.process.take().map_or(Termination::Killed, stop)
    }

    /// Waits until the program ends, or `is_ready` returns true, which gives `None`. At the
    /// deadline the program is killed.
    pub(crate) fn wait(
        &mut self,
        deadline: Instant,
        mut is_ready: impl FnMut() -> io::Result<bool>,
    ) -> io::Result<Option<Termination>> {
        let answer = wait::until(deadline, || {
            let status = self.status();
            // The output only explains a failure, and an error in reading it is not one.
            let _ = self.output.read();
            match status {
                Some(status) => Some(status.map(Termination::Exited).map(Some)),
                None => is_ready().map(|is_ready| is_ready.then_some(None)).transpose(),
            }
        });
        answer.unwrap_or_else(|| Ok(Some(self.stop())))
    }

    /// Returns the last lines of a program that has ended.
    pub(crate) fn last_lines(mut self) -> String {
        self.output.end_line();
        self.output.last_lines.make_contiguous().join("; ")
    }

    /// Starts a thread that reads the rest of the output and reaps the program. The thread ends
    /// when the program and any daemon that it has started have exited.
    pub(crate) fn leave_running(mut self) -> io::Result<()> {
        let follow = move || {
            let mut ending = None;
            while self.process.is_some() || !self.output.has_ended {
                if self.output.has_ended || self.output.wait().and(self.output.read()).is_err() {
                    thread::sleep(Duration::from_millis(100));
                }
                ending = ending.or(self.status().and_then(Result::ok));
            }
            if let Some(status) = ending {
                (self.output.handler)(format!("the program has ended ({status})").as_bytes());
            }
        };
        thread::Builder::new().name("mountns".into()).spawn(follow).map(drop)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // A panic in the handler must not take the mount away from its users.
        if !thread::panicking() {
            self.stop();
        }
    }
}
