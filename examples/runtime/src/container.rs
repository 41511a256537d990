//! A container's directory under `--root`, and the commands that act on an existing container.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use cgroupv2::Cgroup;
use nix::sys::signal::Signal;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{CWD, Mode};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const CGROUP_ROOT: &str = "/sys/fs/cgroup";
/// How long any one step may take.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// What `state.json` holds.
#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    /// Zero until the process exists.
    pub pid: i32,
    /// It tells the process from a later one with the same ID.
    pub start_time: u64,
    pub bundle: PathBuf,
    pub cgroup: Option<PathBuf>,
    pub annotations: BTreeMap<String, String>,
}

pub struct Container {
    id: String,
    directory: PathBuf,
    pub record: Record,
}

/// Returns when a process started, or `None` if there is no such process.
pub fn start_time(pid: i32) -> Result<Option<u64>> {
    let stat = match fs::read(format!("/proc/{pid}/stat")) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => {
            return Ok(None);
        }
        stat => String::from_utf8_lossy(&stat?).into_owned(),
    };
    let field = stat.rsplit(')').next().and_then(|rest| rest.split_whitespace().nth(19));
    Ok(Some(field.context("/proc/PID/stat is too short")?.parse()?))
}

fn has_exited(process: &OwnedFd, within: Duration) -> Result<bool> {
    Ok(poll(&mut [PollFd::new(process, PollFlags::IN)], Some(&Timespec::try_from(within)?))? == 1)
}

impl Container {
    fn at(root: &Path, id: &str) -> Result<Self> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_+-.".contains(c);
        let is_valid = !id.is_empty() && !id.starts_with('.') && id.chars().all(is_plain);
        ensure!(is_valid, "{id:?} is not a container ID: use letters, digits, _, +, - and .");
        Ok(Self { id: id.to_owned(), directory: root.join(id), record: Record::default() })
    }

    /// Claims the ID, by creating its directory.
    pub fn claim(root: &Path, id: &str) -> Result<Self> {
        let container = Self::at(root, id)?;
        let created = DirBuilder::new().mode(0o700).recursive(true).create(root);
        match created.and_then(|()| DirBuilder::new().mode(0o700).create(&container.directory)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!("{id} exists already"),
            result => result.with_context(|| format!("cannot keep state in {root:?}"))?,
        }
        Ok(container)
    }

    pub fn load(root: &Path, id: &str) -> Result<Self> {
        let mut container = Self::at(root, id)?;
        ensure!(container.directory.try_exists()?, "the container {id} does not exist");
        match fs::read(container.directory.join("state.json")) {
            // It is being created, or its runtime was killed meanwhile.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            text => container.record = serde_json::from_slice(&text?).context("state.json")?,
        }
        Ok(container)
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn save(&self) -> Result<()> {
        let new = self.directory.join("state.new");
        fs::write(&new, serde_json::to_vec(&self.record)?)?;
        Ok(fs::rename(new, self.directory.join("state.json"))?)
    }

    /// The FIFO on which the container's process waits for `start`, which removes it.
    fn fifo(&self) -> PathBuf {
        self.directory.join("start.fifo")
    }

    /// The FIFO's name until the process is set up, which keeps `start` from finding it.
    fn early_fifo(&self) -> PathBuf {
        self.directory.join("creating.fifo")
    }

    pub fn create_fifo(&self) -> Result<File> {
        rustix::fs::mkfifoat(CWD, self.early_fifo(), Mode::RUSR | Mode::WUSR)?;
        Ok(File::options().read(true).write(true).open(self.early_fifo())?)
    }

    pub fn mark_created(&self) -> Result<()> {
        Ok(fs::rename(self.early_fifo(), self.fifo())?)
    }

    /// Returns a pidfd of the first process, unless it has exited.
    fn process(&self) -> Result<Option<OwnedFd>> {
        let Some(pid) = Pid::from_raw(self.record.pid) else { return Ok(None) };
        let process = match pidfd_open(pid, PidfdFlags::empty()) {
            Err(Errno::SRCH) => return Ok(None),
            process => process?,
        };
        let is_ours = start_time(self.record.pid)? == Some(self.record.start_time);
        Ok((is_ours && !has_exited(&process, Duration::ZERO)?).then_some(process))
    }

    fn status(&self) -> Result<&'static str> {
        Ok(match self.process()? {
            None if self.record.pid == 0 => "creating",
            None => "stopped",
            Some(_) if self.early_fifo().try_exists()? => "creating",
            Some(_) if self.fifo().try_exists()? => "created",
            Some(_) => "running",
        })
    }

    pub fn state(&self) -> Result<Value> {
        let (status, Record { pid, bundle, annotations, .. }) = (self.status()?, &self.record);
        let pid = if status == "stopped" { 0 } else { *pid };
        Ok(json!({
            "ociVersion": "1.0.2", "id": self.id, "status": status, "pid": pid, "bundle": bundle,
            "annotations": annotations,
        }))
    }

    pub fn start(&self) -> Result<()> {
        let fifo = File::options().write(true).custom_flags(libc::O_NONBLOCK).open(self.fifo());
        // Of two callers, only one can remove it.
        let started = fifo.and_then(|mut fifo| {
            fs::remove_file(self.fifo())?;
            fifo.write_all(b"!")
        });
        match started {
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENXIO)) => {
                bail!("cannot start {}, which is {}", self.id, self.status()?)
            }
            started => Ok(started?),
        }
    }

    pub fn kill(&self, signal: Signal) -> Result<()> {
        let process = self.process()?.with_context(|| format!("{} is not running", self.id))?;
        let signal = rustix::process::Signal::from_named_raw(signal as i32);
        Ok(pidfd_send_signal(process, signal.context("no such signal")?)?)
    }

    pub fn delete(&self, force: bool) -> Result<()> {
        let status = self.status()?;
        let may_go = force || matches!(status, "created" | "stopped");
        ensure!(may_go, "{} is {status}: kill it first, or pass --force", self.id);
        if let Some(process) = self.process()? {
            pidfd_send_signal(&process, rustix::process::Signal::KILL)?;
            ensure!(has_exited(&process, TIMEOUT)?, "{} does not exit", self.id);
        }
        self.remove()
    }

    /// Removes the cgroup with any process that is left in it, and then the directory.
    pub fn remove(&self) -> Result<()> {
        match self.record.cgroup.as_ref().map(Cgroup::open).transpose() {
            Err(error) if error.kind() != cgroupv2::ErrorKind::NotFound => return Err(error.into()),
            Ok(Some(cgroup)) if cgroup.remove().is_err() => {
                let deadline = Instant::now() + TIMEOUT;
                // A process that is not on record exits by itself, unless it is another container's.
                if self.record.pid == 0 {
                    cgroup.wait_empty(deadline)?;
                } else {
                    cgroup.kill(deadline)?;
                }
                cgroup.remove_tree()?;
            }
            _ => {}
        }
        Ok(fs::remove_dir_all(&self.directory)?)
    }
}
