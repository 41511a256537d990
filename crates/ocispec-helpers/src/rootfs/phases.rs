//! The public types, one for each phase.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Instant;

use mountns::Bind;
use mountns::shared::{self, IfMissing};
use rustix::fs::{FileType, FsWord, Mode, OFlags, ResolveFlags};

use super::mounting::{self, ReadOnlyLater};
use super::settings::Settings;
use super::tree::{Tree, filesystem_magic};
use super::{devices, protect, root, sources};
use crate::ErrorKind::{Conflict, InvalidInput};
use crate::mounts::Defaults;
use crate::{Config, Error, Result};

const DEVPTS_MAGIC: FsWord = 0x1cd1;

/// A config's whole root filesystem, validated and ready to be built by the container's process.
///
/// Each phase consumes the value that the one before it returned, so none can be skipped or
/// repeated. The runtime's own work goes between them.
///
/// | Call | Does | Then the runtime |
/// | --- | --- | --- |
/// | [`mount`](Self::mount) | a new mount namespace, `rootfsPropagation`, `mounts`, devices | runs the `prestart`, `createRuntime` and `createContainer` hooks |
/// | [`MountedRootfs::enter`] | `pivot_root`, and creates `process.cwd` | sets up the console, and writes sysctls |
/// | [`EnteredRootfs::finish`] | read-only mounts and root, `readonlyPaths`, `maskedPaths` | drops privileges, and executes the program |
///
/// The calls change the calling thread's mount namespace, root and working directory. A failure is
/// not undone: the process should exit, and its mounts go with it. It requires Linux 5.12.
///
/// ```no_run
/// use std::time::{Duration, Instant};
/// use ocispec_helpers::{Document, Rootfs};
///
/// let config = Document::parse(&std::fs::read("/bundle/config.json")?)?;
/// let rootfs = Rootfs::new(&config, "/bundle")?;
/// // In the container's process, once it is in its other namespaces:
/// let mounted = rootfs.mount(Instant::now() + Duration::from_secs(30))?;
/// let entered = mounted.enter()?;
/// entered.finish()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// The paths cannot be masked before the root has been entered:
///
/// ```compile_fail,E0599
/// fn too_soon(mounted: ocispec_helpers::MountedRootfs<'_>) {
///     mounted.finish();
/// }
/// ```
#[doc(alias("prepareRootfs", "pivot_root"))]
#[derive(Clone, Debug)]
#[must_use]
pub struct Rootfs {
    settings: Settings,
    no_pivot: bool,
}

/// A root filesystem that has its mounts and devices, and is not yet the root directory.
///
/// The host's files are still in view, as the `createContainer` hooks expect. [`Rootfs`] has an
/// example.
#[derive(Debug)]
#[must_use = "the container is not confined until `enter` and `finish` have been called"]
pub struct MountedRootfs<'a> {
    rootfs: &'a Rootfs,
    tree: Tree,
    read_only_later: Vec<ReadOnlyLater>,
}

/// A root filesystem that is the root directory, and is not yet read-only or masked.
///
/// [`Rootfs`] has an example.
#[derive(Debug)]
#[must_use = "nothing is masked or read-only until `finish` has been called"]
pub struct EnteredRootfs<'a>(MountedRootfs<'a>);

/// Runs `work` with a umask of zero, so that files get exactly the modes that are asked for.
fn without_umask<T>(work: impl FnOnce() -> T) -> T {
    let before = rustix::process::umask(Mode::empty());
    let result = work();
    rustix::process::umask(before);
    result
}

impl Rootfs {
    /// Reads `root`, `mounts`, `process.cwd`, and the devices, masked paths, read-only paths,
    /// `rootfsPropagation` and `mountLabel` of `linux`. Relative paths start from `bundle`.
    ///
    /// Mount options mean what they mean to [`Mounts`](crate::Mounts), and `tmpcopyup` works too.
    ///
    /// # Errors
    ///
    /// - `Unsupported` unless the config has a new mount namespace.
    /// - `InvalidInput` for a missing `root.path`, an unknown `rootfsPropagation`, a device that is
    ///   not valid, or a mount inside `/proc` that runc refuses too.
    /// - `TooLarge` for more than 10,000 devices, masked paths and read-only paths.
    /// - Any other error of [`Mounts::new`](crate::Mounts::new).
    pub fn new(config: &(impl Config + ?Sized), bundle: impl AsRef<Path>) -> Result<Self> {
        let settings = Settings::read(config, bundle.as_ref(), Defaults::Nodekit)?;
        Ok(Self { settings, no_pivot: false })
    }

    /// Like [`new`](Self::new), with the defaults of runc 1.4 where this crate's differ.
    ///
    /// - A bind with no propagation option inherits its source's, and `private` or `slave` on an
    ///   `rbind` leaves the submounts as they are.
    /// - A bind with any flag option loses the flags of its source that no option names, such as
    ///   `nosuid`, unless the kernel has locked them. So does a read-only root.
    /// - The root is private even if `rootfsPropagation` is `slave`, and `rslave` overrides a
    ///   mount's `shared`.
    /// - Filesystem options on a bind are ignored, as they were before runc 1.2.
    /// - Recursive options such as `rro` are ignored on anything but a bind.
    /// - Without a cgroup namespace, `cgroup` is a new mount, unless that would reset the host's
    ///   mount options.
    ///
    /// # Errors
    ///
    /// Fails as [`new`](Self::new) does.
    pub fn like_runc(config: &(impl Config + ?Sized), bundle: impl AsRef<Path>) -> Result<Self> {
        let settings = Settings::read(config, bundle.as_ref(), Defaults::Runc)?;
        Ok(Self { settings, no_pivot: false })
    }

    /// Moves the rootfs over `/` and calls chroot(2), like `runc --no-pivot`.
    ///
    /// Use it only on an initramfs, where pivot_root(2) fails. The host's mounts stay in the
    /// namespace, and a process with `CAP_SYS_CHROOT` may reach them.
    pub fn no_pivot(self, no_pivot: bool) -> Self {
        Self { no_pivot, ..self }
    }

    /// Moves the calling thread to a new mount namespace, and mounts everything there.
    ///
    /// Call it in the container's user, PID, network, IPC and cgroup namespaces, because the new
    /// filesystems show those. In a user namespace, the caller's user and group must be mapped.
    /// Afterwards the working directory is the rootfs.
    ///
    /// `deadline` bounds the mounting of filesystems that need a device or a server. Only those
    /// start a thread, which has ended when the call returns.
    ///
    /// # Errors
    ///
    /// Fails with the error of the first step that fails. `Conflict` means that a symlink in the
    /// rootfs leads a mount to `/` or into `/proc`, or redirects `proc` or `sysfs`. Mount points and
    /// devices that were created in the rootfs stay.
    pub fn mount(&self, deadline: Instant) -> Result<MountedRootfs<'_>> {
        self.mount_all(None, deadline)
    }

    /// Like [`mount`](Self::mount), for a process in a user namespace. It asks the runtime for each
    /// bind mount whose source it may not reach, and for each one that is ID-mapped.
    ///
    /// The runtime calls [`serve_sources`](Self::serve_sources), which has an example, with the
    /// other end of `runtime`.
    ///
    /// # Errors
    ///
    /// Fails as [`mount`](Self::mount) does, and with `TimedOut` if the runtime does not answer.
    pub fn mount_with_sources(
        &self,
        runtime: &UnixStream,
        deadline: Instant,
    ) -> Result<MountedRootfs<'_>> {
        let mounted = self.mount_all(Some(runtime), deadline);
        let told = sources::finish(runtime);
        mounted.and_then(|mounted| told.map(|()| mounted))
    }

    /// Makes bind mounts for the process `child`, with the caller's privileges, until its call of
    /// [`mount_with_sources`](Self::mount_with_sources) has ended. The socket is then free for
    /// other uses.
    ///
    /// The mounts are made in the child's mount namespace, so the container cannot lift a source's
    /// read-only flag or look under its submounts.
    ///
    /// ```no_run
    /// # use std::time::{Duration, Instant};
    /// # fn example(rootfs: ocispec_helpers::Rootfs, fork: fn() -> u32) -> std::io::Result<()> {
    /// let deadline = Instant::now() + Duration::from_secs(30);
    /// let (runtime_end, child_end) = std::os::unix::net::UnixStream::pair()?;
    /// match fork() {
    ///     0 => rootfs.mount_with_sources(&child_end, deadline)?.enter()?.finish()?,
    ///     child => {
    ///         drop(child_end);
    ///         rootfs.serve_sources(child, &runtime_end, deadline)?;
    ///     }
    /// }
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if a bind mount cannot be made, and then the child's call fails too. `TimedOut` if
    /// the child has not finished by `deadline`.
    pub fn serve_sources(&self, child: u32, socket: &UnixStream, deadline: Instant) -> Result<()> {
        sources::serve(&self.settings.mounts, child, socket, deadline)
    }

    fn mount_all(&self, runtime: Option<&UnixStream>, due: Instant) -> Result<MountedRootfs<'_>> {
        let settings = &self.settings;
        let in_root = |error: Error| error.in_field("the rootfs", &settings.path);
        let mut tree = Tree::new(root::prepare(settings).map_err(in_root)?);
        tree.enter_root()?;
        without_umask(|| {
            let read_only_later = mounting::mount_all(settings, &mut tree, runtime, due)?;
            if let Some(nodes) = &settings.devices {
                devices::populate(&tree, nodes, settings.has_user_namespace)?;
            }
            Ok(MountedRootfs { rootfs: self, tree, read_only_later })
        })
    }
}

impl<'a> MountedRootfs<'a> {
    /// Makes the rootfs the root and the working directory, and creates `process.cwd` in it.
    ///
    /// From here on this crate holds no descriptor that leads to the host's files. The caller must
    /// close its own before it resolves a path of the config, such as `process.cwd`.
    ///
    /// # Errors
    ///
    /// `Conflict` if `/dev` is not a bind mount and its `null` is not the null device. It also
    /// fails on an initramfs, unless [`Rootfs::no_pivot`] is set.
    pub fn enter(self) -> Result<EnteredRootfs<'a>> {
        let (Rootfs { settings, no_pivot }, tree) = (self.rootfs, &self.tree);
        if *no_pivot { root::move_over_root(&tree.root) } else { root::pivot(&tree.root) }?;
        root::set_final_propagation(&tree.root, settings)?;
        if settings.devices.is_some() {
            tree.null_device()?;
        }
        let directory = &settings.working_directory;
        if directory.parent().is_some() {
            without_umask(|| tree.open(directory, IfMissing::CreateDirectory))
                .map_err(|error| error.in_field("process.cwd", directory))?;
        }
        Ok(EnteredRootfs(self))
    }
}

impl EnteredRootfs<'_> {
    /// Opens the container's `/dev/null` for reading and writing, after checking that it is the
    /// null device.
    ///
    /// Put it in place of each standard stream that is the host's `/dev/null`. Through
    /// `/proc/self/fd`, the container could otherwise change the mode of the host's.
    ///
    /// # Errors
    ///
    /// `Conflict` if it is another file, and `NotFound` if it is missing.
    pub fn open_null(&self) -> Result<OwnedFd> {
        let tree = &self.0.tree;
        let failed = |errno| Error::os("open /dev/null", errno);
        // Opening another device could have an effect, so it is examined before and after.
        let expected = rustix::fs::fstat(tree.null_device()?).map_err(failed)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let null = rustix::fs::openat2(&tree.root, c"/dev/null", flags, Mode::empty(), how);
        let null = null.map_err(failed)?;
        let found = rustix::fs::fstat(&null).map_err(failed)?;
        if (found.st_dev, found.st_ino) != (expected.st_dev, expected.st_ino) {
            return Conflict.fail("another process replaced the container's /dev/null");
        }
        Ok(null)
    }

    /// Binds a pseudoterminal at `/dev/console`, for a config with `process.terminal`.
    ///
    /// Get `terminal` from its master with the `TIOCGPTPEER` ioctl. A name in `/dev/pts` may have
    /// been replaced by a symlink.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `terminal` is not a device on a devpts filesystem. `Conflict` if
    /// `/dev/console` is a symlink into `/proc`.
    pub fn bind_console(&self, terminal: impl AsFd) -> Result<()> {
        let (tree, path) = (&self.0.tree, Path::new("/dev/console"));
        let bind = || {
            let failed = |error| Error::io("examine the terminal", error);
            let terminal = terminal.as_fd().try_clone_to_owned().map_err(failed)?;
            let mode = rustix::fs::fstat(&terminal).map_err(|errno| failed(errno.into()))?.st_mode;
            let is_device = FileType::from_raw_mode(mode) == FileType::CharacterDevice;
            if !is_device || filesystem_magic(&terminal)? != DEVPTS_MAGIC {
                return InvalidInput.fail("the descriptor is not that of a pseudoterminal");
            }
            let point = tree.open(path, IfMissing::CreateFile)?;
            tree.check_mount_point(&point, false)?;
            shared::detach_keeping_propagation(&Bind::from_fd(terminal))?
                .attach_to_fd(&point.fd)?;
            Ok(())
        };
        bind().map_err(|error: Error| error.in_field("the console", path))
    }

    /// Makes read-only what the config asks for, and then masks `maskedPaths`.
    ///
    /// A path that does not exist is skipped. As in runc, the submounts of a read-only path or root
    /// keep their own flags.
    ///
    /// # Errors
    ///
    /// `Conflict` if a file is to be masked and `/dev/null` is not the null device. It also fails
    /// if a file is still open for writing on a mount that is to become read-only.
    pub fn finish(self) -> Result<()> {
        let MountedRootfs { rootfs, mut tree, read_only_later } = self.0;
        mounting::make_read_only(&rootfs.settings, read_only_later)?;
        protect::protect(&rootfs.settings, &mut tree)
    }
}
