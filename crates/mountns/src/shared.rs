//! Helpers for the other nodekit crates, which depend on this exact version. They are not part of
//! the public API.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use nodekit_types::Secret;

pub use crate::errno::{is_absent, is_broken, is_transient, retry_transient};
pub use crate::flags::with_flag;
pub use crate::fs_type::{
    directory_of, is_nfs, is_on_block_device, is_other_subvolume, shown_directory, split_server,
};
pub use crate::health::classify::{
    Diagnosis, Fault, MountFacts, has_become_read_only, is_device_gone, is_local,
};
pub use crate::mask::url_password;
pub use crate::mount_index::MountIndex;
pub use crate::namespace::{other_mount_tables, other_mount_tables_if};
pub use crate::open_mounts::{
    detach_keeping_propagation, path_of, set_flags, set_propagation, try_enter_and_mount,
    unshare_mount_namespace,
};
pub use crate::predict::{Dentry, Location, MountKey, MountModel, is_member_or_slave};
pub use crate::procfs::mount_id_of;
pub use crate::secret_parts::secret_parts;
pub use crate::subprocess::{Program, ProgramOutput, Termination, find_program};
pub use crate::sys::{
    SharedMemory, Stack, kept_status, pointers, redirect, reset_signals, with_signals_blocked,
};
pub use crate::table::{ListedMount, PastedTable, without_deleted_suffix};
pub use crate::target::{
    CreatedPath, CreationLog, IfMissing, OpenPath, find_beneath, open_beneath,
};
pub use crate::threads::{has_server, on_prepared_thread, run_with_deadline, spawn};
pub use crate::vocabulary::{Flag, MountOption, PropagationOption};
use crate::worker::{Queue, QueueGuard, QueueKey};
use crate::{FlagChange, Flags, Helper, Holder, Holders, Options, Result, Target};

/// Returns the options for the filesystem itself. It leaves out the per-mount flags, the
/// propagation types, `bind`, `rbind` and the options that only mount(8) reads.
pub fn filesystem_options(options: &Options) -> Options {
    without_operations(options).for_filesystem()
}

/// Returns the options without `bind`, `rbind` and the propagation types.
pub fn without_operations(options: &Options) -> Options {
    use MountOption::{Bind, Propagation};
    options.without(|option| matches!(MountOption::parse(option), Bind(_) | Propagation(_)))
}

/// Keeps only the holders for which `is_wanted` returns true.
pub fn retain_holders(holders: &mut Holders, is_wanted: impl FnMut(&Holder) -> bool) {
    holders.found.retain(is_wanted);
}

/// Returns the options that have no value and may be a password, or part of one.
pub fn secret_flags(options: &Options) -> Vec<String> {
    let secret = options.masked_items().filter(|(_, shown)| shown == crate::mask::MASK);
    secret.map(|(item, _)| String::from_utf8_lossy(item.name()).into_owned()).collect()
}

/// Waits until a call on `target` that failed with `StillRunning` has finished.
pub fn wait_for_earlier_call(target: &Target) {
    let key = QueueKey::new(Queue::Change, target);
    while QueueGuard::wait(key.clone(), Instant::now() + Duration::from_secs(3600)).is_none() {}
}

/// Returns `helper` with more texts to mask in the log of its program.
pub fn masking(mut helper: Helper, secrets: impl IntoIterator<Item = String>) -> Helper {
    if let Helper::Command(command) = &mut helper {
        command.masked.extend(secrets.into_iter().map(Secret::new));
    }
    helper
}

/// Returns a detached copy of an open mount, without the read-only flag.
///
/// # Errors
///
/// Fails without `CAP_SYS_ADMIN`, or before Linux 5.12.
pub fn writable_copy(mount: &OwnedFd) -> Result<OwnedFd> {
    let copy = crate::detached::clone_tree(mount, false)?;
    let writable = FlagChange::new().clear(Flags::READ_ONLY);
    crate::setattr::set_flags(&copy, writable, false, crate::Api::Descriptor).map(|()| copy)
}

/// Returns the program that `command` runs.
pub fn program_of(command: &crate::HelperCommand) -> &std::path::Path {
    &command.program
}
