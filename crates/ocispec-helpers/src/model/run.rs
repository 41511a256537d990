//! A runtime's steps, from creating the mount namespace to the last of the config's mounts.

mod mount_point;

use std::path::{Path, PathBuf};

use mountns::Propagation;
use mountns::shared::{Flag, Location, MountKey, MountModel, PropagationOption};
use nodekit_types::MountPropagation;

use super::files::{FileState, Files, Resolved};
use super::outcome::{Failure, MountOutcome, Obstacle};
use super::program::{ProgramFault, program_fault};
use super::refusals::refusal;
use super::scenario::{Environment, RuntimeVersion, Scenario};
use crate::layout::{Entry, Layout};
use crate::nesting::Nesting;
use crate::options::OciOption;

/// Stands for the bundle's path when that is not known. No real path contains a NUL.
const UNKNOWN_BUNDLE: &str = "/\0bundle";

/// The result of following the runtime's steps in one scenario.
pub(crate) struct Run {
    pub(crate) scenario: Scenario,
    pub(crate) outcomes: Vec<MountOutcome>,
    /// Each masked or read-only path whose mount would propagate to the host, with the index of
    /// the bind that contains it.
    pub(crate) protected_leaks: Vec<(PathBuf, usize)>,
    /// A propagated copy of a mount covered that mount or the rootfs. The runtime's later steps
    /// then act on the wrong mount, and the model does not follow them.
    pub(crate) lost_track: bool,
    /// The model reached its limit on work, so only `target` and `covered_by` are valid.
    pub(crate) exhausted: bool,
    /// The first path whose lookup failed, with the error. It was assumed to be a directory.
    pub(crate) failed_lookup: Option<String>,
    /// Why `process.cwd` can be neither entered nor created.
    pub(crate) cwd_failure: Option<Failure>,
    pub(crate) program_fault: Option<ProgramFault>,
}

struct Runner<'a> {
    layout: &'a Layout,
    environment: &'a Environment<'a>,
    scenario: Scenario,
    model: MountModel<'a>,
    files: Files,
    bundle: &'a Path,
    /// The `/` of the host, and of the runtime's copy of the host's namespace.
    host_root: Location,
    runtime_root: Location,
    rootfs: MountKey,
    /// The host's mount that contains the rootfs, if the runtime makes its copy of that private.
    rootfs_parent: Option<MountKey>,
    /// The path of the rootfs in the runtime's namespace.
    rootfs_path: Option<PathBuf>,
    /// For each item of `mounts` so far, the key of the first mount that it could have made.
    first_keys: Vec<MountKey>,
    lost_track: bool,
}

/// Returns the propagation that a runtime gives its new namespace before it mounts anything.
fn rootfs_propagation(layout: &Layout, version: RuntimeVersion) -> PropagationOption {
    let kind =
        if version == RuntimeVersion::Crun { Propagation::Private } else { Propagation::Slave };
    layout.rootfs_option().unwrap_or(PropagationOption { kind, recursive: true })
}

impl Run {
    pub(crate) fn new(layout: &Layout, environment: &Environment, scenario: Scenario) -> Self {
        let mut runner = Runner::start(layout, environment, scenario);
        let (mut outcomes, mut mounts) = (Vec::new(), Vec::new());
        for entry in &layout.mounts {
            let mut outcome = MountOutcome { target: entry.target(), ..MountOutcome::default() };
            mounts.push(runner.mount(entry, &mut outcome));
            outcomes.push(outcome);
        }
        let targets: Vec<PathBuf> = outcomes.iter().map(|outcome| outcome.target.clone()).collect();
        let nesting = Nesting::new(&targets);
        for (index, outcome) in outcomes.iter_mut().enumerate() {
            outcome.covered_by = nesting.hider(index);
            if let Some(mount) = mounts[index].filter(|_| !runner.model.is_exhausted()) {
                runner.inspect(&layout.mounts[index], mount, outcome);
            }
        }
        let protected_leaks =
            layout.protected.iter().filter_map(|path| runner.protected_leak(path)).collect();
        let exhausted = runner.model.is_exhausted();
        // After a failed mount the files are not what the process would find.
        let starts = !exhausted && mounts.iter().all(Option::is_some);
        let (cwd_failure, program_fault) =
            if starts { runner.start_process() } else { (None, None) };
        if exhausted {
            for (index, target) in targets.into_iter().enumerate() {
                let covered_by = nesting.hider(index);
                outcomes[index] = MountOutcome { target, covered_by, ..MountOutcome::default() };
            }
        }
        let (lost_track, failed_lookup) = (runner.lost_track, runner.files.failed_lookup);
        Self {
            scenario,
            outcomes,
            protected_leaks,
            lost_track,
            exhausted,
            failed_lookup,
            cwd_failure,
            program_fault,
        }
    }
}

impl<'a> Runner<'a> {
    /// Creates the mount namespace, and mounts the rootfs in it.
    fn start(layout: &'a Layout, environment: &'a Environment, scenario: Scenario) -> Self {
        let mut model = MountModel::new(environment.table);
        let root = model.unshare(layout.namespace("user").is_some());
        if !scenario.separate_source_mounts {
            let option = rootfs_propagation(layout, scenario.version);
            model.set_propagation(root, option.kind, option.recursive);
        }
        let (host_root, mut files) = (model.root_of(MountModel::HOST_ROOT), Files::default());
        files.states.insert(host_root.dentry, FileState::at(environment.host_files.clone()));
        let mut runner = Self {
            layout,
            environment,
            scenario,
            files,
            bundle: environment.bundle.as_deref().unwrap_or(Path::new(UNKNOWN_BUNDLE)),
            host_root,
            runtime_root: model.root_of(root),
            model,
            rootfs: root,
            rootfs_parent: None,
            rootfs_path: None,
            first_keys: Vec::new(),
            lost_track: false,
        };
        runner.mount_rootfs();
        runner
    }

    fn mount_rootfs(&mut self) {
        let environment = self.environment;
        let named = Some(self.layout.root.as_path()).filter(|root| root.file_name().is_some());
        let path = named.unwrap_or(Path::new("\0rootfs"));
        let found = self.resolve(self.runtime_root, path).filter(|it| it.path.parent().is_some());
        let is_in_table = named.is_some() && environment.shows_rootfs(self.layout);
        self.rootfs = match &found {
            Some(Resolved { end, missing, .. }) if is_in_table && missing.is_empty() => {
                let is_shared = self.model[end.mount].propagation.is_shared();
                if is_shared || self.scenario.version != RuntimeVersion::OldRunc {
                    self.model.set_propagation(end.mount, Propagation::Private, false);
                    self.rootfs_parent = self.resolve(self.host_root, path).map(|it| it.end.mount);
                }
                self.model.clone_tree(*end, true)
            }
            _ => self.new_filesystem(FileState::at(environment.rootfs.clone())),
        };
        if let Some(found) = found {
            self.files.create_missing(&found);
            self.model.attach_unpropagated(self.rootfs, found.end);
            self.rootfs_path = Some(found.path);
        }
        if self.is_crun() {
            self.model.set_propagation(self.rootfs, Propagation::Private, true);
        }
    }

    fn is_crun(&self) -> bool {
        self.scenario.version == RuntimeVersion::Crun
    }

    fn new_filesystem(&mut self, root: FileState) -> MountKey {
        let mount = self.model.new_filesystem();
        self.files.states.insert(self.model.root_of(mount).dentry, root);
        mount
    }

    /// Resolves a path outside the container, where a relative path starts at the bundle.
    fn resolve(&mut self, root: Location, path: &Path) -> Option<Resolved> {
        self.files.resolve(&mut self.model, root, &self.bundle.join(path))
    }

    /// Resolves a path in the container. The runtime finds the rootfs by its path each time, so
    /// it enters a mount that is stacked on the rootfs. A lookup from a process's `/` does not.
    fn resolve_in_rootfs(&mut self, path: &Path) -> Option<Resolved> {
        let root = self.model.follow_mounts(self.model.root_of(self.rootfs));
        self.files.resolve(&mut self.model, root, path)
    }

    /// Returns the index of the item of `mounts` that made `mount`, if one did.
    fn made_by(&self, mount: MountKey) -> Option<usize> {
        self.first_keys.partition_point(|first| *first <= mount).checked_sub(1)
    }

    /// Finds a bind's source in the runtime's namespace.
    fn find_source(&mut self, entry: &Entry) -> Result<Location, Failure> {
        match self.resolve(self.runtime_root, &entry.source).ok_or(Failure::SymlinkLoop)? {
            found if !found.missing.is_empty() => Err(Failure::SourceMissing),
            found if self.model[found.end.mount].propagation.is_unbindable() => {
                Err(Failure::SourceUnbindable)
            }
            found => Ok(found.end),
        }
    }

    fn source_on_host(&mut self, entry: &Entry) -> Option<Resolved> {
        let found = self.resolve(self.host_root, &entry.source)?;
        (entry.is_bind() && found.missing.is_empty()).then_some(found)
    }

    /// Makes one of the config's mounts and returns it, unless the runtime would fail.
    fn mount(&mut self, entry: &Entry, outcome: &mut MountOutcome) -> Option<MountKey> {
        if self.model.is_exhausted() {
            return None;
        }
        self.first_keys.push(self.model.next_key());
        let source = entry.is_bind().then(|| self.find_source(entry)).transpose();
        let on_host = self.source_on_host(entry);
        let host_mount = on_host.as_ref().map(|source| source.end.mount);
        outcome.source = on_host.map(|source| source.path);
        let is_directory = match &source {
            Ok(None) => Some(true),
            Ok(Some(source)) => self.files.states[&source.dentry].is_directory(),
            Err(_) => None,
        };
        let point = self.create_mount_point(entry, is_directory, outcome);
        let found = point.and_then(|point| Ok((source?, point)));
        let (source, point) = found.map_err(|failure| outcome.failure = Some(failure)).ok()?;
        let refused = refusal(self.layout, entry, self.scenario.version.runtime());
        outcome.failure =
            refused.or(self.refused_in_proc(entry, outcome)).or(outcome.failure.take());
        // crun has one MS_REC flag for the bind and for all of its propagation options.
        let crun_recursive = self.is_crun()
            && (entry.is_rbind() || entry.propagation_options().any(|option| option.recursive));
        let top = if let Some(source) = source {
            let recursive = entry.is_rbind() || !entry.has_bind_option() || crun_recursive;
            self.model.clone_tree(source, recursive)
        } else if entry.fs_type == "tmpfs"
            && !entry.parsed_options().any(|it| it == OciOption::TmpCopyUp)
        {
            self.new_filesystem(FileState::Created)
        } else {
            self.new_filesystem(self.same_as_hosts(&entry.fs_type))
        };
        self.attach(top, point, outcome);

        outcome.inherited_propagation = self.direction(top, host_mount);
        for PropagationOption { kind, recursive } in entry.propagation_options() {
            self.model.set_propagation(top, kind, recursive || crun_recursive);
        }
        self.apply_read_only(entry, top);
        outcome.propagation = self.direction(top, host_mount);
        if let (Some(host_mount), Some(wanted)) = (host_mount, entry.direction())
            && wanted > outcome.propagation
        {
            outcome.obstacles = self.obstacles(host_mount, wanted);
        }
        for submount in self.model.tree(top, true).into_iter().skip(1) {
            outcome.submount_sends |= self.model.propagates_to_host(self.model.root_of(submount));
            outcome.has_writable_submount |= !self.model[submount].read_only;
        }
        Some(top)
    }

    fn attach(&mut self, top: MountKey, mount_point: Location, outcome: &mut MountOutcome) {
        outcome.parent = self.made_by(mount_point.mount);
        for copy in self.model.attach(top, mount_point) {
            if !self.model.is_exhausted() {
                let path = self.model.mount_point(copy);
                outcome.leaks.push(path.strip_prefix(UNKNOWN_BUNDLE).unwrap_or(&path).to_owned());
            }
        }
        // The runtime finds its mount again by path, and the rootfs too.
        let found = self.resolve_in_rootfs(&outcome.target);
        self.lost_track |= found.is_none_or(|found| found.end.mount != top);
        if let Some(path) = self.rootfs_path.as_ref().filter(|_| !outcome.leaks.is_empty()) {
            let found = self.files.resolve(&mut self.model, self.runtime_root, path);
            self.lost_track |= found.is_none_or(|found| found.end.mount != self.rootfs);
        }
    }

    /// Applies `ro`, `rw`, `rro` and `rrw`, as far as they affect the mounts that come later.
    fn apply_read_only(&mut self, entry: &Entry, top: MountKey) {
        // Both runtimes make a tmpfs read-only after the last mount, and crun does that for every
        // mount. A remount clears each flag that it does not name.
        let mut requested = entry.flag_values(Flag::ReadOnly, false);
        let remounts = entry.parsed_options().any(|it| matches!(it, OciOption::Flag(..)));
        if self.is_crun() {
            let read_only = self.model[top].read_only && requested.any(|set| set);
            self.model.set_read_only(top, read_only, false);
        } else if entry.is_bind() && remounts {
            self.model.set_read_only(top, requested.last().unwrap_or(false), false);
        }
        if let Some(read_only) = entry.flag_values(Flag::ReadOnly, true).last()
            && (self.is_crun() || entry.is_bind())
        {
            self.model.set_read_only(top, read_only, true);
        }
    }

    /// Returns the directions in which mounts propagate between a bind and its source's mount.
    fn direction(&self, bind: MountKey, host_mount: Option<MountKey>) -> MountPropagation {
        let Some(host_mount) = host_mount else { return MountPropagation::None };
        let host = self.model[host_mount].propagation;
        if self.model.receives(host_mount, self.model[bind].propagation.peer_group()) {
            MountPropagation::Bidirectional
        } else if self.model.receives(bind, host.peer_group().or(host.master())) {
            MountPropagation::HostToContainer
        } else {
            MountPropagation::None
        }
    }

    fn obstacles(&self, host_mount: MountKey, wanted: MountPropagation) -> Vec<Obstacle> {
        let both_ways = wanted == MountPropagation::Bidirectional;
        let point = || self.model.mount_point(host_mount);
        let host = self.model[host_mount].propagation;
        let root = rootfs_propagation(self.layout, self.scenario.version);
        let is_root = host_mount == MountModel::HOST_ROOT && !self.scenario.separate_source_mounts;
        let by_root = (root.recursive || is_root) && root.direction() < wanted;
        let has_user_namespace = self.layout.namespace("user").is_some();
        let obstacles = [
            host.is_private().then(|| Obstacle::HostPrivate(point())),
            (both_ways && host.is_slave() && !host.is_shared())
                .then(|| Obstacle::HostSlave(point())),
            by_root.then_some(Obstacle::RootfsPropagation),
            (self.rootfs_parent == Some(host_mount)).then(|| Obstacle::RootfsParent(point())),
            (both_ways && has_user_namespace).then_some(Obstacle::UserNamespace),
        ];
        obstacles.into_iter().flatten().collect()
    }

    /// Examines a mount's destination after all of the mounts have been made.
    fn inspect(&mut self, entry: &Entry, mount: MountKey, outcome: &mut MountOutcome) {
        let Some(Resolved { end, .. }) = self.resolve_in_rootfs(&outcome.target) else { return };
        if end != self.model.root_of(mount) {
            outcome.covered_by = outcome.covered_by.or(self.made_by(end.mount));
        }
        outcome.sends = self.model.propagates_to_host(end);
        if let Some(source) = self.source_on_host(entry).filter(|it| it.end.dentry == end.dentry) {
            let group = self.model[source.end.mount].propagation.peer_group();
            outcome.receives = self.model.receives(end.mount, group);
        }
    }

    /// Enters the working directory, and looks for the program.
    fn start_process(&mut self) -> (Option<Failure>, Option<ProgramFault>) {
        let Some(process) = &self.layout.startup.process else { return (None, None) };
        let mut outcome = MountOutcome::default();
        // The runtime creates it as it does a mount point.
        let cwd =
            Entry { destination: process.cwd.clone().unwrap_or_default(), ..Entry::default() };
        let cwd_failure = self.create_mount_point(&cwd, Some(true), &mut outcome).err();
        let mut lookup = |path: &Path| {
            if self.model.is_exhausted() {
                return (FileState::Unknown, false);
            }
            let Some(found) = self.resolve_in_rootfs(path) else {
                return (FileState::Missing, false);
            };
            let entry = self.made_by(found.end.mount).map(|index| &self.layout.mounts[index]);
            let noexec = entry.and_then(|entry| entry.flag_values(Flag::NoExec, false).last());
            (self.files.states[&found.end.dentry].clone(), noexec == Some(true))
        };
        (cwd_failure.or(outcome.failure), program_fault(process, &mut lookup))
    }

    fn protected_leak(&mut self, path: &Path) -> Option<(PathBuf, usize)> {
        if self.model.is_exhausted() {
            return None;
        }
        let found = self.resolve_in_rootfs(path)?;
        let leaks = found.missing.is_empty() && self.model.propagates_to_host(found.end);
        leaks.then_some((found.path, self.made_by(found.end.mount)?))
    }
}
