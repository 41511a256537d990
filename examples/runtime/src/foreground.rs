//! `run`: staying with a container, to pass on its signals, its terminal and its exit status.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitCode;
use std::thread;

use anyhow::{Context, Result};
use nix::sys::signal::SigSet;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::create::{Options, create};
use crate::sys;

/// Returns the process's exit status, as a shell gives it. Every signal must be blocked.
fn wait(pid: Pid, master: Option<&File>) -> Result<u8> {
    loop {
        match (sys::next_signal()?, master) {
            (Some(Signal::CHILD), _) => {
                if let Some((_, status)) = waitpid(Some(pid), WaitOptions::NOHANG)? {
                    let killed = status.terminating_signal().map(|signal| 128 + signal);
                    return Ok(status.exit_status().or(killed).unwrap_or(255) as u8);
                }
            }
            (Some(Signal::WINCH), Some(master)) => sys::copy_window_size(master.as_fd()),
            (Some(signal), _) => kill_process(pid, signal)?,
            (None, _) => {}
        }
    }
}

/// Copies without the buffering of `Stdout`, which would hold a prompt back.
fn relay(mut from: impl Read, mut to: impl Write) {
    let mut buffer = [0; 4096];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if to.write_all(&buffer[..length]).and_then(|()| to.flush()).is_err() {
            return;
        }
    }
}

pub fn run(root: &Path, options: &Options, ignore_unsupported: bool) -> Result<ExitCode> {
    sys::restore_sigchld();
    SigSet::all().thread_block()?;
    let (console, other_end) = UnixStream::pair()?;
    let container = create(root, options, ignore_unsupported, Some(other_end))?;
    thread::scope(|scope| {
        let mut raw_mode = None;
        let attend = || {
            let master = sys::receive_fd(&console)?.map(File::from);
            if let Some(master) = &master {
                raw_mode = sys::RawMode::enter();
                sys::copy_window_size(master.as_fd());
                let (input, output) = (master.try_clone()?, master.try_clone()?);
                // It is not joined, because the input may never end.
                thread::Builder::new().spawn(move || relay(io::stdin(), input))?;
                thread::Builder::new().spawn_scoped(scope, || relay(output, io::stdout()))?;
            }
            container.start()?;
            wait(Pid::from_raw(container.record.pid).context("it has no process")?, master.as_ref())
        };
        let status = { attend }();
        // The output ends when the last process of the container has gone.
        if status.is_ok() { container.remove() } else { container.delete(true) }?;
        Ok((status?.into(), raw_mode))
    })
    .map(|(status, _raw_mode)| status)
}
