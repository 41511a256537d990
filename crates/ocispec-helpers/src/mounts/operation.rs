//! One mount of a config, as a `mountns` operation.

use std::path::{Path, PathBuf};

use mountns::shared::{self, PropagationOption};
use mountns::{
    Bind, DetachedMount, Filesystem, FlagChange, Flags, MountStatus, Outcome, Propagation, Remount,
    Target,
};
use rustix::fs::Mode;

use super::flags::{Defaults, flag_change, runc_flags, unless_locked};
use super::kind::{IdMap, Kind, require_own_cgroup_namespace};
use crate::ErrorKind::{Conflict, InvalidInput, Unsupported};
use crate::Result;
use crate::layout::{Entry, Layout};

const CGROUP_ROOT: &str = "/sys/fs/cgroup";

/// The `mountns` call that carries out a [`MountOperation`], which has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum MountAction {
    /// Call [`Bind::mount`].
    Bind(Bind),
    /// Call [`Filesystem::mount`].
    Filesystem(Filesystem),
    /// Call [`Remount::ensure`].
    Remount(Remount),
}

/// One item of a config's `mounts`, from [`Mounts::operations`](crate::Mounts::operations).
///
/// It is for a runtime that makes the `mountns` calls itself.
///
/// ```no_run
/// use ocispec_helpers::mountns::Target;
/// use ocispec_helpers::{Document, MountAction, Mounts};
///
/// let config = Document::parse(&std::fs::read("/bundle/config.json")?)?;
/// for operation in Mounts::new(&config, "/bundle")?.operations() {
///     let target = Target::beneath("/bundle/rootfs", operation.destination());
///     if let MountAction::Bind(bind) = operation.action()? {
///         bind.mount(&target)?;
///         if let Some(remount) = operation.afterwards() {
///             remount.ensure(&target)?;
///         }
///     }
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct MountOperation {
    destination: PathBuf,
    pub(crate) kind: Kind,
    defaults: Defaults,
    /// What the options that are not recursive ask of the flags.
    flags: FlagChange,
    /// The same, and under runc's defaults clearing the flags that no option names.
    replacing_flags: FlagChange,
    pub(crate) recursive_flags: FlagChange,
    propagation: Vec<PropagationOption>,
}

impl MountOperation {
    pub(crate) fn new(
        entry: &Entry,
        layout: &Layout,
        bundle: &Path,
        defaults: Defaults,
    ) -> Result<Self> {
        let (flags, replacing_flags) = match defaults {
            Defaults::Nodekit => [flag_change(entry, false); 2].into(),
            Defaults::Runc => runc_flags(entry),
        };
        let is_recursion_ignored = defaults == Defaults::Runc && !entry.has_bind_option();
        Ok(Self {
            destination: entry.destination.clone(),
            kind: Kind::read(entry, layout, bundle, defaults)?,
            defaults,
            flags,
            replacing_flags,
            recursive_flags: match is_recursion_ignored {
                true => FlagChange::new(),
                false => flag_change(entry, true),
            },
            propagation: entry.propagation_options().collect(),
        })
    }

    /// Returns the destination in the container. Confine it to the rootfs with [`Target::beneath`].
    pub fn destination(&self) -> &Path {
        &self.destination
    }

    /// Returns the call to make. For an id-mapped bind, this creates the user namespace, which
    /// requires `CAP_SETUID` and `CAP_SETGID`. It does not see the rootfs, so a tmpfs does not get
    /// the mode of its mount point.
    ///
    /// # Errors
    ///
    /// `Conflict` for a cgroup mount if the caller has not yet entered the config's cgroup
    /// namespace. `Unsupported` for a cgroup mount without a namespace on a host that lacks cgroup
    /// v2, and for a `remount` with both recursive and non-recursive options. Also fails if the user
    /// namespace cannot be created.
    pub fn action(&self) -> Result<MountAction> {
        self.action_with(self.flags(false), None)
    }

    /// Returns the remount that must follow [`action`](Self::action) to set the propagation, if any.
    pub fn afterwards(&self) -> Option<Remount> {
        let last = *self.propagation.last()?;
        // Under a shared parent, attaching makes any mount shared.
        let stays = self.sets_propagation()
            && matches!(last.kind, Propagation::Shared | Propagation::Unbindable);
        (!stays).then(|| Remount::new().propagation(last.kind).recursive(last.recursive))
    }

    /// Whether the action alone gives the whole tree its propagation, unless its parent is shared.
    pub(super) fn sets_propagation(&self) -> bool {
        matches!(self.kind, Kind::Bind { .. }) && self.propagation.len() == 1
    }

    pub(super) fn finish(&self, target: &Target) -> Result<Outcome> {
        Ok(self.afterwards().map_or(Ok(Outcome::Unchanged), |change| change.ensure(target))?)
    }

    /// The flags of the top mount.
    pub(crate) fn flags(&self, keep_writable: bool) -> FlagChange {
        let flags = self.flags.then(self.recursive_flags);
        if keep_writable { flags.clear(Flags::READ_ONLY) } else { flags }
    }

    fn has_type(&self, types: &[&str]) -> bool {
        matches!(&self.kind, Kind::Filesystem(new) if types.contains(&new.fs_type.as_str()))
    }

    pub(crate) fn is_tmpfs(&self) -> bool {
        self.has_type(&["tmpfs"])
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.flags(false).apply_to(Flags::empty()).contains(Flags::READ_ONLY)
    }

    pub(crate) fn is_id_mapped(&self) -> bool {
        matches!(self.kind, Kind::Bind { id_map: Some(_), .. })
    }

    /// Refuses `proc` or `sysfs` at a `resolved` path that is not the `expected` one.
    pub(crate) fn check_not_redirected(&self, resolved: &Path, expected: &Path) -> Result<()> {
        if self.has_type(&["proc", "sysfs"]) && resolved != expected {
            return Conflict
                .fail("a symlink in the rootfs redirects it, which would bypass maskedPaths");
        }
        Ok(())
    }

    /// The propagation types to set once a mount from [`detach`](Self::detach) is attached.
    pub(crate) fn propagation_after_attaching(&self) -> impl Iterator<Item = PropagationOption> {
        let is_runc = self.defaults == Defaults::Runc;
        let skipped = if is_runc { 0 } else { self.propagation.len().saturating_sub(1) };
        let is_whole_tree = !is_runc && self.sets_propagation();
        let options = self.propagation[skipped..].iter();
        options.map(move |it| PropagationOption { recursive: it.recursive || is_whole_tree, ..*it })
    }

    /// Calls `change` with the flags for the top mount of an existing filesystem.
    pub(crate) fn with_top_flags<T>(
        &self,
        change: impl Fn(FlagChange) -> mountns::Result<T>,
    ) -> Result<T> {
        unless_locked(self.replacing_flags, self.flags, change)
    }

    /// Once an option has cut the link to the source's peers, no later one restores it.
    fn narrowest_propagation(&self) -> Option<Propagation> {
        let options = self.propagation.iter().filter(|_| matches!(self.kind, Kind::Bind { .. }));
        options.min_by_key(|it| it.direction()).map(|it| it.kind)
    }

    /// Describes the bind mount, without its propagation and the flags of its top mount.
    pub(crate) fn bind(&self) -> Result<Bind> {
        let bind = match &self.kind {
            Kind::Bind { source, recursive, id_map } => {
                let bind = Bind::new(source).recursive(*recursive);
                match id_map {
                    None => bind,
                    Some(IdMap { users, groups, recursive }) => {
                        let map = if *recursive { Bind::recursive_id_map } else { Bind::id_map };
                        map(bind, mountns::user_namespace(users, groups)?)
                    }
                }
            }
            Kind::OuterCgroup(_) if MountStatus::of(CGROUP_ROOT)?.fs_type() != "cgroup2" => {
                return Unsupported.fail("/sys/fs/cgroup is not cgroup v2");
            }
            Kind::OuterCgroup(_) => Bind::new(CGROUP_ROOT),
            Kind::Filesystem(_) | Kind::Remount => return InvalidInput.fail("it is not a bind"),
        };
        Ok(bind.recursive_flags(self.recursive_flags).create_parents(true))
    }

    /// Makes the detached mount for the result of [`bind`](Self::bind).
    pub(crate) fn detach(&self, bind: &Bind) -> Result<DetachedMount> {
        // An unbindable mount cannot be attached under a shared one.
        let propagation = self.narrowest_propagation().filter(|it| *it != Propagation::Unbindable);
        self.with_top_flags(|flags| {
            let bind = bind.clone().flags(flags);
            match self.defaults {
                Defaults::Nodekit => {
                    bind.propagation(propagation.unwrap_or(Propagation::Private)).detach()
                }
                Defaults::Runc => shared::detach_keeping_propagation(&bind),
            }
        })
    }

    /// `mode` is that of the mount point, if it exists.
    pub(super) fn action_with(&self, flags: FlagChange, mode: Option<Mode>) -> Result<MountAction> {
        Ok(match &self.kind {
            Kind::Bind { .. } | Kind::OuterCgroup(_) => {
                let mut bind = self.bind()?.flags(flags);
                if let Some(propagation) = self.narrowest_propagation() {
                    bind = bind.propagation(propagation);
                }
                MountAction::Bind(bind)
            }
            Kind::Filesystem(new) => {
                if self.has_type(&["cgroup2"]) {
                    require_own_cgroup_namespace()?;
                }
                MountAction::Filesystem(new.describe(mode, "")?.flags(flags))
            }
            Kind::Remount if self.recursive_flags == FlagChange::new() => {
                MountAction::Remount(Remount::new().flags(flags))
            }
            Kind::Remount if self.flags == FlagChange::new() => {
                MountAction::Remount(Remount::new().flags(flags).recursive(true))
            }
            Kind::Remount => {
                return Unsupported
                    .fail("a remount cannot mix recursive and non-recursive options");
            }
        })
    }
}
