//! The plugin's socket.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::types::error::unless_absent;
use crate::{Error, ErrorKind, Result, wait};

/// A socket file. It is removed on drop, unless a new plugin process has replaced it.
pub(super) struct SocketFile {
    path: PathBuf,
    /// Holding the socket keeps its inode's number from being reused.
    _socket: UnixListener,
    inode: (u64, u64),
}

fn new_socket() -> Result<OwnedFd, Errno> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)
}

fn inode(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Removes the stale socket of a killed plugin. Fails if anything else is at `path`.
fn clear(path: &Path, address: &SocketAddrUnix) -> Result<()> {
    let Some(metadata) = unless_absent("examine", path, fs::symlink_metadata(path))? else {
        return Ok(());
    };
    let refuse = |kind, problem, fix| Err(Error::refusal(kind, "socket-taken", path, problem, fix));
    if !metadata.file_type().is_socket() {
        return refuse(ErrorKind::Conflict, "is not a socket", "choose another endpoint");
    }
    // A child that a killed plugin had just forked holds its socket until the exec.
    let is_stale = || match new_socket().and_then(|socket| net::connect(socket, address)) {
        Err(Errno::CONNREFUSED | Errno::NOENT) => Ok(true),
        Ok(()) | Err(Errno::AGAIN) => Ok(false),
        Err(errno) => Err(Error::io("connect to", path, errno)),
    };
    if !wait::until_true(Instant::now() + Duration::from_secs(2), is_stale)? {
        return refuse(ErrorKind::Busy, "is served by another process", "stop that plugin first");
    }
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(Error::io("remove", path, error))
        }
        _ => Ok(()),
    }
}

/// Listens at `path`, on a socket that only its owner can use.
pub(super) fn bind(path: &Path) -> Result<(UnixListener, SocketFile)> {
    let failed = |error: io::Error| Error::io("listen at", path, error);
    let address = SocketAddrUnix::new(path).map_err(|errno| failed(errno.into()))?;
    // If two plugins start together, the second must not mistake the first's socket for stale.
    let parent = path.parent().unwrap_or(path);
    let directory = File::open(parent).map_err(failed)?;
    wait::lock(&directory, parent, Instant::now() + Duration::from_secs(10))?;
    clear(path, &address)?;
    let listening = new_socket().and_then(|socket| {
        // The file is created with this mode, so others can never connect.
        rustix::fs::fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
        net::bind(&socket, &address)?;
        net::listen(&socket, 1024).map(|()| UnixListener::from(socket))
    });
    let listener = listening.map_err(|errno| failed(errno.into()))?;
    let (_socket, inode) = (listener.try_clone().map_err(failed)?, inode(path).map_err(failed)?);
    Ok((listener, SocketFile { path: path.to_owned(), _socket, inode }))
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if inode(&self.path).is_ok_and(|inode| inode == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}
