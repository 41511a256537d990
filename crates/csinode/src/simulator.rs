//! A machine in memory, for drivers' unit tests.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use mountns::FlagChange;
use nodekit_types::{Finding, Outcome};

use crate::machine::interface::{Condition, Machine, MountJob, TopMount};
use crate::types::host::HostPolicy;
use crate::types::paths::PathKind;
use crate::{Done, Driver, Error, ErrorKind, Node, Request, Result, Source, Stats, Usage};

#[derive(Clone, Debug)]
struct Mounted {
    source: Source,
    seen: TopMount,
    flags: FlagChange,
    is_dead: bool,
}

#[derive(Debug, Default)]
struct State {
    mounts: BTreeMap<PathBuf, Mounted>,
    sizes: BTreeMap<PathBuf, u64>,
    failure: Option<ErrorKind>,
}

/// A machine that exists only in memory, for testing a [`Driver`] without root.
///
/// Its nodes follow the same rules as real ones and call the driver in the same order, but they
/// touch no file and run no program: every path exists, and the host sees every mount. A second node
/// on the same simulator is a restarted plugin.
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
#[derive(Clone, Debug, Default)]
pub struct Simulator(Arc<Mutex<State>>);

impl Simulator {
    /// A machine with nothing mounted.
    pub fn new() -> Self {
        Self::default()
    }

    /// A node that runs on it.
    pub fn node<D: Driver>(&self, driver: D) -> Node<D> {
        Node::on(driver, Arc::new(self.clone()))
    }

    /// Every path that has a mount, in order.
    pub fn mounts(&self) -> Vec<PathBuf> {
        self.state().mounts.keys().cloned().collect()
    }

    /// What the driver gave for the volume that is mounted at `path`.
    pub fn source_at(&self, path: impl AsRef<Path>) -> Option<Source> {
        self.at(path.as_ref()).map(|mounted| mounted.source)
    }

    /// Whether a read-only mount is at `path`.
    pub fn is_read_only(&self, path: impl AsRef<Path>) -> bool {
        self.at(path.as_ref()).is_some_and(|mounted| mounted.seen.is_read_only)
    }

    /// Makes the next mount fail with an error of this kind.
    pub fn fail_next_mount(&self, kind: ErrorKind) {
        self.state().failure = Some(kind);
    }

    /// Makes every present mount of `source` dead, as when its server goes.
    pub fn kill(&self, source: &Source) {
        let mut state = self.state();
        let mounts = state.mounts.values_mut().filter(|mounted| is_same(&mounted.source, source));
        mounts.for_each(|mounted| mounted.is_dead = true);
    }

    /// Sets the size of the device at `path`. Each starts with 1 GiB.
    pub fn set_device_size(&self, path: impl Into<PathBuf>, bytes: u64) {
        self.state().sizes.insert(path.into(), bytes);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn at(&self, path: &Path) -> Option<Mounted> {
        self.state().mounts.get(path).cloned()
    }

    /// A directory that is a mount stands for that mount's source.
    fn resolve(&self, source: &Source) -> Source {
        match source {
            Source::Directory(path) => self.source_at(path).unwrap_or_else(|| source.clone()),
            _ => source.clone(),
        }
    }
}

const FIRST_SIZE: u64 = 1 << 30;

/// As the kernel would tell: options play no part.
fn is_same(one: &Source, other: &Source) -> bool {
    match (one, other) {
        (Source::Device(one), Source::Device(other)) => one.path() == other.path(),
        (Source::Share(one), Source::Share(other)) => one.source == other.source,
        _ => one == other,
    }
}

fn wanted(request: &Request, source: Source) -> Result<Mounted> {
    let seen = TopMount {
        is_block: request.is_block(),
        is_read_only: request.is_read_only(),
        ..TopMount::default()
    };
    Ok(Mounted { source, seen, flags: request.options()?.flags(), is_dead: false })
}

impl Machine for Simulator {
    fn check_path(
        &self,
        _: PathKind,
        _: &Path,
        _: &HostPolicy,
        _: Option<u32>,
    ) -> Result<Option<Finding>> {
        Ok(None)
    }

    fn top_mount(&self, path: &Path) -> Result<Option<TopMount>> {
        Ok(self.at(path).map(|mounted| TopMount { mount_point: path.to_owned(), ..mounted.seen }))
    }

    fn condition(&self, path: &Path, _: Instant) -> Result<Condition> {
        let is_dead = self.at(path).is_some_and(|mounted| mounted.is_dead);
        Ok(if is_dead {
            Condition::Broken("the test killed it".to_owned())
        } else {
            Condition::Healthy
        })
    }

    fn is_mount_of(&self, path: &Path, source: &Source) -> Result<bool> {
        Ok(self.source_at(path).is_some_and(|has| is_same(&has, source)))
    }

    fn device_at(&self, path: &Path) -> Result<Option<Source>> {
        Ok(self.source_at(path).filter(|source| matches!(source, Source::Device(_))))
    }

    fn mount_points(&self, source: &Source, except: Option<&Path>) -> Result<Vec<PathBuf>> {
        let source = self.resolve(source);
        let mut paths = self.mounts();
        paths.retain(|path| {
            Some(path.as_path()) != except
                && self.source_at(path).is_some_and(|it| is_same(&it, &source))
        });
        Ok(paths)
    }

    fn mount(&self, job: &MountJob<'_>) -> Result<Done> {
        let wanted = wanted(job.request, self.resolve(job.source))?;
        let mut state = self.state();
        if let Some(has) = state.mounts.get(job.path).filter(|_| !job.replaces) {
            let how = |mounted: &Mounted| (mounted.seen.is_read_only, mounted.flags);
            if is_same(&has.source, &wanted.source) && how(has) == how(&wanted) {
                return Ok(Done::new(Outcome::Unchanged));
            }
            let (fault, fix) = ("holds another source, or other flags", "unmount it first");
            return Err(Error::refusal(
                ErrorKind::Conflict,
                "target-conflict",
                job.path,
                fault,
                fix,
            ));
        }
        if let Some(kind) = state.failure.take() {
            return Err(Error::new(kind, "the test made this mount fail"));
        }
        state.mounts.insert(job.path.to_owned(), wanted);
        Ok(Done::new(Outcome::Changed))
    }

    fn unmount(&self, path: &Path, _: bool) -> Result<Outcome> {
        Ok(Outcome::changed_if(self.state().mounts.remove(path).is_some()))
    }

    fn prepare_detach(&self, _: &Source, _: Instant) -> Result<()> {
        Ok(())
    }

    fn stats(&self, path: &Path, _: Instant) -> Result<Stats> {
        let total = self.device_size(path)?.unwrap_or(FIRST_SIZE);
        let bytes = match self.at(path).is_some_and(|mounted| mounted.seen.is_block) {
            true => Usage::of_device(total),
            false => Usage { total, used: Some(0), available: Some(total) },
        };
        Ok(Stats { bytes: Some(bytes), ..Stats::default() })
    }

    fn device_size(&self, path: &Path) -> Result<Option<u64>> {
        let Some(Source::Device(disk)) = self.source_at(path) else { return Ok(None) };
        Ok(Some(self.state().sizes.get(disk.path()).copied().unwrap_or(FIRST_SIZE)))
    }

    fn grow(&self, _: &Path, _: Instant) -> Result<()> {
        Ok(())
    }
}
