//! A machine in memory, for drivers' unit tests.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;
use std::{panic, thread};

use mountns::FlagChange;
use nodekit_types::Outcome;

use crate::machine::interface::{Condition, Machine, MountJob, TopMount};
use crate::{Driver, Error, ErrorKind, Node, Result, Source, Stats, Success, Usage};

#[derive(Clone, Debug)]
struct Mounted {
    source: Source,
    is_block: bool,
    is_read_only: bool,
    flags: FlagChange,
    is_broken: bool,
}

#[derive(Debug, Default)]
struct State {
    mounts: BTreeMap<PathBuf, Mounted>,
    sizes: BTreeMap<PathBuf, u64>,
    failure: Option<ErrorKind>,
}

/// A machine that exists only in memory, for testing a [`Driver`] without root.
///
/// Its nodes follow the same rules as real ones, and call the driver in the same order. They open
/// no file, read no mount table and run no program: every path exists, and the host sees every
/// mount. To simulate a restart of the plugin, create a second node on the same simulator.
///
/// An async test can call a node directly, because the driver runs on another thread. The call
/// blocks the test's thread, so if the driver waits for a single-threaded runtime's timers or
/// sockets, make the call through `grpc::blocking` or the `Client` of `csicontroller`.
///
/// ```
/// use std::time::{Duration, Instant};
/// use csinode::{AccessMode, Capability, Driver, Request, Result, Share, Simulator, Source};
///
/// struct Nfs;
///
/// impl Driver for Nfs {
///     fn attach(&self, request: &Request, _: Instant) -> Result<Source> {
///         Ok(Source::Share(Share::new("nfs", format!("filer:/{}", request.volume_id()))))
///     }
/// }
///
/// let machine = Simulator::new();
/// let node = machine.node(Nfs).staging(false);
/// let request = Request::new("db", Capability::mount(AccessMode::MultiNodeMultiWriter));
/// node.publish(&request, "/pods/a/db", Instant::now() + Duration::from_secs(60))?;
/// assert_eq!(machine.source_at("/pods/a/db"), Some(Source::Share(Share::new("nfs", "filer:/db"))));
/// # Ok::<(), csinode::Error>(())
/// ```
#[doc(alias = "FakeMounter")]
#[derive(Clone, Debug, Default)]
pub struct Simulator(Arc<Mutex<State>>);

impl Simulator {
    /// Creates a machine with nothing mounted.
    pub fn new() -> Self {
        Self::default()
    }

    /// Creates a node that runs on this machine.
    pub fn node<D: Driver>(&self, driver: D) -> Node<D> {
        Node::on(driver, Arc::new(self.clone()))
    }

    /// Returns every mount point, sorted.
    pub fn mounts(&self) -> Vec<PathBuf> {
        self.state().mounts.keys().cloned().collect()
    }

    /// Returns the source that the driver gave for the volume that is mounted at `path`.
    pub fn source_at(&self, path: impl AsRef<Path>) -> Option<Source> {
        self.at(path.as_ref()).map(|mounted| mounted.source)
    }

    /// Returns whether `path` has a read-only mount.
    pub fn is_read_only(&self, path: impl AsRef<Path>) -> bool {
        self.at(path.as_ref()).is_some_and(|mounted| mounted.is_read_only)
    }

    /// Makes the next mount fail with an error of this kind.
    pub fn fail_next_mount(&self, kind: ErrorKind) {
        self.state().failure = Some(kind);
    }

    /// Breaks every existing mount of `source`, as if its server had died.
    pub fn kill(&self, source: &Source) {
        let mut state = self.state();
        let mounts = state.mounts.values_mut().filter(|mounted| is_same(&mounted.source, source));
        mounts.for_each(|mounted| mounted.is_broken = true);
    }

    /// Sets the size of the device at `path`. The default is 1 GiB.
    pub fn set_device_size(&self, path: impl Into<PathBuf>, bytes: u64) {
        self.state().sizes.insert(path.into(), bytes);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn at(&self, path: &Path) -> Option<Mounted> {
        self.state().mounts.get(path).cloned()
    }

    /// Replaces a directory that is a mount point with the source of that mount.
    fn resolve(&self, source: &Source) -> Source {
        match source {
            Source::Directory(path) => self.source_at(path).unwrap_or_else(|| source.clone()),
            _ => source.clone(),
        }
    }
}

const DEFAULT_SIZE: u64 = 1 << 30;

/// Compares two sources as the kernel would, ignoring their options.
fn is_same(one: &Source, other: &Source) -> bool {
    match (one, other) {
        (Source::Device(one), Source::Device(other)) => one.path() == other.path(),
        (Source::Share(one), Source::Share(other)) => one.source == other.source,
        _ => one == other,
    }
}

impl Machine for Simulator {
    // The real machine reads its mount table when no thread can be started, so this cannot share
    // its code. No simulated mount can hang, so the work then simply runs on the calling thread.
    fn run_with_deadline(&self, deadline: Instant, work: Box<dyn FnOnce() + Send>) -> Result<()> {
        let (work_sender, work_receiver) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let (end_sender, ended) = mpsc::channel();
        let body = move || end_sender.send(work_receiver.recv().map(|work| work()));
        let Ok(thread) = thread::Builder::new().spawn(body) else {
            work();
            return Ok(());
        };
        let _ = work_sender.send(work);
        let timeout = deadline.saturating_duration_since(Instant::now());
        if ended.recv_timeout(timeout) != Err(RecvTimeoutError::Timeout)
            && let Err(panic) = thread.join()
        {
            panic::resume_unwind(panic);
        }
        Ok(())
    }

    fn top_mount(&self, path: &Path) -> Result<Option<TopMount>> {
        let Some(Mounted { is_block, is_read_only, .. }) = self.at(path) else { return Ok(None) };
        Ok(Some(TopMount { is_block, is_read_only, mount_point: path.to_owned(), inode: (0, 0) }))
    }

    fn has_lost_its_server(&self, path: &Path) -> Result<bool> {
        Ok(matches!(self.source_at(path), Some(Source::Share(_))))
    }

    fn condition(&self, path: &Path, _: Instant) -> Result<Condition> {
        Ok(match self.at(path).is_some_and(|mounted| mounted.is_broken) {
            true => Condition::Broken("the test killed it".to_owned()),
            false => Condition::Healthy,
        })
    }

    fn is_mount_of(&self, path: &Path, source: &Source) -> Result<bool> {
        Ok(self.source_at(path).is_some_and(|has| is_same(&has, source)))
    }

    fn device_at(&self, path: &Path) -> Result<Option<Source>> {
        Ok(self.source_at(path).filter(|source| matches!(source, Source::Device(_))))
    }

    fn listed_mounts(&self) -> Result<Vec<(OsString, PathBuf)>> {
        let name = |source: &Source| match source {
            Source::Device(disk) => disk.path().into(),
            Source::Directory(path) => path.into(),
            Source::Share(share) => {
                share.shown_as.as_ref().unwrap_or(&share.source).expose().into()
            }
        };
        Ok(self.state().mounts.iter().map(|(path, it)| (name(&it.source), path.clone())).collect())
    }

    fn other_mount_points(&self, source: &Source, except: &[&Path]) -> Result<Vec<PathBuf>> {
        let source = self.resolve(source);
        let mut mounts = self.state().mounts.clone();
        mounts.retain(|path, it| !except.contains(&path.as_path()) && is_same(&it.source, &source));
        Ok(mounts.into_keys().collect())
    }

    fn mount(&self, job: &MountJob<'_>, source: &Source) -> Result<Success> {
        let (source, flags) = (self.resolve(source), job.request.options()?.flags());
        let (is_block, is_read_only) = (job.request.is_block(), job.request.is_read_only());
        let mut state = self.state();
        if let Some(has) = state.mounts.get(job.path).filter(|_| !job.replaces) {
            if is_same(&has.source, &source)
                && (has.is_read_only, has.flags) == (is_read_only, flags)
            {
                return Ok(Success::new(Outcome::Unchanged));
            }
            let problem = "already has another source mounted, or other mount flags";
            return Err(Error::conflict("target-conflict", job.path, problem, "unmount it first"));
        }
        if let Some(kind) = state.failure.take() {
            return Err(Error::new(kind, "the test made this mount fail"));
        }
        let mounted = Mounted { source, is_block, is_read_only, flags, is_broken: false };
        state.mounts.insert(job.path.to_owned(), mounted);
        Ok(Success::new(Outcome::Changed))
    }

    fn unmount(&self, path: &Path, _: bool) -> Result<Outcome> {
        Ok(Outcome::changed_if(self.state().mounts.remove(path).is_some()))
    }

    fn stats(&self, path: &Path, _: Instant) -> Result<Stats> {
        let total = self.device_size(path)?.unwrap_or(DEFAULT_SIZE);
        let bytes = match self.at(path).is_some_and(|mounted| mounted.is_block) {
            true => Usage::of_device(total),
            false => Usage { total, used: Some(0), available: Some(total) },
        };
        Ok(Stats { bytes: Some(bytes), ..Stats::default() })
    }

    fn device_size(&self, path: &Path) -> Result<Option<u64>> {
        let Some(Source::Device(disk)) = self.source_at(path) else { return Ok(None) };
        Ok(Some(self.state().sizes.get(disk.path()).copied().unwrap_or(DEFAULT_SIZE)))
    }

    fn grow(&self, _: &Path, _: Instant) -> Result<()> {
        Ok(())
    }
}
