//! The system calls that have no safe wrapper in rustix or nix, and the crate's only unsafe code.
#![allow(unsafe_code)]

mod child;
mod errno;
mod fanotify;
mod mount;
mod nsfs;
mod probe;
mod process;
mod sharing;
mod statmount;
mod thread;

pub(crate) use self::child::Child;
pub use self::child::{SharedMemory, Stack, with_signals_blocked};
pub(crate) use self::fanotify::MountEvents;
pub(crate) use self::mount::{Call, Setattr, may_mount};
pub(crate) use self::nsfs::{NamespaceInfo, is_mount_namespace, lacks_init};
pub(crate) use self::probe::{Probe, ProbeResult, ProbedMount, has_ext4_stopped};
pub(crate) use self::process::{Exec, Process};
pub use self::process::{kept_status, pointers, redirect, reset_signals};
pub(crate) use self::statmount::{Statmount, first_mount, list_mounts};
pub(crate) use self::thread::has_left_process;
