//! Mending what a check finds, as far as the config or the caller says what was meant.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use csipath::Directory;
use mountns::shared::Flag;
use nodekit_types::text::{printable, shell_word};
use nodekit_types::{Finding, MountPropagation, Severity};

use super::Draft;
use crate::layout::{Entry, clean};
use crate::nesting::Nesting;
use crate::options::OciOption;
use crate::{ChangeKind, Changes, Check, Config, Error, ErrorKind, Result, Runtime};

/// One change can call for another, as when a move changes where a symlink leads.
const MAX_ROUNDS: usize = 8;

/// Mends a config, changing as little as it can. A second run changes nothing.
///
/// - It moves a hidden mount after the one that hides it.
/// - It raises the root mode to what the binds' words need, and gives binds that would then leak
///   to the host a word that stops it.
/// - It adds a missing `rbind`, and removes options that do nothing but make a runtime fail.
///
/// It does not guess. A config cannot say that a bind with no word was meant to be bidirectional,
/// so that is an input, and Nomad's directory for a CSI plugin is left hidden without it: moved
/// alone, it would let workloads write to the node's disk in place of their volumes. Whatever is
/// not mended is in [`Changes::remaining`].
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
    flows: Vec<(PathBuf, MountPropagation)>,
    writable_cgroup: bool,
}

impl<'a> Fix<'a> {
    /// A fix that knows only what the config says.
    pub fn new() -> Self {
        Self::default()
    }

    /// Says that mounts made below the bind at `destination` must reach the host, and the reverse.
    #[must_use]
    pub fn bidirectional(self, destination: impl AsRef<Path>) -> Self {
        self.flow(destination, MountPropagation::Bidirectional)
    }

    /// Says which flow the bind at `destination` is meant to have, whatever its words are now.
    #[must_use]
    pub fn flow(mut self, destination: impl AsRef<Path>, flow: MountPropagation) -> Self {
        self.flows.push((clean(destination.as_ref()), flow));
        self
    }

    /// Also does [`Config::ensure_writable_cgroup`].
    #[must_use]
    pub fn writable_cgroup(mut self, writable: bool) -> Self {
        self.writable_cgroup = writable;
        self
    }

    /// The check that judges the result. Its rootfs shows where symlinks lead, and its runtime
    /// settles options on which runc and crun disagree.
    #[must_use]
    pub fn check(mut self, check: Check<'a>) -> Self {
        self.check = check;
        self
    }

    /// Mends `config`, or leaves it untouched and fails.
    ///
    /// # Errors
    ///
    /// `NotFound` if a destination that was named has no bind, `InvalidInput` if it was given two
    /// flows, and `Conflict` if the config rules its flow out.
    pub fn apply(&self, config: &mut (impl Config + ?Sized)) -> Result<Changes> {
        let (mut unstated, mut was_open, mut first) = (Vec::new(), false, 0);
        let mut changes = Draft::edit(config, &self.check, |draft| {
            draft.mend_all_options(self.check.inputs.runtime);
            self.apply_intent(draft)?;
            unstated = draft.unstated_binds();
            (was_open, first) = (draft.layout.binds_inherit_peers(), draft.changes.len());
            draft.mend(&self.check);
            Ok(())
        })?;
        // A bind with no word that was uncovered, or cut from the host, was taken to be private.
        let assumed = changes.list[first..]
            .iter()
            .filter(|change| was_open || change.kind == ChangeKind::Moved);
        let assumed: HashSet<&Path> = assumed.filter_map(|change| change.destination()).collect();
        unstated.retain(|destination| assumed.contains(destination.as_path()));
        changes.remaining.extend(unstated.into_iter().map(flow_not_stated));
        Ok(changes)
    }

    fn apply_intent(&self, draft: &mut Draft) -> Result<()> {
        for (target, flow) in &self.flows {
            let refuse = |kind, why: &str| {
                let message = format!("cannot make {} {flow}: {why}", printable(target));
                Error::new(kind, message).at(target)
            };
            if self.flows.iter().any(|(other, given)| other == target && given != flow) {
                return Err(refuse(ErrorKind::InvalidInput, "it was given another flow too"));
            }
            let mounts = &draft.layout.mounts;
            let index = mounts.iter().rposition(|entry| entry.target() == *target);
            let Some(index) = index.filter(|index| mounts[*index].is_bind()) else {
                return Err(refuse(ErrorKind::NotFound, &no_such_bind(mounts)));
            };
            draft.required_rootfs_propagation(*flow).map_err(|error| error.at(target))?;
            draft.set_propagation(index, *flow, &format!("its flow is to be {flow}"));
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

fn flow_not_stated(destination: PathBuf) -> Finding {
    let message = format!(
        "nothing says that mounts made below {} are to reach the host, so they will not",
        printable(&destination)
    );
    let word = shell_word(&destination).to_string();
    Finding::new(Severity::Info, "flow-not-stated", message)
        .with_fix(format!("if they must, as a storage plugin's do, pass --bidirectional {word}"))
        .with_path(destination)
}

/// Which of two contradictory words counts for nothing, if that is certain: the first or not.
fn first_loses(first: OciOption, second: OciOption, runtime: Option<Runtime>) -> Option<bool> {
    match (first, second) {
        // crun refuses any such pair. Under runc, a later word cannot undo an earlier one's cut.
        (OciOption::Propagation(first), OciOption::Propagation(second)) => {
            let narrows = second.direction() <= first.direction();
            (narrows && (second.recursive || !first.recursive)).then_some(true)
        }
        _ => {
            let ((flag, set), (other, _)) = (first.flag()?, second.flag()?);
            if flag != other {
                return None;
            }
            // The last word wins under runc, and the setting word under crun.
            if set { runtime.map(|runtime| runtime == Runtime::Runc) } else { Some(true) }
        }
    }
}

/// The option that a contradiction makes void, if there is one.
fn void_option(options: &[String], runtime: Option<Runtime>) -> Option<usize> {
    let words: Vec<OciOption> = options.iter().map(|word| OciOption::parse(word)).collect();
    let mut pairs =
        (0..words.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
    pairs.find_map(|(first, second)| {
        let (one, other) = (words[first], words[second]);
        let loses = one.contradicts(other).then(|| first_loses(one, other, runtime))??;
        Some(if loses { first } else { second })
    })
}

impl Draft {
    fn mend_options(&mut self, index: usize, runtime: Option<Runtime>) {
        let entry = &self.layout.mounts[index];
        let (is_bind, has_word) = (entry.is_bind(), entry.has_bind_option());
        if is_bind && !has_word {
            let why = "its type alone does not make a bind";
            self.edit_options(index, why, |options| options.insert(0, "rbind".to_owned()));
        }
        self.edit_options(index, "it has no effect, and runc refuses it", |options| {
            options.retain(|word| match OciOption::parse(word) {
                OciOption::Defaults => false,
                // Any other unknown word may be a slip for one that matters, such as "ro".
                OciOption::Data => {
                    !is_bind || !(word.contains('=') && !word.contains(',') || word.is_empty())
                }
                _ => true,
            });
        });
        self.edit_options(index, "another word overrules it", |options| {
            while let Some(void) = void_option(options, runtime) {
                options.remove(void);
            }
        });
    }

    /// The writable binds that have no propagation word.
    fn unstated_binds(&self) -> Vec<PathBuf> {
        let is_unstated = |entry: &&Entry| {
            entry.is_bind()
                && entry.direction().is_none()
                && !entry.flag_values(Flag::ReadOnly, false).any(|set| set)
        };
        self.layout
            .mounts
            .iter()
            .filter(is_unstated)
            .map(|entry| entry.destination.clone())
            .collect()
    }

    fn mend_propagation(&mut self) {
        for flow in [MountPropagation::Bidirectional, MountPropagation::HostToContainer] {
            let asks = |entry: &Entry| {
                entry.direction() == Some(flow)
                    && entry.propagation_options().all(|mode| mode.direction() == flow)
            };
            if self.layout.mounts.iter().any(asks) {
                // A root that cannot be raised is left for the check to report.
                let _ = self.raise_rootfs_propagation(flow);
            }
        }
        if self.layout.binds_inherit_peers() {
            // A plugin that has its flow from the root mode would lose its volumes.
            let is_a_plugins = |entry: &Entry| {
                let is_shaped =
                    entry.is_csi_directory() || Directory::given_to_plugin(&entry.source).is_some();
                is_shaped && entry.direction().is_none() && !entry.is_read_only()
            };
            self.isolate_binds(self.default_propagation(), |entry| !is_a_plugins(entry));
        }
    }

    fn mend(&mut self, check: &Check) {
        if self.layout.not_linux {
            return;
        }
        for _ in 0..MAX_ROUNDS {
            let before = self.changes.len();
            self.mend_propagation();
            let targets = check.inputs.targets(&self.layout);
            let stays = self.must_stay(&targets);
            self.uncover(&targets, |index| stays[index]);
            if self.changes.len() == before {
                break;
            }
            self.mend_all_options(check.inputs.runtime);
        }
    }

    fn mend_all_options(&mut self, runtime: Option<Runtime>) {
        if !self.layout.not_linux {
            (0..self.layout.mounts.len()).for_each(|index| self.mend_options(index, runtime));
        }
    }

    /// For each mount, whether uncovering it would do harm, or undo what was meant.
    fn must_stay(&self, targets: &[PathBuf]) -> Vec<bool> {
        let (mounts, root) = (&self.layout.mounts, &self.layout.root);
        let nesting = Nesting::new(targets);
        let is_shared: Vec<bool> = mounts
            .iter()
            .map(|entry| entry.direction() == Some(MountPropagation::Bidirectional))
            .collect();
        let has_word: Vec<bool> =
            mounts.iter().map(|entry| entry.propagation_options().next().is_some()).collect();
        let reaches_host = self.layout.namespace("user").is_none()
            && self
                .layout
                .rootfs_option()
                .is_some_and(|mode| mode.direction() == MountPropagation::Bidirectional);
        let inner_sources =
            mounts.iter().filter(|entry| entry.is_bind() && root.iter().next().is_some());
        let inner_sources: BTreeSet<PathBuf> = inner_sources
            .filter_map(|entry| entry.source.strip_prefix(root).ok())
            .map(clean)
            .collect();
        let is_drawn_on = |target: &PathBuf| {
            inner_sources
                .range::<PathBuf, _>(target..)
                .next()
                .is_some_and(|source| source.starts_with(target))
        };
        let stays = |(index, entry): (usize, &Entry)| {
            let replaces =
                |above: usize| entry.is_replaced_by(&targets[above]) && mounts[above].is_bind();
            let carrier = nesting.above(index).find(|above| has_word[*above]);
            let would_leak = carrier.is_some_and(|above| is_shared[above] && above > index);
            let half_fix = entry.is_csi_directory() && !(is_shared[index] && reaches_host);
            would_leak
                || half_fix
                || (entry.is_standard() && nesting.above(index).any(replaces))
                || is_drawn_on(&targets[index])
        };
        mounts.iter().enumerate().map(stays).collect()
    }
}
