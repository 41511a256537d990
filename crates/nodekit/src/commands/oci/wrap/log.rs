//! Writing to the runtime's log, in its format. A line that cannot be written at once is dropped.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nodekit_types::text::printable;
use ocispec_helpers::Runtime;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::arguments::Arguments;

enum Sink<'a> {
    StandardError,
    File(&'a Path),
    /// crun logs to syslog or to the journal.
    Elsewhere,
}

pub struct Log<'a> {
    sink: Sink<'a>,
    json: bool,
}

impl<'a> Log<'a> {
    pub fn new(arguments: &Arguments<'a>, runtime: Option<Runtime>) -> Self {
        let file = |path| Sink::File(Path::new(std::ffi::OsStr::from_bytes(path)));
        let sink = match arguments.log.map(OsStrExt::as_bytes) {
            None | Some(b"" | b"/dev/stderr") => Sink::StandardError,
            Some(path) if runtime == Some(Runtime::Runc) => file(path),
            Some(log) if log.starts_with(b"syslog:") || log.starts_with(b"journald:") => {
                Sink::Elsewhere
            }
            Some(log) => file(log.strip_prefix(b"file:").unwrap_or(log)),
        };
        Self { sink, json: arguments.logs_json }
    }

    /// Logs where the runtime does. With no `--log` that is standard error.
    pub fn write(&self, level: &str, message: impl Display) {
        match self.sink {
            Sink::StandardError => drop(to_standard_error(&self.line(level, message))),
            _ => self.to_file(level, message),
        }
    }

    /// Logs only if the runtime has a log file.
    pub fn to_file(&self, level: &str, message: impl Display) {
        if let Sink::File(path) = self.sink {
            let _ = append(path, &self.line(level, message));
        }
    }

    fn line(&self, level: &str, message: impl Display) -> String {
        let message = format!("nodekit: {}", printable(&message.to_string()));
        match self.json {
            true => format!("{}\n", serde_json::json!({"level": level, "msg": message})),
            false => format!("{message}\n"),
        }
    }
}

fn append(path: &Path, line: &str) -> io::Result<()> {
    // Opening a FIFO can block, and closing it ends its reader's input.
    if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        return Ok(());
    }
    let mut file = File::options().append(true).create(true).mode(0o644).open(path)?;
    let length = file.metadata()?.len();
    // containerd stops reading at a broken line, and would then miss the runtime's own error.
    file.write_all(line.as_bytes()).or_else(|_| file.set_len(length))
}

fn to_standard_error(line: &str) -> io::Result<()> {
    // This may be the container's pipe, which nobody reads until the runtime has returned.
    let stderr = io::stderr();
    let mut ready = [PollFd::new(&stderr, PollFlags::OUT)];
    poll(&mut ready, Some(&Timespec::default()))?;
    if ready[0].revents() == PollFlags::OUT && line.len() <= libc::PIPE_BUF {
        rustix::io::write(&stderr, line.as_bytes())?;
    }
    Ok(())
}
