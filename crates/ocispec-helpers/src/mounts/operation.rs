//! One mount of a config, as a `mountns` operation.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mountns::shared::{Flag, PropagationOption, with_flag};
use mountns::{
    Bind, Filesystem, FlagChange, Flags, Helper, IdRange, MountStatus, Options, Outcome,
    Propagation, Remount, Target,
};

use crate::layout::{Entry, Layout};
use crate::options::{OciOption, redacted};
use crate::{Error, ErrorKind, Result};

const CGROUP_ROOT: &str = "/sys/fs/cgroup";
/// The inode that the kernel reserves for the first cgroup namespace.
const FIRST_CGROUP_NAMESPACE: u64 = 0xEFFF_FFFB;

/// The call to make for an [`Operation`], on a target beneath the rootfs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Action {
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

#[derive(Clone, Debug)]
enum Kind {
    Bind {
        source: PathBuf,
        recursive: bool,
        id_map: Option<IdMap>,
    },
    Filesystem {
        fs_type: String,
        filesystem: Box<Filesystem>,
    },
    /// The caller's cgroup v2 mount, for a container that stays in its cgroup namespace.
    OuterCgroup,
    Remount,
}

/// One item of a config's `mounts`, from [`Mounts`](crate::Mounts).
#[derive(Clone, Debug)]
pub struct Operation {
    destination: PathBuf,
    kind: Kind,
    flags: FlagChange,
    recursive_flags: FlagChange,
    modes: Vec<PropagationOption>,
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
    let word = entry.parsed_options().rev().find(|word| matches!(word, OciOption::IdMap(_)));
    let maps = match (entry.uid_map.is_empty() && entry.gid_map.is_empty(), word) {
        (true, None) => return Ok(None),
        (true, Some(_)) => [&layout.uid_map, &layout.gid_map],
        (false, _) => [&entry.uid_map, &entry.gid_map],
    };
    if maps.iter().any(|map| map.is_empty()) {
        let message = "id mapping takes both uidMappings and gidMappings, on the mount or in linux";
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    let [users, groups] = maps.map(|map| {
        map.iter().map(|range| IdRange::new(range.container, range.host, range.size)).collect()
    });
    Ok(Some(IdMap { users, groups, recursive: word == Some(OciOption::IdMap(true)) }))
}

fn new_filesystem(entry: &Entry) -> Result<Kind> {
    let is_for_filesystem = |option: &&str| match OciOption::parse(option) {
        // "silent" only keeps the kernel's log quiet, and "iversion" is the filesystem's choice.
        OciOption::Flag(flag, _) => flag.is_superblock(),
        word => word == OciOption::Data,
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
    use ErrorKind::{InvalidInput, Unsupported};
    let find = |is: fn(OciOption) -> bool| {
        entry
            .options
            .iter()
            .find(|option| is(OciOption::parse(option)))
            .map(|option| redacted(option))
    };
    if let Some(option) = find(|word| matches!(word, OciOption::TmpCopyUp | OciOption::Crun)) {
        return Err(Error::new(Unsupported, format!("the option {option} is not supported")));
    }
    let (data, id_map) = (find(|word| word == OciOption::Data), id_map(entry, layout)?);
    let is_remount = find(|word| word == OciOption::Remount).is_some();
    let (kind, message) = match data {
        _ if id_map.is_some() && (is_remount || !entry.has_bind_option()) => {
            (Unsupported, "only a new bind can be id-mapped".to_owned())
        }
        Some(option) if is_remount => {
            (Unsupported, format!("a remount changes only flags, and {option} is not one"))
        }
        None if is_remount => return Ok(Kind::Remount),
        _ if entry.is_cgroup() && layout.namespace("cgroup").is_none() => {
            return Ok(Kind::OuterCgroup);
        }
        _ if !entry.is_bind() && entry.fs_type.is_empty() => {
            (InvalidInput, "it has no type, and is not a bind".to_owned())
        }
        _ if !entry.is_bind() => return new_filesystem(entry),
        _ if !entry.has_bind_option() => {
            (InvalidInput, "its type alone does not make a bind: add \"rbind\"".to_owned())
        }
        _ if entry.source.as_os_str().is_empty() => {
            (InvalidInput, "it is a bind with no source".to_owned())
        }
        Some(option) => (InvalidInput, format!("{option} is no option of a bind")),
        None => {
            return Ok(Kind::Bind {
                source: bundle.join(&entry.source),
                recursive: entry.is_rbind(),
                id_map,
            });
        }
    };
    Err(Error::new(kind, message))
}

/// From the first cgroup namespace, mounting cgroup2 would reset the whole host's mount options.
fn require_own_cgroup_namespace() -> Result<()> {
    let path = Path::new("/proc/thread-self/ns/cgroup");
    if path.metadata().map_err(|error| Error::from_io(path, &error))?.ino()
        == FIRST_CGROUP_NAMESPACE
    {
        let message = "the config has a cgroup namespace, but the caller is still in the host's: enter it first";
        return Err(Error::new(ErrorKind::Conflict, message));
    }
    Ok(())
}

impl Operation {
    pub(super) fn new(entry: &Entry, layout: &Layout, bundle: &Path) -> Result<Self> {
        Ok(Self {
            destination: entry.destination.clone(),
            kind: read_kind(entry, layout, bundle)?,
            flags: flag_change(entry, false),
            recursive_flags: flag_change(entry, true),
            modes: entry.propagation_options().collect(),
        })
    }

    /// Where it goes in the container. Confine it with [`Target::beneath`].
    pub fn destination(&self) -> &Path {
        &self.destination
    }

    /// The call that makes the mount. For an id-mapped bind, this makes the user namespace, which
    /// takes `CAP_SETUID` and `CAP_SETGID`.
    ///
    /// # Errors
    ///
    /// `Conflict` for a cgroup mount if the caller has not yet entered the config's cgroup
    /// namespace, and `Unsupported` for one that is to show a host that lacks cgroup v2.
    pub fn action(&self) -> Result<Action> {
        self.action_with(self.flags(false))
    }

    /// The change to make after [`action`](Self::action), for propagation that it cannot set.
    pub fn afterwards(&self) -> Option<Remount> {
        let last = *self.modes.last()?;
        // Under a shared parent, attaching makes any mount shared.
        let stays = self.sets_own_mode()
            && matches!(last.kind, Propagation::Shared | Propagation::Unbindable);
        (!stays).then(|| Remount::new().propagation(last.kind).recursive(last.recursive))
    }

    /// Whether the action alone gives the whole tree its propagation, unless its parent is shared.
    pub(super) fn sets_own_mode(&self) -> bool {
        matches!(self.kind, Kind::Bind { .. }) && self.modes.len() == 1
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

    pub(super) fn action_with(&self, flags: FlagChange) -> Result<Action> {
        let bind = |source: &Path| {
            Bind::new(source)
                .flags(flags)
                .recursive_flags(self.recursive_flags)
                .create_parents(true)
        };
        Ok(match &self.kind {
            Kind::Bind { source, recursive, id_map } => {
                // A word cannot undo an earlier one's cut.
                let narrowest = self.modes.iter().copied().min_by_key(|mode| mode.direction());
                let bind =
                    narrowest.map(|it| it.kind).into_iter().fold(bind(source), Bind::propagation);
                let bind = bind.recursive(*recursive);
                Action::Bind(match id_map {
                    None => bind,
                    Some(IdMap { users, groups, recursive }) => {
                        let namespace = mountns::user_namespace(users, groups)?;
                        if *recursive {
                            bind.recursive_id_map(namespace)
                        } else {
                            bind.id_map(namespace)
                        }
                    }
                })
            }
            Kind::Filesystem { filesystem, .. } => {
                if self.has_type(&["cgroup2"]) {
                    require_own_cgroup_namespace()?;
                }
                Action::Filesystem(filesystem.clone().flags(flags))
            }
            Kind::OuterCgroup if MountStatus::of(CGROUP_ROOT)?.fs_type() != "cgroup2" => {
                return Err(Error::new(ErrorKind::Unsupported, "/sys/fs/cgroup is not cgroup v2"));
            }
            Kind::OuterCgroup => Action::Bind(bind(Path::new(CGROUP_ROOT))),
            Kind::Remount if self.recursive_flags == FlagChange::new() => {
                Action::Remount(Remount::new().flags(flags))
            }
            Kind::Remount if self.flags == FlagChange::new() => {
                Action::Remount(Remount::new().flags(flags).recursive(true))
            }
            Kind::Remount => {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    "a remount takes plain words or recursive ones, not both",
                ));
            }
        })
    }
}
