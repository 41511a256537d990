//! A D-Bus connection that runs on the caller's thread.
//!
//! By default zbus starts threads, and it panics if the calling program cannot start one.

use std::future::poll_fn;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use futures_lite::future::yield_now;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use zbus::address::transport::{Transport, UnixSocket};
use zbus::connection::Builder;
use zbus::connection::socket::{BoxedSplit, ReadHalf, WriteHalf};
use zbus::export::async_trait::async_trait;
use zbus::{Address, Connection};

use crate::sys::timeout;

/// The socket, as zbus's read half or write half.
#[derive(Clone, Debug)]
struct Socket(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    socket: OwnedFd,
    /// The task that waits for input.
    reader: Mutex<Option<Waker>>,
}

impl Socket {
    fn reader(&self) -> MutexGuard<'_, Option<Waker>> {
        self.0.reader.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Connects. That and later writes block, until `deadline` at most. Only reads are
    /// asynchronous.
    fn connect(address: &SocketAddrUnix, deadline: Instant) -> Result<Self, Errno> {
        let (family, flags) = (AddressFamily::UNIX, SocketFlags::CLOEXEC);
        let socket = rustix::net::socket_with(family, SocketType::STREAM, flags, None)?;
        retry_on_intr(|| {
            let left = deadline.saturating_duration_since(Instant::now());
            // A timeout of zero would mean no timeout.
            set_socket_timeout(&socket, Timeout::Send, Some(left + Duration::from_millis(1)))?;
            rustix::net::connect(&socket, address)
        })?;
        Ok(Self(Arc::new(Shared { socket, reader: Mutex::default() })))
    }
}

#[async_trait]
impl ReadHalf for Socket {
    async fn recvmsg(&mut self, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
        poll_fn(|context| {
            match rustix::net::recv(&self.0.socket, &mut *buffer, RecvFlags::DONTWAIT) {
                Ok((length, _)) => Poll::Ready(Ok((length, Vec::new()))),
                Err(Errno::AGAIN | Errno::INTR) => {
                    *self.reader() = Some(context.waker().clone());
                    Poll::Pending
                }
                Err(errno) => Poll::Ready(Err(errno.into())),
            }
        })
        .await
    }
}

#[async_trait]
impl WriteHalf for Socket {
    async fn sendmsg(&mut self, buffer: &[u8], _: &[BorrowedFd<'_>]) -> io::Result<usize> {
        Ok(retry_on_intr(|| rustix::net::send(&self.0.socket, buffer, SendFlags::NOSIGNAL))?)
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(rustix::net::shutdown(&self.0.socket, rustix::net::Shutdown::Both)?)
    }
}

/// An eventfd that is readable once a task has been woken.
struct EventfdWaker(OwnedFd);

impl Wake for EventfdWaker {
    fn wake(self: Arc<Self>) {
        // This fails only if the count is at its limit, and then it is readable.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

/// Returns the socket address for a D-Bus address, unless it has another transport.
fn unix_address(address: &Address) -> Option<Result<SocketAddrUnix, Errno>> {
    let Transport::Unix(unix) = address.transport() else { return None };
    match unix.path() {
        UnixSocket::File(path) => Some(SocketAddrUnix::new(path)),
        UnixSocket::Abstract(name) => Some(SocketAddrUnix::new_abstract_name(name.as_bytes())),
        _ => None,
    }
}

/// Runs the futures of one connection until a deadline.
pub(super) struct Executor {
    waker: Arc<EventfdWaker>,
    socket: OnceLock<Socket>,
    deadline: Instant,
}

impl Executor {
    pub(super) fn new(deadline: Instant) -> io::Result<Self> {
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { waker: Arc::new(EventfdWaker(fd)), socket: OnceLock::new(), deadline })
    }

    /// Connects to the bus. Returns `None` at the deadline.
    pub(super) fn connect(&self, address: Address) -> zbus::Result<Option<Connection>> {
        let builder = match unix_address(&address).map(|to| Socket::connect(&to?, self.deadline)) {
            Some(Ok(half)) => {
                let half = self.socket.get_or_init(|| half);
                Builder::socket(BoxedSplit::new(Box::new(half.clone()), Box::new(half.clone())))
            }
            Some(Err(Errno::AGAIN)) => return Ok(None),
            Some(Err(errno)) => {
                return Err(zbus::Error::Connection(Arc::new(errno.into()), address));
            }
            // Any other transport is left to zbus and its threads.
            None => Builder::address(address)?,
        };
        self.block_on(builder.internal_executor(false).build())?.transpose()
    }

    /// Runs `work` beside the tasks of `bus`. Returns `None` at the deadline.
    pub(super) fn run<T>(
        &self,
        bus: &Connection,
        work: impl Future<Output = T>,
    ) -> io::Result<Option<T>> {
        self.block_on(work.or(async {
            loop {
                bus.executor().tick().await;
                yield_now().await;
            }
        }))
    }

    fn block_on<T>(&self, future: impl Future<Output = T>) -> io::Result<Option<T>> {
        let waker = Waker::from(Arc::clone(&self.waker));
        let mut future = pin!(future);
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Ok(Some(output));
            }
            let left = self.deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Ok(None);
            }
            let awaited = self.socket.get().filter(|half| half.reader().is_some());
            let mut fds = vec![PollFd::new(&self.waker.0, PollFlags::IN)];
            fds.extend(awaited.map(|half| PollFd::new(&half.0.socket, PollFlags::IN)));
            match poll(&mut fds, Some(&timeout(left))) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
            if fds.get(1).is_some_and(|socket| !socket.revents().is_empty())
                && let Some(reader) = awaited.and_then(|half| half.reader().take())
            {
                reader.wake();
            }
            // This fails only if no task was woken.
            let _ = rustix::io::read(&self.waker.0, &mut [0; 8]);
        }
    }
}
