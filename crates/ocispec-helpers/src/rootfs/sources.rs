//! The exchange in which a runtime makes bind mounts for its child in a user namespace.
//!
//! The child sends the index of a mount. The runtime answers with one byte, and with the detached
//! mount if it could make one. No path crosses the socket.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use mountns::{DetachedMount, Namespace};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

use crate::ErrorKind::{InvalidInput, Other, TimedOut};
use crate::mounts::MountOperation;
use crate::{Error, Result};

/// The index with which the child says that it needs nothing more.
const DONE: u32 = u32::MAX;

fn failed(error: impl Into<io::Error>) -> Error {
    Error::io("use the socket for the sources of bind mounts", error.into())
}

fn wait_for_input(socket: &UnixStream, deadline: Instant) -> Result<()> {
    let wait = || {
        let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
        poll(&mut [PollFd::new(socket, PollFlags::IN)], left.as_ref())
    };
    match retry_on_intr(wait).map_err(failed)? {
        0 => TimedOut.fail("the other process sent nothing about the sources of bind mounts"),
        _ => Ok(()),
    }
}

fn send(socket: &UnixStream, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(fds));
    }
    let data = [IoSlice::new(bytes)];
    let sent = retry_on_intr(|| sendmsg(socket, &data, &mut control, SendFlags::NOSIGNAL));
    sent.map(drop).map_err(failed)
}

/// The child's side: asks for the bind mount with this index.
pub(super) fn request(socket: &UnixStream, index: usize, due: Instant) -> Result<DetachedMount> {
    send(socket, &(index as u32).to_ne_bytes(), &[])?;
    wait_for_input(socket, due)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, mut byte) = (RecvAncillaryBuffer::new(&mut space), [0]);
    let mut data = [IoSliceMut::new(&mut byte)];
    retry_on_intr(|| recvmsg(socket, &mut data, &mut control, RecvFlags::CMSG_CLOEXEC))
        .map_err(failed)?;
    let mount = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    mount.map_or_else(|| Other.fail("the runtime did not send its source"), |fd| Ok(fd.into()))
}

/// The child's side: ends [`serve`].
pub(super) fn finish(socket: &UnixStream) -> Result<()> {
    send(socket, &DONE.to_ne_bytes(), &[])
}

/// The runtime's side. It also returns when the child closes its end.
pub(super) fn serve(
    mounts: &[MountOperation],
    child: u32,
    mut socket: &UnixStream,
    deadline: Instant,
) -> Result<()> {
    loop {
        wait_for_input(socket, deadline)?;
        let mut index = [0; 4];
        let index = match socket.read_exact(&mut index).map(|()| u32::from_ne_bytes(index)) {
            Ok(DONE) => return Ok(()),
            Ok(index) => index as usize,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            Err(error) => return Err(failed(error)),
        };
        let Some(operation) = mounts.get(index) else {
            return InvalidInput.fail("the child asked for a mount that the config does not have");
        };
        match detach_in(child, operation) {
            Ok(mount) => send(socket, &[0], &[mount.as_fd()])?,
            Err(error) => {
                // The child would otherwise wait until its deadline.
                let _ = send(socket, &[0], &[]);
                return Err(error.in_mount(index, operation.destination()));
            }
        }
    }
}

/// A bind that is made in the child's namespace keeps the kernel's locks on the source's flags and
/// submounts. The container could undo those of one that was made on the host.
fn detach_in(child: u32, operation: &MountOperation) -> Result<DetachedMount> {
    let bind = operation.bind()?;
    Namespace::of_process(child)?.run(|| operation.detach(&bind))?
}
