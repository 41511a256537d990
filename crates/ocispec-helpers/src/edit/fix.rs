//! Fixes what a check finds, as far as the config or the caller says what was intended.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use csipath::Directory;
use mountns::shared::Flag;
use nodekit_types::MountPropagation::{self, Bidirectional, HostToContainer};
use nodekit_types::text::{printable, shell_word};
use nodekit_types::{Finding, Severity};

use super::Draft;
use crate::layout::{Entry, clean};
use crate::nesting::Nesting;
use crate::options::OciOption;
use crate::{Change, ChangeKind, Changes, Check, Config, Error, ErrorKind, Result, Runtime};

/// One change can require another, as when a move changes where a symlink leads.
const MAX_ROUNDS: usize = 8;

/// Fixes a config, changing as little as it can. A second run changes nothing.
///
/// - It moves a hidden mount after the one that hides it.
/// - It raises `linux.rootfsPropagation` to what the binds' propagation options require. Binds that
///   would then leak mounts to the host get an option that prevents it.
/// - It adds a missing `rbind`, and removes options that do nothing but make a runtime fail.
///
/// It does not guess. A config cannot show that a bind with no propagation option was meant to be
/// bidirectional, so the caller must say so. Until then, Nomad's directory for a CSI plugin is left
/// hidden: if it were only moved, workloads would write to the node's disk instead of their
/// volumes. Whatever is not fixed is listed in [`Changes::remaining`].
///
/// ```
/// use ocispec_helpers::{Document, Fix};
///
/// let mut config = Document::parse(br#"{"mounts": [
///     {"destination": "/local/csi", "source": "/nomad/csi/node/nfs", "options": ["rbind"]},
///     {"destination": "/local", "source": "/nomad/alloc/1/local", "options": ["rbind"]}
/// ]}"#)?;
/// assert!(!Fix::new().apply(&mut config)?.remaining().is_clean());
///
/// let changes = Fix::new().bidirectional("/local/csi").apply(&mut config)?;
/// assert!(changes.remaining().is_clean());
/// assert_eq!(changes.list().len(), 4);
/// # Ok::<(), ocispec_helpers::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Fix<'a> {
    check: Check<'a>,
    requests: Vec<(PathBuf, MountPropagation)>,
    csi_plugin: bool,
    writable_cgroup: bool,
}

impl<'a> Fix<'a> {
    /// Returns a fix that knows only what the config says.
    pub fn new() -> Self {
        Self::default()
    }

    /// Says that mounts made below the bind at `destination` must reach the host, and the reverse.
    #[must_use]
    pub fn bidirectional(self, destination: impl AsRef<Path>) -> Self {
        self.propagation(destination, Bidirectional)
    }

    /// Sets the propagation that the bind at `destination` must have, whatever its options are now.
    #[must_use]
    pub fn propagation(mut self, destination: impl AsRef<Path>, wanted: MountPropagation) -> Self {
        self.requests.push((clean(destination.as_ref()), wanted));
        self
    }

    /// The earlier name of [`propagation`](Self::propagation).
    #[must_use]
    pub fn flow(self, destination: impl AsRef<Path>, flow: MountPropagation) -> Self {
        self.propagation(destination, flow)
    }

    /// Says that the config is a CSI node plugin's, so that its directory for volumes must be
    /// bidirectional. That is each bind that a check reports as `csi-bind-not-bidirectional`, unless
    /// [`propagation`](Self::propagation) names it.
    ///
    /// The caller vouches for the config. [`NodePlugin`](crate::NodePlugin) is for one that a job's
    /// author may have shaped.
    ///
    /// ```
    /// use ocispec_helpers::{Document, Fix};
    ///
    /// let mut config = Document::parse(br#"{"mounts": [
    ///     {"destination": "/volumes", "source": "/nomad/csi/node/nfs", "options": ["rbind"]}
    /// ]}"#)?;
    /// Fix::new().csi_plugin(true).apply(&mut config)?;
    /// assert!(config.as_str().contains("rshared"));
    /// # Ok::<(), ocispec_helpers::Error>(())
    /// ```
    #[must_use]
    pub fn csi_plugin(mut self, is_plugin: bool) -> Self {
        self.csi_plugin = is_plugin;
        self
    }

    /// Also does [`Config::ensure_writable_cgroup`].
    #[must_use]
    pub fn writable_cgroup(mut self, writable: bool) -> Self {
        self.writable_cgroup = writable;
        self
    }

    /// Sets the check that is run on the result. Its rootfs shows where symlinks lead, and its
    /// runtime decides between options on which runc and crun disagree.
    #[must_use]
    pub fn check(mut self, check: Check<'a>) -> Self {
        self.check = check;
        self
    }

    /// Fixes `config`. If this fails, the config is left untouched.
    ///
    /// # Errors
    ///
    /// - `NotFound` if there is no bind at a destination that was named, or if
    ///   [`csi_plugin`](Self::csi_plugin) finds none.
    /// - `InvalidInput` if one destination was given two different propagations.
    /// - `Conflict` if the config rules out a requested propagation or a writable cgroup.
    /// - `Unsupported` if a change was requested and the config is not for Linux.
    /// - `TooLarge` if the config would exceed the limits of a [`Document`](crate::Document).
    pub fn apply(&self, config: &mut (impl Config + ?Sized)) -> Result<Changes> {
        let (mut unstated, mut inherited_peers, mut first) = (Vec::new(), false, 0);
        let mut changes = Draft::edit(config, &self.check, |draft| {
            draft.fix_all_options(self.check.inputs.runtime);
            self.apply_requests(draft)?;
            unstated = draft.unstated_binds();
            (inherited_peers, first) = (draft.layout.binds_inherit_peers(), draft.changes.len());
            draft.fix(&self.check);
            Ok(())
        })?;
        // If a bind with no propagation option was uncovered, or cut off from the host, it was
        // assumed to be private. Tell the caller.
        let assumes = |change: &&Change| inherited_peers || change.kind == ChangeKind::Moved;
        let assumed: HashSet<&Path> =
            changes.list[first..].iter().filter(assumes).filter_map(Change::destination).collect();
        unstated.retain(|destination| assumed.contains(destination.as_path()));
        changes.remaining.extend(unstated.into_iter().map(propagation_not_stated));
        Ok(changes)
    }

    /// Returns the requests that [`csi_plugin`](Self::csi_plugin) stands for.
    fn plugin_requests(&self, mounts: &[Entry]) -> Result<Vec<(PathBuf, MountPropagation)>> {
        if !self.csi_plugin {
            return Ok(Vec::new());
        }
        // Of two mounts at one destination, a request means the later.
        let visible: BTreeMap<_, _> = mounts.iter().map(|entry| (entry.target(), entry)).collect();
        let mut binds =
            visible.into_iter().filter(|(_, entry)| entry.is_csi_directory()).peekable();
        if binds.peek().is_none() {
            return ErrorKind::NotFound.fail(
                "no writable bind is Nomad's or Swarm's directory for a CSI node plugin; name the \
                 plugin's binds with --bidirectional",
            );
        }
        let is_unnamed = |target: &PathBuf| self.requests.iter().all(|(named, _)| named != target);
        Ok(binds
            .map(|(target, _)| target)
            .filter(is_unnamed)
            .map(|it| (it, Bidirectional))
            .collect())
    }

    fn apply_requests(&self, draft: &mut Draft) -> Result<()> {
        let for_plugin = self.plugin_requests(&draft.layout.mounts)?;
        for (target, wanted) in self.requests.iter().chain(&for_plugin) {
            let refuse = |kind, why: &str| {
                let message = format!("cannot make {} {wanted}: {why}", printable(target));
                Error::new(kind, message).at(target)
            };
            if self.requests.iter().any(|(other, given)| other == target && given != wanted) {
                return Err(refuse(ErrorKind::InvalidInput, "another propagation was given too"));
            }
            let mounts = &draft.layout.mounts;
            let index = mounts.iter().rposition(|entry| entry.target() == *target);
            let Some(index) = index.filter(|index| mounts[*index].is_bind()) else {
                return Err(refuse(ErrorKind::NotFound, &no_such_bind(mounts)));
            };
            draft.required_rootfs_propagation(*wanted).map_err(|error| error.at(target))?;
            draft.set_propagation(index, *wanted, &format!("it must be {wanted}"));
        }
        if self.writable_cgroup { draft.ensure_writable_cgroup() } else { Ok(()) }
    }
}

fn no_such_bind(mounts: &[Entry]) -> String {
    const SHOWN: usize = 12;
    let mut binds = mounts.iter().filter(|entry| entry.is_bind()).map(Entry::to_string);
    let shown = binds.by_ref().take(SHOWN).collect::<Vec<_>>().join(", ");
    match binds.count() {
        _ if shown.is_empty() => "the config has no binds".to_owned(),
        0 => format!("no bind has that destination; the binds are at {shown}"),
        more => format!("no bind has that destination; the binds are at {shown} and {more} more"),
    }
}

fn propagation_not_stated(destination: PathBuf) -> Finding {
    let message = format!(
        "nothing says that mounts made below {} must reach the host, so they will not",
        printable(&destination)
    );
    let quoted = shell_word(&destination).to_string();
    Finding::new(Severity::Info, "flow-not-stated", message)
        .with_fix(format!("if they must, as a storage plugin's do, pass --bidirectional {quoted}"))
        .with_path(destination)
}

/// Whether the first of two contradictory options is the one without effect, if that is certain.
fn first_loses(first: OciOption, second: OciOption, runtime: Option<Runtime>) -> Option<bool> {
    // crun refuses two different propagation options. Under runc, the second overrides the first
    // only if it propagates no more, and covers at least the same mounts.
    if let (Some(first), Some(second)) = (first.propagation(), second.propagation()) {
        let narrows = second.direction() <= first.direction();
        return (narrows && (second.recursive || !first.recursive)).then_some(true);
    }
    // Under runc the last option wins, and under crun the one that sets the flag.
    match (first.flag()?, second.flag()?) {
        ((flag, _), (other, _)) if flag != other => None,
        ((_, true), _) => runtime.map(|runtime| runtime == Runtime::Runc),
        _ => Some(true),
    }
}

/// The index of the first option that another one overrides.
fn overridden_option(options: &[String], runtime: Option<Runtime>) -> Option<usize> {
    let options: Vec<_> = options.iter().map(|option| OciOption::parse(option)).collect();
    for (second, later) in options.iter().enumerate() {
        for (first, earlier) in options[..second].iter().enumerate() {
            if earlier.contradicts(*later)
                && let Some(first_loses) = first_loses(*earlier, *later, runtime)
            {
                return Some(if first_loses { first } else { second });
            }
        }
    }
    None
}

impl Draft {
    fn fix_options(&mut self, index: usize, runtime: Option<Runtime>) {
        let entry = &self.layout.mounts[index];
        let is_bind = entry.is_bind();
        if is_bind && !entry.has_bind_option() {
            let why = "its type alone does not make it a bind mount";
            self.edit_options(index, why, |options| options.insert(0, "rbind".to_owned()));
        }
        self.edit_options(index, "it has no effect, and runc refuses it", |options| {
            options.retain(|it| match OciOption::parse(it) {
                OciOption::Defaults => false,
                // Any other unknown option may be a misspelling of one that matters, such as "ro".
                OciOption::Data if is_bind => {
                    !(it.is_empty() || it.contains('=') && !it.contains(','))
                }
                _ => true,
            });
        });
        self.edit_options(index, "another option overrides it", |options| {
            while let Some(overridden) = overridden_option(options, runtime) {
                options.remove(overridden);
            }
        });
    }

    /// The writable binds that have no propagation option.
    fn unstated_binds(&self) -> Vec<PathBuf> {
        let is_unstated = |entry: &&Entry| {
            entry.is_bind()
                && entry.direction().is_none()
                && !entry.flag_values(Flag::ReadOnly, false).any(|set| set)
        };
        self.layout.mounts.iter().filter(is_unstated).map(|it| it.destination.clone()).collect()
    }

    fn fix_propagation(&mut self) {
        for wanted in [Bidirectional, HostToContainer] {
            let asks = |entry: &Entry| {
                entry.direction() == Some(wanted)
                    && entry.propagation_options().all(|it| it.direction() == wanted)
            };
            if self.layout.mounts.iter().any(asks) {
                // If rootfsPropagation cannot be raised, the final check reports that.
                let _ = self.raise_rootfs_propagation(wanted);
            }
        }
        if self.layout.binds_inherit_peers() {
            // Skip the binds of a CSI plugin that works only because of rootfsPropagation. Making
            // them private would keep its volumes from the host.
            let is_for_plugin = |entry: &Entry| {
                let has_csi_path =
                    entry.is_csi_directory() || Directory::given_to_plugin(&entry.source).is_some();
                has_csi_path && entry.direction().is_none() && !entry.is_read_only()
            };
            self.isolate_binds(self.default_propagation(), |entry| !is_for_plugin(entry));
        }
    }

    fn fix(&mut self, check: &Check) {
        if self.layout.not_linux {
            return;
        }
        for _ in 0..MAX_ROUNDS {
            let before = self.changes.len();
            self.fix_propagation();
            let targets = check.inputs.targets(&self.layout);
            self.uncover(&targets, &self.must_stay(&targets));
            if self.changes.len() == before {
                break;
            }
            self.fix_all_options(check.inputs.runtime);
        }
    }

    fn fix_all_options(&mut self, runtime: Option<Runtime>) {
        if !self.layout.not_linux {
            (0..self.layout.mounts.len()).for_each(|index| self.fix_options(index, runtime));
        }
    }

    /// For each mount, whether uncovering it would do harm, or undo what was intended.
    fn must_stay(&self, targets: &[PathBuf]) -> Vec<bool> {
        let (mounts, root) = (&self.layout.mounts, &self.layout.root);
        let nesting = Nesting::new(targets);
        let is_shared: Vec<bool> =
            mounts.iter().map(|entry| entry.direction() == Some(Bidirectional)).collect();
        let has_propagation: Vec<bool> =
            mounts.iter().map(|entry| entry.propagation_options().next().is_some()).collect();
        let reaches_host = self.layout.namespace("user").is_none()
            && self.layout.rootfs_option().is_some_and(|it| it.direction() == Bidirectional);
        // The sources of binds that lie inside the rootfs, as paths in the container.
        let binds = mounts.iter().filter(|entry| entry.is_bind() && !root.as_os_str().is_empty());
        let inner_sources: BTreeSet<PathBuf> =
            binds.filter_map(|entry| entry.source.strip_prefix(root).ok()).map(clean).collect();
        let holds_a_source = |target: &PathBuf| {
            let next = inner_sources.range::<PathBuf, _>(target..).next();
            next.is_some_and(|source| source.starts_with(target))
        };
        let stays = |(index, entry): (usize, &Entry)| {
            let replaces =
                |above: usize| entry.is_replaced_by(&targets[above]) && mounts[above].is_bind();
            let parent = nesting.above(index).find(|above| has_propagation[*above]);
            let would_leak = parent.is_some_and(|above| is_shared[above] && above > index);
            let would_miss_host = entry.is_csi_directory() && !(is_shared[index] && reaches_host);
            would_leak
                || would_miss_host
                || (entry.is_standard() && nesting.above(index).any(replaces))
                || holds_a_source(&targets[index])
        };
        mounts.iter().enumerate().map(stays).collect()
    }
}
