//! What kind of mount an item of `mounts` asks for, and whether it is valid.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mountns::{Filesystem, Helper, IdRange, Options};
use rustix::fs::Mode;

use super::flags::Defaults;
use crate::ErrorKind::{Conflict, InvalidInput, Unsupported};
use crate::layout::{Entry, Layout};
use crate::options::{OciOption, redacted};
use crate::{Error, Result};

/// The inode that the kernel reserves for the initial cgroup namespace.
const INITIAL_CGROUP_NAMESPACE: u64 = 0xEFFF_FFFB;

#[derive(Clone, Debug)]
pub(crate) struct IdMap {
    pub(super) users: Vec<IdRange>,
    pub(super) groups: Vec<IdRange>,
    pub(super) recursive: bool,
}

/// A filesystem that is not mounted yet.
#[derive(Clone)]
pub(crate) struct NewFilesystem {
    pub(crate) fs_type: String,
    source: OsString,
    data: Options,
    /// It is a tmpfs with the option `tmpcopyup`.
    pub(crate) copy_up: bool,
}

/// `OuterCgroup` is the cgroup v2 mount of a container without a cgroup namespace.
#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Bind { source: PathBuf, recursive: bool, id_map: Option<IdMap> },
    Filesystem(NewFilesystem),
    OuterCgroup(NewFilesystem),
    Remount,
}

/// Leaves out the source, which may hold a password.
impl std::fmt::Debug for NewFilesystem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("NewFilesystem");
        fields.field("fs_type", &self.fs_type).field("data", &self.data).finish_non_exhaustive()
    }
}

impl NewFilesystem {
    fn read(entry: &Entry, copy_up: bool) -> Result<Self> {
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
        Ok(Self {
            fs_type: fs_type.to_owned(),
            source: source.unwrap_or(fs_type.as_ref()).to_owned(),
            data: Options::parse(data.join(","))?,
            copy_up,
        })
    }

    /// Whether it is a tmpfs with no `mode` option, which takes the mode of its mount point.
    pub(super) fn inherits_mode(&self) -> bool {
        self.fs_type == "tmpfs" && !self.data.contains("mode")
    }

    /// `mode` is that of the mount point, if it existed before. `label` is an SELinux label or empty.
    pub(crate) fn describe(&self, mode: Option<Mode>, label: &str) -> Result<Filesystem> {
        let mut options = self.data.clone();
        if let Some(mode) = mode.filter(|_| self.inherits_mode()) {
            options = options.with("mode", format!("{:04o}", mode.bits()))?;
        }
        let filesystem = Filesystem::new(&self.fs_type, &self.source);
        Ok(filesystem.options(labelled(options, label)?).helper(Helper::Never).create_parents(true))
    }
}

/// Adds the SELinux label, unless it is empty or the options have their own.
pub(crate) fn labelled(options: Options, label: &str) -> Result<Options> {
    if label.is_empty() || options.contains("context") {
        return Ok(options);
    }
    Ok(options.with("context", label)?)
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

impl Kind {
    pub(super) fn read(
        entry: &Entry,
        layout: &Layout,
        bundle: &Path,
        defaults: Defaults,
    ) -> Result<Self> {
        let parsed: Vec<_> = entry.parsed_options().collect();
        let find = |wanted: OciOption| {
            parsed.iter().position(|it| *it == wanted).map(|index| redacted(&entry.options[index]))
        };
        if let Some(option) = find(OciOption::Crun) {
            return Unsupported.fail(format!("the option {option} is not supported"));
        }
        let (is_bind, is_remount) = (entry.is_bind(), parsed.contains(&OciOption::Remount));
        let is_tmpfs = entry.fs_type == "tmpfs" && !is_bind && !is_remount;
        let copy_up = parsed.contains(&OciOption::TmpCopyUp);
        if copy_up && !is_tmpfs && defaults == Defaults::Nodekit {
            return Unsupported.fail("the option \"tmpcopyup\" is supported only on a new tmpfs");
        }
        let (data, id_map) = (find(OciOption::Data), id_map(entry, layout)?);
        if id_map.is_some() && (is_remount || !entry.has_bind_option()) {
            return Unsupported.fail("only a new bind mount can be id-mapped");
        }
        if is_remount {
            let Some(option) = data else { return Ok(Self::Remount) };
            return Unsupported
                .fail(format!("a remount changes only flags, and {option} is not one"));
        }
        if entry.is_cgroup() && layout.namespace("cgroup").is_none() {
            NewFilesystem::read(entry, false).map(Self::OuterCgroup)
        } else if !is_bind && entry.fs_type.is_empty() {
            InvalidInput.fail("it has no type, and is not a bind mount")
        } else if !is_bind {
            NewFilesystem::read(entry, copy_up && is_tmpfs).map(Self::Filesystem)
        } else if !entry.has_bind_option() {
            InvalidInput
                .fail("its type alone does not make it a bind mount: add the option \"rbind\"")
        } else if entry.source.as_os_str().is_empty() {
            InvalidInput.fail("it is a bind mount with no source")
        } else if let Some(option) = data.filter(|_| defaults == Defaults::Nodekit) {
            InvalidInput.fail(format!("{option} is not an option of a bind mount"))
        } else {
            let source = bundle.join(&entry.source);
            Ok(Self::Bind { source, recursive: entry.is_rbind(), id_map })
        }
    }
}

/// In the initial cgroup namespace, mounting cgroup2 would reset the whole host's mount options.
pub(crate) fn is_in_initial_cgroup_namespace() -> Result<bool> {
    let path = Path::new("/proc/thread-self/ns/cgroup");
    let namespace = path.metadata().map_err(|error| Error::from_io(path, error))?;
    Ok(namespace.ino() == INITIAL_CGROUP_NAMESPACE)
}

pub(crate) fn require_own_cgroup_namespace() -> Result<()> {
    if is_in_initial_cgroup_namespace()? {
        return Conflict.fail(
            "the config has a cgroup namespace, but the caller is still in the host's: \
             enter it first",
        );
    }
    Ok(())
}
