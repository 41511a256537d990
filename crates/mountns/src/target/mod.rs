//! Where a mount goes, and resolving that to descriptors.

mod create;
mod creation_log;
mod dir_entry;
mod open;
mod path;
mod walk;

pub(crate) use self::create::CreatedPaths;
pub use self::creation_log::{CreatedPath, CreationLog};
pub(crate) use self::dir_entry::DirEntry;
pub use self::open::{IfMissing, OpenPath, find_beneath, open_beneath};
pub use self::path::Target;
pub(crate) use self::walk::Resolve;
