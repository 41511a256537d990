//! A file that the caller has named or has opened.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::io::Errno;

use crate::procfs;

#[derive(Clone, Debug)]
pub(crate) enum PathOrFd {
    Path(PathBuf),
    Fd(Arc<OwnedFd>),
}

impl PathOrFd {
    /// Returns the descriptor. A path is opened with `open`.
    pub(crate) fn open(
        &self,
        open: impl FnOnce(&PathBuf) -> Result<OwnedFd, Errno>,
    ) -> Result<Arc<OwnedFd>, Errno> {
        match self {
            Self::Path(path) => open(path).map(Arc::new),
            Self::Fd(fd) => Ok(Arc::clone(fd)),
        }
    }

    /// Returns the path for messages.
    pub(crate) fn name(&self) -> PathBuf {
        match self {
            Self::Path(path) => path.clone(),
            Self::Fd(fd) => procfs::name_of(fd),
        }
    }
}
