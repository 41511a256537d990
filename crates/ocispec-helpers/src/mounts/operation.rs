//! One mount of a config, as a `mountns` operation.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mountns::shared::{Flag, PropagationOption, with_flag};
use mountns::{
    Bind, Filesystem, FlagChange, Flags, Helper, IdRange, MountStatus, Options, Outcome,
    Propagation, Remount, Target,
};

use crate::ErrorKind::{Conflict, InvalidInput, Unsupported};
use crate::layout::{Entry, Layout};
use crate::options::{OciOption, redacted};
use crate::{Error, Result};

const CGROUP_ROOT: &str = "/sys/fs/cgroup";
/// The inode that the kernel reserves for the initial cgroup namespace.
const INITIAL_CGROUP_NAMESPACE: u64 = 0xEFFF_FFFB;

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

#[derive(Clone, Debug)]
struct IdMap {
    users: Vec<IdRange>,
    groups: Vec<IdRange>,
    recursive: bool,
}

/// `OuterCgroup` binds the caller's cgroup v2 mount, for a container without a cgroup namespace.
#[derive(Clone, Debug)]
enum Kind {
    Bind { source: PathBuf, recursive: bool, id_map: Option<IdMap> },
    Filesystem { fs_type: String, filesystem: Box<Filesystem> },
    OuterCgroup,
    Remount,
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
    kind: Kind,
    flags: FlagChange,
    recursive_flags: FlagChange,
    propagation: Vec<PropagationOption>,
}

/// What the recursive options, or the others, ask of a mount's flags.
fn flag_change(entry: &Entry, recursive: bool) -> FlagChange {
    let (mut change, mut atime) = (FlagChange::new(), None);
    for option in entry.parsed_options() {
        let Some((flag, set)) = option.flag() else { continue };
        if recursive != matches!(option, OciOption::RecursiveFlag(..)) {
            continue;
        }
        if flag.is_atime() {
            // Clearing one mode leaves another that was named, or else the kernel's default.
            let other = atime.filter(|named| *named != flag);
            atime = Some(if set { flag } else { other.unwrap_or(Flag::RelAtime) });
        } else {
            change = with_flag(change, flag, set);
        }
    }
    atime.map_or(change, |mode| with_flag(change, mode, true))
}

/// The mount's own mappings, or else those of the container's user namespace.
fn id_map(entry: &Entry, layout: &Layout) -> Result<Option<IdMap>> {
    let option = entry.parsed_options().rfind(|option| matches!(option, OciOption::IdMap(_)));
    let (users, groups) = match (entry.uid_map.is_empty() && entry.gid_map.is_empty(), option) {
        (true, None) => return Ok(None),
        (true, Some(_)) => (layout.uid_map.clone(), layout.gid_map.clone()),
        (false, _) => (entry.uid_map.clone(), entry.gid_map.clone()),
    };
    if users.is_empty() || groups.is_empty() {
        return InvalidInput.fail(
            "id mapping requires both uidMappings and gidMappings, on the mount or in linux",
        );
    }
    Ok(Some(IdMap { users, groups, recursive: option == Some(OciOption::IdMap(true)) }))
}

fn new_filesystem(entry: &Entry) -> Result<Kind> {
    let is_for_filesystem = |option: &&str| match OciOption::parse(option) {
        // This drops "silent", which only quiets the kernel's log, and "iversion", which the
        // filesystem decides for itself.
        OciOption::Flag(flag, _) => flag.is_superblock(),
        other => other == OciOption::Data,
    };
    let data: Vec<&str> =
        entry.options.iter().map(String::as_str).filter(is_for_filesystem).collect();
    let fs_type = if entry.is_cgroup() { "cgroup2" } else { &entry.fs_type };
    let source = Some(entry.source.as_os_str()).filter(|source| !source.is_empty());
    let filesystem = Filesystem::new(fs_type, source.unwrap_or(fs_type.as_ref()))
        .options(Options::parse(data.join(","))?)
        .helper(Helper::Never)
        .create_parents(true);
    Ok(Kind::Filesystem { fs_type: fs_type.to_owned(), filesystem: Box::new(filesystem) })
}

fn read_kind(entry: &Entry, layout: &Layout, bundle: &Path) -> Result<Kind> {
    let find = |wanted: &[OciOption]| {
        let found = entry.options.iter().find(|option| wanted.contains(&OciOption::parse(option)));
        found.map(|option| redacted(option))
    };
    if let Some(option) = find(&[OciOption::TmpCopyUp, OciOption::Crun]) {
        return Unsupported.fail(format!("the option {option} is not supported"));
    }
    let (data, id_map) = (find(&[OciOption::Data]), id_map(entry, layout)?);
    let is_remount = find(&[OciOption::Remount]).is_some();
    if id_map.is_some() && (is_remount || !entry.has_bind_option()) {
        return Unsupported.fail("only a new bind mount can be id-mapped");
    }
    if is_remount {
        let Some(option) = data else { return Ok(Kind::Remount) };
        return Unsupported.fail(format!("a remount changes only flags, and {option} is not one"));
    }
    if entry.is_cgroup() && layout.namespace("cgroup").is_none() {
        Ok(Kind::OuterCgroup)
    } else if !entry.is_bind() && entry.fs_type.is_empty() {
        InvalidInput.fail("it has no type, and is not a bind mount")
    } else if !entry.is_bind() {
        new_filesystem(entry)
    } else if !entry.has_bind_option() {
        InvalidInput.fail("its type alone does not make it a bind mount: add the option \"rbind\"")
    } else if entry.source.as_os_str().is_empty() {
        InvalidInput.fail("it is a bind mount with no source")
    } else if let Some(option) = data {
        InvalidInput.fail(format!("{option} is not an option of a bind mount"))
    } else {
        Ok(Kind::Bind { source: bundle.join(&entry.source), recursive: entry.is_rbind(), id_map })
    }
}

/// In the initial cgroup namespace, mounting cgroup2 would reset the whole host's mount options.
fn require_own_cgroup_namespace() -> Result<()> {
    let path = Path::new("/proc/thread-self/ns/cgroup");
    let namespace = path.metadata().map_err(|error| Error::from_io(path, error))?;
    if namespace.ino() == INITIAL_CGROUP_NAMESPACE {
        return Conflict.fail(
            "the config has a cgroup namespace, but the caller is still in the host's: \
             enter it first",
        );
    }
    Ok(())
}

impl MountOperation {
    pub(super) fn new(entry: &Entry, layout: &Layout, bundle: &Path) -> Result<Self> {
        Ok(Self {
            destination: entry.destination.clone(),
            kind: read_kind(entry, layout, bundle)?,
            flags: flag_change(entry, false),
            recursive_flags: flag_change(entry, true),
            propagation: entry.propagation_options().collect(),
        })
    }

    /// Returns the destination in the container. Confine it to the rootfs with [`Target::beneath`].
    pub fn destination(&self) -> &Path {
        &self.destination
    }

    /// Returns the call to make. For an id-mapped bind, this creates the user namespace, which
    /// requires `CAP_SETUID` and `CAP_SETGID`.
    ///
    /// # Errors
    ///
    /// `Conflict` for a cgroup mount if the caller has not yet entered the config's cgroup
    /// namespace. `Unsupported` for a cgroup mount without a namespace on a host that lacks cgroup
    /// v2, and for a `remount` with both recursive and non-recursive options. Also fails if the user
    /// namespace cannot be created.
    pub fn action(&self) -> Result<MountAction> {
        self.action_with(self.flags(false))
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
    pub(super) fn flags(&self, keep_writable: bool) -> FlagChange {
        let flags = self.flags.then(self.recursive_flags);
        if keep_writable { flags.clear(Flags::READ_ONLY) } else { flags }
    }

    fn has_type(&self, types: &[&str]) -> bool {
        matches!(&self.kind, Kind::Filesystem { fs_type, .. } if types.contains(&fs_type.as_str()))
    }

    pub(super) fn is_tmpfs(&self) -> bool {
        self.has_type(&["tmpfs"])
    }

    pub(super) fn is_read_only_tmpfs(&self) -> bool {
        self.is_tmpfs() && self.flags(false).apply_to(Flags::empty()).contains(Flags::READ_ONLY)
    }

    pub(super) fn must_not_be_redirected(&self) -> bool {
        self.has_type(&["proc", "sysfs"])
    }

    pub(super) fn action_with(&self, flags: FlagChange) -> Result<MountAction> {
        let bind = |source: &Path| {
            Bind::new(source)
                .flags(flags)
                .recursive_flags(self.recursive_flags)
                .create_parents(true)
        };
        Ok(match &self.kind {
            Kind::Bind { source, recursive, id_map } => {
                let mut bind = bind(source).recursive(*recursive);
                // Once an option has cut the link to the source's peers, no later one restores it.
                if let Some(narrowest) = self.propagation.iter().min_by_key(|it| it.direction()) {
                    bind = bind.propagation(narrowest.kind);
                }
                if let Some(IdMap { users, groups, recursive }) = id_map {
                    let userns = mountns::user_namespace(users, groups)?;
                    bind = if *recursive {
                        bind.recursive_id_map(userns)
                    } else {
                        bind.id_map(userns)
                    };
                }
                MountAction::Bind(bind)
            }
            Kind::Filesystem { filesystem, .. } => {
                if self.has_type(&["cgroup2"]) {
                    require_own_cgroup_namespace()?;
                }
                MountAction::Filesystem(filesystem.clone().flags(flags))
            }
            Kind::OuterCgroup if MountStatus::of(CGROUP_ROOT)?.fs_type() != "cgroup2" => {
                return Unsupported.fail("/sys/fs/cgroup is not cgroup v2");
            }
            Kind::OuterCgroup => MountAction::Bind(bind(Path::new(CGROUP_ROOT))),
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
