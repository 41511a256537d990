//! A runtime's steps, from a new mount namespace to the last of the config's mounts.

use std::path::{Path, PathBuf};

use mountns::MountTable;
use nodekit_types::Flow;

use super::files::Content;
use super::outcome::{Failure, MountOutcome, Obstacle};
use super::world::{MountId, Side, Spot, State, World};
use crate::Runtime;
use crate::layout::{Entry, Layout};
use crate::nesting::Nesting;
use crate::options::{Flag, Mode, Sharing, Word};

/// Where the bundle is taken to be when that is not known. No real path has a NUL.
const SOMEWHERE: &str = "/\0bundle";

const PRIVATE: Mode = Mode { sharing: Sharing::Private, recursive: false };
const RPRIVATE: Mode = Mode { sharing: Sharing::Private, recursive: true };
const RSLAVE: Mode = Mode { sharing: Sharing::Slave, recursive: true };

/// A runtime, as finely as the model tells them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RuntimeVersion {
    /// runc 1.1, which leaves the mount that holds the rootfs alone if it is a slave.
    OldRunc,
    Runc,
    Crun,
}

impl RuntimeVersion {
    pub(crate) fn runtime(self) -> Runtime {
        if self == Self::Crun { Runtime::Crun } else { Runtime::Runc }
    }
}

/// One answer to each question that the config and the environment leave open.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scenario {
    pub(crate) version: RuntimeVersion,
    /// With no table: the sources are taken to lie on mounts other than the host's `/`.
    pub(crate) separate_source_mounts: bool,
}

/// What is known of the place where the runtime starts.
#[derive(Clone, Debug, Default)]
pub(crate) struct Environment<'a> {
    pub(crate) table: Option<&'a MountTable>,
    pub(crate) host_files: Option<PathBuf>,
    pub(crate) bundle: Option<PathBuf>,
    pub(crate) rootfs: Option<PathBuf>,
}

impl Environment<'_> {
    /// Whether the table can be trusted to show if the rootfs is a mount of its own.
    pub(crate) fn shows_rootfs(&self, layout: &Layout) -> bool {
        let is_placed = layout.root.is_absolute() || self.bundle.is_some();
        is_placed && self.table.is_some() && self.host_files.is_some() && self.rootfs.is_some()
    }
}

/// What one scenario comes to.
pub(crate) struct Run {
    pub(crate) scenario: Scenario,
    pub(crate) outcomes: Vec<MountOutcome>,
    /// Each masked or read-only path that would be mounted on the host too, and its carrier.
    pub(crate) protected_leaks: Vec<(PathBuf, usize)>,
    /// A mount's own copy hid it or the rootfs, so the runtime's next steps land on something else.
    pub(crate) derailed: bool,
    /// The model gave up, and only `target` and `covered_by` hold.
    pub(crate) exhausted: bool,
    /// The first path whose lookup failed, with the error. It was taken for a directory.
    pub(crate) failed_lookup: Option<String>,
}

struct Runner<'a> {
    layout: &'a Layout,
    scenario: Scenario,
    world: World,
    bundle: &'a Path,
    /// The roots of the host, of the runtime's copy of it, and of the container.
    host: MountId,
    outer: MountId,
    inner: MountId,
    /// The host's mount that holds the rootfs, if the runtime makes its copy private.
    rootfs_holder: Option<MountId>,
    /// Where the rootfs is in the runtime's namespace.
    rootfs_path: Option<PathBuf>,
    derailed: bool,
}

/// The mode that a runtime gives its new namespace before it mounts anything.
fn root_mode(layout: &Layout, version: RuntimeVersion) -> Mode {
    layout.mode().unwrap_or(if version == RuntimeVersion::Crun { RPRIVATE } else { RSLAVE })
}

impl Run {
    pub(crate) fn new(layout: &Layout, environment: &Environment, scenario: Scenario) -> Self {
        let mut runner = Runner::start(layout, environment, scenario);
        let mut outcomes = Vec::new();
        let mut shown = Vec::new();
        for (index, entry) in layout.mounts.iter().enumerate() {
            let mut outcome = MountOutcome { target: entry.target(), ..MountOutcome::default() };
            runner.world.cause = Some(index);
            shown.push(
                (!runner.world.is_exhausted()).then(|| runner.mount(entry, &mut outcome)).flatten(),
            );
            outcomes.push(outcome);
        }
        let targets: Vec<PathBuf> = outcomes.iter().map(|outcome| outcome.target.clone()).collect();
        let nesting = Nesting::new(&targets);
        for (index, outcome) in outcomes.iter_mut().enumerate() {
            outcome.covered_by = nesting.hider(index);
            if let Some(mount) = shown[index].filter(|_| !runner.world.is_exhausted()) {
                runner.inspect(&layout.mounts[index], mount, outcome);
            }
        }
        let protected_leaks =
            layout.protected.iter().filter_map(|path| runner.protected_leak(path)).collect();
        let exhausted = runner.world.is_exhausted();
        if exhausted {
            for (index, (outcome, target)) in outcomes.iter_mut().zip(targets).enumerate() {
                *outcome = MountOutcome {
                    target,
                    covered_by: nesting.hider(index),
                    ..MountOutcome::default()
                };
            }
        }
        let (derailed, failed_lookup) = (runner.derailed, runner.world.files.failed_lookup);
        Self { scenario, outcomes, protected_leaks, derailed, exhausted, failed_lookup }
    }
}

impl<'a> Runner<'a> {
    fn start(layout: &'a Layout, environment: &'a Environment, scenario: Scenario) -> Self {
        let mut world = World::default();
        let host = world.add_host(environment.table, environment.host_files.as_deref());
        world.start_counting();
        let outer = world.copy(world.root_of(host), true, Side::Container)[0];
        if layout.namespace("user").is_some() {
            world.set_mode(outer, RSLAVE);
        }
        if !scenario.separate_source_mounts {
            world.set_mode(outer, root_mode(layout, scenario.version));
        }
        let bundle = environment.bundle.as_deref().unwrap_or(Path::new(SOMEWHERE));
        let mut runner = Self {
            layout,
            scenario,
            world,
            bundle,
            host,
            outer,
            inner: outer,
            rootfs_holder: None,
            rootfs_path: None,
            derailed: false,
        };
        runner.inner = runner.mount_rootfs(environment);
        runner
    }

    fn mount_rootfs(&mut self, environment: &Environment) -> MountId {
        let (world, version) = (&mut self.world, self.scenario.version);
        let named = Some(self.layout.root.as_path()).filter(|root| root.file_name().is_some());
        let path = self.bundle.join(named.unwrap_or(Path::new("\0rootfs")));
        let content = environment.rootfs.clone().map_or(Content::Unknown, Content::At);
        let found = world.walk(self.outer, &path).filter(|walk| walk.path.parent().is_some());
        let is_shown = named.is_some() && environment.shows_rootfs(self.layout);
        let top = match &found {
            Some(walk) if is_shown && walk.missing.is_empty() => {
                let holder = walk.end.mount;
                if version != RuntimeVersion::OldRunc
                    || matches!(world[holder].state, State::Shared(_))
                {
                    world.set_mode(holder, PRIVATE);
                    self.rootfs_holder = world.walk(self.host, &path).map(|walk| walk.end.mount);
                }
                world.copy(walk.end, true, Side::Container)[0]
            }
            _ => {
                let file = world.files.filesystem(content);
                world.new_mount(Side::Container, file, State::Private)
            }
        };
        if let Some(walk) = found {
            walk.missing.iter().for_each(|spot| world.files[spot.file].content = Content::Made);
            world.place(top, walk.end);
            self.rootfs_path = Some(walk.path);
        }
        if version == RuntimeVersion::Crun {
            world.set_mode(top, RPRIVATE);
        }
        top
    }

    /// Whether the bind takes the mounts below its source along.
    fn is_recursive(&self, entry: &Entry) -> bool {
        // crun keeps one MS_REC for the bind and its propagation words.
        let lent = self.scenario.version == RuntimeVersion::Crun
            && entry.modes().any(|mode| mode.recursive);
        entry.is_rbind() || !entry.has_bind_word() || lent
    }

    /// Where a bind's source is in the runtime's namespace.
    fn find_source(&mut self, entry: &Entry) -> Result<Spot, Failure> {
        let walk = self.world.walk(self.outer, &self.bundle.join(&entry.source));
        match walk.ok_or(Failure::SymlinkLoop)? {
            walk if !walk.missing.is_empty() => Err(Failure::SourceMissing),
            walk if self.world[walk.end.mount].state == State::Unbindable => {
                Err(Failure::SourceUnbindable)
            }
            walk => Ok(walk.end),
        }
    }

    fn source_on_host(&mut self, entry: &Entry) -> Option<Spot> {
        let walk = self.world.walk(self.host, &self.bundle.join(&entry.source));
        walk.filter(|walk| entry.is_bind() && walk.missing.is_empty()).map(|walk| walk.end)
    }

    fn make_mount_point(
        &mut self,
        entry: &Entry,
        outcome: &mut MountOutcome,
    ) -> Result<Spot, Failure> {
        let walk = self.world.walk(self.inner, &entry.destination).ok_or(Failure::SymlinkLoop)?;
        let parent = &self.world[walk.missing.first().unwrap_or(&walk.end).mount];
        if parent.read_only || parent.filesystem_read_only {
            if !walk.missing.is_empty() {
                outcome.failure = Some(Failure::ReadOnlyParent(parent.cause));
            } else if self.world.files[walk.end.file].content == Content::Unknown
                && walk.end.file != parent.root
            {
                outcome.unchecked_parent = parent.cause;
            }
        }
        walk.missing.iter().for_each(|spot| self.world.files[spot.file].content = Content::Made);
        outcome.target = walk.path;
        Ok(walk.end)
    }

    /// Makes one mount, and gives it.
    fn mount(&mut self, entry: &Entry, outcome: &mut MountOutcome) -> Option<MountId> {
        let source = entry.is_bind().then(|| self.find_source(entry)).transpose();
        let holder = self.source_on_host(entry).map(|spot| spot.mount);
        let found = self.make_mount_point(entry, outcome).and_then(|point| Ok((source?, point)));
        let (source, point) = found.map_err(|failure| outcome.failure = Some(failure)).ok()?;
        let top = match source {
            Some(source) => self.world.copy(source, self.is_recursive(entry), Side::Container)[0],
            None => {
                let is_empty =
                    entry.fs_type == "tmpfs" && !entry.words().any(|word| word == Word::TmpCopyUp);
                let file = self.world.files.filesystem(if is_empty {
                    Content::Made
                } else {
                    Content::Unknown
                });
                self.world.new_mount(Side::Container, file, State::Private)
            }
        };
        outcome.carrier = self.world[point.mount].cause;
        for copy in self.world.attach(top, point) {
            if !self.world.is_exhausted() {
                let path = self.world.mount_point(copy);
                outcome.leaks.push(
                    path.strip_prefix(SOMEWHERE).map_or_else(|_| path.clone(), Path::to_owned),
                );
            }
        }
        // The runtime finds its mount again by the path.
        self.derailed |=
            self.world.walk(self.inner, &outcome.target).is_none_or(|walk| walk.end.mount != top);
        if let Some(path) = self.rootfs_path.as_ref().filter(|_| !outcome.leaks.is_empty()) {
            self.derailed |=
                self.world.walk(self.outer, path).is_none_or(|walk| walk.end.mount != self.inner);
        }
        outcome.inherited = self.link(top, holder);
        self.apply_words(entry, top);
        outcome.link = self.link(top, holder);
        if let (Some(holder), Some(wanted)) = (holder, entry.flow())
            && wanted > outcome.link
        {
            outcome.obstacles = self.obstacles(holder, wanted);
        }
        for below in self.world.tree(top).into_iter().skip(1) {
            outcome.submount_sends |=
                !self.world.receivers(self.world.root_of(below), Side::Host).is_empty();
            outcome.has_writable_submount |= !self.world[below].read_only;
        }
        Some(top)
    }

    fn apply_words(&mut self, entry: &Entry, top: MountId) {
        let is_crun = self.scenario.version == RuntimeVersion::Crun;
        let all_recursive =
            is_crun && (entry.is_rbind() || entry.modes().any(|mode| mode.recursive));
        for mode in entry.modes() {
            self.world.set_mode(top, Mode { recursive: mode.recursive || all_recursive, ..mode });
        }
        // Only binds matter here: both runtimes make a tmpfs read-only after the last mount, as
        // crun does every mount. A remount clears each flag that it does not name.
        let asked = || entry.settings(Flag::ReadOnly, false);
        let remounts =
            entry.words().any(|word| matches!(word, Word::Flag { recursive: false, .. }));
        if is_crun {
            self.world[top].read_only &= asked().any(|set| set);
        } else if entry.is_bind() && remounts {
            self.world[top].read_only = asked().last().unwrap_or(false);
        }
        if let Some(read_only) =
            entry.settings(Flag::ReadOnly, true).last().filter(|_| is_crun || entry.is_bind())
        {
            self.world
                .tree(top)
                .into_iter()
                .for_each(|mount| self.world[mount].read_only = read_only);
        }
    }

    /// How `mount` is tied to the host's mount `holder`.
    fn link(&self, mount: MountId, holder: Option<MountId>) -> Flow {
        match holder.map(|holder| (holder, self.world[holder].state)) {
            Some((holder, _)) if self.world.sends_to(mount, holder) => Flow::Bidirectional,
            Some((_, State::Shared(group) | State::Slave(group)))
                if self.world.receives_from(mount, group) =>
            {
                Flow::HostToContainer
            }
            _ => Flow::None,
        }
    }

    fn obstacles(&self, holder: MountId, wanted: Flow) -> Vec<Obstacle> {
        let both_ways = wanted == Flow::Bidirectional;
        let point = || self.world.mount_point(holder);
        let mode = root_mode(self.layout, self.scenario.version);
        let mode_applies =
            mode.recursive || (holder == self.host && !self.scenario.separate_source_mounts);
        let by_host = match self.world[holder].state {
            State::Private | State::Unbindable => Some(Obstacle::HostPrivate(point())),
            State::Slave(_) if both_ways => Some(Obstacle::HostSlave(point())),
            _ => None,
        };
        let obstacles = [
            by_host,
            (mode_applies && mode.sharing.flow() < wanted).then_some(Obstacle::RootMode),
            (self.rootfs_holder == Some(holder)).then(|| Obstacle::RootfsHolder(point())),
            (both_ways && self.layout.namespace("user").is_some())
                .then_some(Obstacle::UserNamespace),
        ];
        obstacles.into_iter().flatten().collect()
    }

    /// Looks at a mount's destination once everything is mounted.
    fn inspect(&mut self, entry: &Entry, mount: MountId, outcome: &mut MountOutcome) {
        let Some(walk) = self.world.walk(self.inner, &outcome.target) else { return };
        let seen = walk.end;
        if seen != self.world.root_of(mount) {
            outcome.covered_by = outcome.covered_by.or(self.world[seen.mount].cause);
        }
        outcome.sends = !self.world.receivers(seen, Side::Host).is_empty();
        outcome.receives = self.source_on_host(entry).is_some_and(|source| {
            source.file == seen.file && self.world.sends_to(source.mount, seen.mount)
        });
    }

    fn protected_leak(&mut self, path: &Path) -> Option<(PathBuf, usize)> {
        let walk = (!self.world.is_exhausted()).then(|| self.world.walk(self.inner, path))??;
        let leaks =
            walk.missing.is_empty() && !self.world.receivers(walk.end, Side::Host).is_empty();
        leaks.then_some((walk.path, self.world[walk.end.mount].cause?))
    }
}
