//! Mount tables.

mod chains;
mod index;
mod mount;
mod parse;
mod pasted;
mod read;
mod rows;
mod search;

pub(crate) use self::mount::DELETED;
pub use self::mount::without_deleted_suffix;
pub use self::pasted::{ListedMount, PastedTable};
pub use self::rows::{Mount, MountTable};
