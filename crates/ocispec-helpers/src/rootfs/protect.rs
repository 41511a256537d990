//! The last steps: a read-only root, `readonlyPaths` and `maskedPaths`.

use std::path::Path;
use std::time::Instant;

use mountns::shared;
use mountns::{Api, Bind, Filesystem, FlagChange, Flags, Helper, Options};
use rustix::fs::FileType;

use super::settings::Settings;
use super::tree::Tree;
use crate::ErrorKind::Conflict;
use crate::mounts::{Defaults, labelled, unless_locked};
use crate::{Error, Result};

pub(super) fn protect(settings: &Settings, tree: &mut Tree) -> Result<()> {
    if settings.read_only {
        make_root_read_only(tree, settings.defaults)
            .map_err(|error| error.in_field("root.readonly for", Path::new("/")))?;
    }
    for path in &settings.read_only_paths {
        make_read_only(tree, path, settings.defaults)
            .map_err(|error| error.in_field("the read-only path", path))?;
    }
    for path in &settings.masked_paths {
        mask(tree, path, &settings.label)
            .map_err(|error| error.in_field("the masked path", path))?;
    }
    Ok(())
}

/// Read-only, and under runc's defaults without the flags that its remount drops.
fn read_only(defaults: Defaults, dropped_by_runc: Flags) -> FlagChange {
    let change = FlagChange::new().set(Flags::READ_ONLY);
    if defaults == Defaults::Runc { change.clear(dropped_by_runc) } else { change }
}

fn make_root_read_only(tree: &Tree, defaults: Defaults) -> Result<()> {
    let dropped = Flags::NO_SUID | Flags::NO_DEV | Flags::NO_EXEC | Flags::NO_SYM_FOLLOW;
    let (first, second) = (read_only(defaults, dropped), read_only(defaults, Flags::empty()));
    unless_locked(first, second, |flags| shared::set_flags(&tree.root, flags, false))
}

fn make_read_only(tree: &mut Tree, path: &Path, defaults: Defaults) -> Result<()> {
    let Some(point) = tree.find_to_protect(path)? else { return Ok(()) };
    let flags = read_only(defaults, Flags::NO_SYM_FOLLOW);
    if point.path == Path::new("/") {
        // A mount on top of the root directory would not be seen.
        return Ok(shared::set_flags(&tree.root, flags, false)?);
    }
    let source = point.fd.try_clone().map_err(|error| Error::io("open it", error))?;
    let bind = Bind::from_fd(source).recursive(true);
    let mount = shared::detach_keeping_propagation(&bind)?.attach_to_fd(&point.fd)?;
    // In a bidirectional bind the host gets a copy, which must not make the host's path read-only.
    shared::set_flags(&mount, flags, false)?;
    tree.note_mount(&point.path, &mount)
}

fn mask(tree: &mut Tree, path: &Path, label: &str) -> Result<()> {
    // Only the path itself may be missing. A missing /dev/null is an error.
    let Some(point) = tree.find_to_protect(path)? else { return Ok(()) };
    if point.path == Path::new("/") {
        return Conflict.fail("it leads to the root directory, which cannot be masked");
    }
    let mask = if point.file_type() == FileType::Directory {
        let options = labelled(Options::new(), label)?;
        let empty = Filesystem::tmpfs().options(options).read_only(true).helper(Helper::Never);
        if tree.try_mount(&empty, &point)? {
            return Ok(());
        }
        // A tmpfs waits for nothing, so the deadline is not used. The fallback to mount(2) would
        // trust the container's /proc.
        empty.api(Api::Descriptor).detach(Instant::now())?
    } else {
        shared::detach_keeping_propagation(&Bind::from_fd(tree.null_device()?))?
    };
    tree.note_mount(&point.path, &mask.attach_to_fd(&point.fd)?)
}
