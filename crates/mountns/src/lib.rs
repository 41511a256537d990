//! Mount tables, propagation-aware bind mounts and mount namespaces on Linux.
//!
//! | Task | API |
//! | --- | --- |
//! | read a mount table, live or from a bug report | [`MountTable`], [`Watcher`] |
//! | ask about one path | [`is_mount_point`], [`MountStatus`], [`Health`], [`Holders`] |
//! | predict where a mount will propagate | [`MountTable::reach`], [`Predictor`] |
//! | mount | [`Bind`], [`Filesystem`] |
//! | prepare a mount in one process and attach it in another | [`DetachedMount`] |
//! | change and remove mounts | [`Remount`], [`ensure_shared`], [`Unmount`] |
//! | work in a rootfs or a running container | [`Target`], [`Namespace`] |
//!
//! A CSI plugin publishes a volume, after checking that the mount will propagate to the host:
//!
//! ```no_run
//! use mountns::{Bind, MountTable, Verdict};
//!
//! let target = "/local/csi/per-alloc/a/volume";
//! let reach = MountTable::current()?.reach(target, &MountTable::of_process(1)?);
//! if reach.verdict() != Verdict::Yes {
//!     eprintln!("{reach}");
//! }
//! Bind::new("/local/csi/staging/volume").read_only(true).create_target(true).ensure(target)?;
//! # Ok::<(), mountns::Error>(())
//! ```
//!
//! Every call is synchronous and safe in a threaded program, and acts on the mount namespace of the
//! calling thread. Nothing is unmounted on drop, and nothing is ever deleted recursively.
//!
//! # Features
//!
//! - `serde`: implements `Serialize` for mounts, predictions, health and findings.
#![cfg(target_os = "linux")]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod api;
mod attach;
mod bind;
mod bytes;
mod daemon;
mod detached;
mod detached_mount;
mod errno;
mod error;
mod failure;
mod fd;
mod filesystem;
mod flags;
mod fs_type;
mod health;
mod holders;
mod id_map;
mod ids;
mod make_shared;
mod mask;
mod mount_index;
mod mutex;
mod namespace;
mod open_mounts;
mod options;
mod path_or_fd;
mod predict;
mod procfs;
mod propagation;
mod remount;
mod secret_parts;
mod setattr;
#[doc(hidden)]
pub mod shared;
mod stat;
mod status;
mod subprocess;
mod sys;
mod table;
mod target;
mod threads;
mod unmount;
mod vocabulary;
mod wait;
mod watch;
mod worker;

pub use api::Api;
pub use bind::Bind;
pub use detached_mount::DetachedMount;
pub use error::{Error, ErrorKind, Result};
pub use filesystem::{Filesystem, Helper, HelperCommand};
pub use flags::{Atime, FlagChange, Flags};
pub use health::Health;
pub use holders::{Holder, HolderKind, Holders};
pub use id_map::{IdRange, user_namespace};
pub use ids::{MountId, PeerGroup};
pub use make_shared::ensure_shared;
pub use namespace::{Namespace, NamespaceId, Namespaces, ProcessInfo};
pub use nodekit_types::{Device, Finding, Outcome, Severity, Verdict};
pub use options::Options;
pub use predict::{AffectedMountPoint, Cause, Place, Prediction, Predictor, Reach};
pub use propagation::{Propagation, PropagationState};
pub use remount::Remount;
pub use status::{MountStatus, is_mount_point};
pub use table::{Mount, MountTable};
pub use target::Target;
pub use unmount::Unmount;
pub use watch::{Change, Watcher};

// The names that these types had in the first release.
#[doc(no_inline)]
pub use self::{HolderKind as Hold, ProcessInfo as Member};
