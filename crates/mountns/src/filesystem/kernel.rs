//! Preparing a new filesystem without a helper, with the new mount API or with mount(2).

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nodekit_types::text::printable;
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags};

use super::Filesystem;
use crate::attach::{Leftovers, PreparedMount, ScratchMount};
use crate::options::Item;
use crate::sys::{self, Call};
use crate::vocabulary::{self, MountOption};
use crate::{
    Api, Device, Error, ErrorKind, Flags, HolderKind, Holders, Result, bytes, errno, failure, fd,
    setattr, wait,
};

/// The longest key or value that fsconfig accepts.
const LONGEST_VALUE: usize = 255;

fn is_for_the_kernel(item: &&Item) -> bool {
    !vocabulary::is_for_mount_alone(&item.raw)
}

/// Escapes a path for overlayfs's option parser.
fn overlay_escaped(path: &Path) -> Vec<u8> {
    let escape = |byte: &u8| b",:\\".contains(byte).then_some(b'\\').into_iter().chain([*byte]);
    bytes::of(path).iter().flat_map(escape).collect()
}

impl Filesystem {
    pub(super) fn prepare(&self, api: Api, leftovers: &Leftovers) -> Result<PreparedMount> {
        let attempt = |fs_read_only| match api {
            Api::Classic => {
                self.mount_on_scratch(fs_read_only, leftovers).map(PreparedMount::Scratch)
            }
            _ => self.detached(fs_read_only).map(PreparedMount::Detached),
        };
        let read_only = self.attributes().flags.contains(Flags::READ_ONLY);
        match attempt(read_only) {
            // A device that is writable elsewhere cannot have a read-only superblock, but its mount
            // can still be read-only.
            Err(error) if error.is(Errno::BUSY) && read_only => attempt(false),
            result => result,
        }
        .map_err(|error| if error.is(Errno::BUSY) { self.explain_busy(error) } else { error })
    }

    fn detached(&self, fs_read_only: bool) -> Result<OwnedFd> {
        let items = || self.options.items().filter(is_for_the_kernel);
        let longest = |item: &Item| item.name().len().max(item.value.as_ref().map_or(0, Vec::len));
        if items().map(longest).chain([self.source.len()]).any(|length| length > LONGEST_VALUE) {
            return Err(failure::unsupported("fsconfig accepts no value longer than 255 bytes"));
        }
        let (main_type, subtype) = self.fs_type.split_once('.').unwrap_or((&self.fs_type, ""));
        let context = mount::fsopen(main_type, FsOpenFlags::FSOPEN_CLOEXEC)
            .map_err(|errno| self.explain(failure::of_call(Call::Fsopen, errno), b""))?;
        let failed = |call, errno| self.explain(failure::of_call(call, errno), &read_log(&context));
        let set = |key: &[u8], value: Option<&[u8]>| match value {
            Some(value) => mount::fsconfig_set_string(&context, key, value),
            None => mount::fsconfig_set_flag(&context, key),
        };
        let config_error = |errno| failed(Call::Fsconfig, errno);
        for (key, value) in [("source", self.source.as_bytes()), ("subtype", subtype.as_bytes())] {
            if !value.is_empty() {
                set(key.as_bytes(), Some(value)).map_err(config_error)?;
            }
        }
        if fs_read_only {
            set(b"ro", None).map_err(config_error)?;
        }
        let numbered = self.options.items().enumerate();
        for (index, item) in numbered.filter(|(_, item)| is_for_the_kernel(item)) {
            set(item.name(), item.value.as_deref()).map_err(|errno| match errno {
                Errno::INVAL | Errno::RANGE => self.rejected(index, errno, &read_log(&context)),
                _ => config_error(errno),
            })?;
        }
        self.set_layers(&context).map_err(|errno| match errno {
            Errno::INVAL | Errno::NOTSUP if !has_lowerdir_plus() => no_lowerdir_plus(),
            Errno::NAMETOOLONG => no_lowerdir_plus(),
            _ => config_error(errno),
        })?;
        mount::fsconfig_create(&context).map_err(|errno| match errno {
            Errno::INVAL if !self.layers.lower.is_empty() && !has_lowerdir_plus() => {
                no_lowerdir_plus()
            }
            _ => config_error(errno),
        })?;
        let attributes = MountAttrFlags::from_bits_retain(self.attributes().attribute_bits());
        mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
            .map_err(|errno| failed(Call::Fsmount, errno))
    }

    /// Fails with ENAMETOOLONG if a path is too long for a string and a descriptor is not accepted.
    fn set_layers(&self, context: &OwnedFd) -> Result<(), Errno> {
        let lower =
            self.layers.lower.iter().map(|path| ("lowerdir+", path, bytes::of(path).to_vec()));
        let upper = self.layers.upper_and_work.iter().flat_map(|(upper, work)| {
            [("upperdir", upper, overlay_escaped(upper)), ("workdir", work, overlay_escaped(work))]
        });
        lower.chain(upper).try_for_each(|(key, path, text)| {
            if text.len() <= LONGEST_VALUE {
                return mount::fsconfig_set_string(context, key, text.as_slice());
            }
            let layer = fd::open(path, OFlags::RDONLY | OFlags::DIRECTORY)?;
            mount::fsconfig_set_fd(context, key, layer).map_err(|errno| match errno {
                Errno::INVAL | Errno::NOTSUP => Errno::NAMETOOLONG,
                other => other,
            })
        })
    }

    /// Returns the `data` argument and the superblock flags for mount(2).
    fn classic_options(&self) -> Result<(CString, MountFlags)> {
        if let Some(name) = self.options.quoted_comma() {
            let message =
                format!("mount(2) would split the value of {} at its comma", printable(name));
            return Err(failure::unsupported(message));
        }
        let (mut data, mut bits) = (Vec::<Vec<u8>>::new(), MountFlags::empty());
        for item in self.options.items().filter(is_for_the_kernel) {
            // The only flags among these options are those of the superblock, such as `sync`.
            if let MountOption::Flag(flag, set) = MountOption::parse(&item.raw) {
                bits.set(flag.bit(), set);
                continue;
            }
            data.push(match item.value.as_ref().filter(|_| item.has_idle_quotes()) {
                Some(value) => [item.name(), b"=", value].concat(),
                None => item.raw.clone(),
            });
        }
        if !self.layers.lower.is_empty() {
            let lower: Vec<_> =
                self.layers.lower.iter().map(|path| overlay_escaped(path)).collect();
            data.push([&b"lowerdir="[..], &lower.join(&b':')].concat());
        }
        if let Some((upper, work)) = &self.layers.upper_and_work {
            data.push([&b"upperdir="[..], &overlay_escaped(upper)].concat());
            data.push([&b"workdir="[..], &overlay_escaped(work)].concat());
        }
        let (data, page) = (data.join(&b','), rustix::param::page_size());
        if data.len() >= page {
            let (length, limit) = (data.len(), page - 1);
            let message =
                format!("the options have {length} bytes, but mount(2) reads only {limit}");
            return Err(Error::new(ErrorKind::TooLarge, "options-too-long", message)
                .fix("shorten them; an overlay's layers can be passed one by one from Linux 6.8"));
        }
        Ok((CString::new(data).map_err(|_| Error::os(Errno::INVAL))?, bits))
    }

    /// See [`shared::try_enter_and_mount`](crate::shared::try_enter_and_mount).
    pub(crate) fn try_enter_and_mount(&self, point: &OwnedFd) -> bool {
        let is_simple = self.is_in_memory() && self.options.propagation().is_none();
        let Some((data, bits)) = self.classic_options().ok().filter(|_| is_simple) else {
            return false;
        };
        let (source, bits) = (self.source.as_os_str(), bits | self.attributes().mount_flags());
        self.check().is_ok()
            && rustix::process::fchdir(point).is_ok()
            && mount::mount(source, c".", &self.fs_type, bits, data.as_c_str()).is_ok()
    }

    fn mount_on_scratch(&self, fs_read_only: bool, leftovers: &Leftovers) -> Result<ScratchMount> {
        let (data, bits) = self.classic_options()?;
        let mut bits = bits | self.attributes().mount_flags();
        bits.set(MountFlags::RDONLY, fs_read_only);
        let scratch = ScratchMount::new(true, leftovers)?;
        mount::mount(self.source.as_os_str(), &scratch.path, &self.fs_type, bits, data.as_c_str())
            .map_err(|errno| self.explain(failure::of_new_filesystem(errno), b""))?;
        setattr::set_flags(&scratch.open()?, self.requested_flags(), false, Api::Classic)?;
        Ok(scratch)
    }

    /// Returns the error for the option at `index`. The position identifies a masked option.
    fn rejected(&self, index: usize, errno: Errno, kernel_log: &[u8]) -> Error {
        let mut shown = self.options.masked_items().filter(|(item, _)| !item.raw.is_empty());
        let shown = shown.nth(index).map(|(_, shown)| shown).unwrap_or_default();
        let shown = printable(bytes::to_path(&shown));
        let mut message = format!("the kernel rejects the option {shown}");
        if self.options.items().count() > 1 {
            message += &format!(" (option {} of \"{}\")", index + 1, self.options);
        }
        if !kernel_log.is_empty() {
            message += &format!("; the kernel says: {}", self.scrub(kernel_log, &[]));
        }
        Error::new(ErrorKind::InvalidInput, "mount-refused", message)
            .with_errno(errno)
            .fix("correct that option, or leave it out")
    }

    fn explain(&self, error: Error, kernel_log: &[u8]) -> Error {
        let (Some(errno), None) = (error.errno().map(Errno::from_raw_os_error), error.finding())
        else {
            return error;
        };
        let log = self.scrub(kernel_log, &[]);
        let note = if log.is_empty() { String::new() } else { format!(" ({log})") };
        match errno {
            Errno::NODEV => {
                let message = format!("this kernel does not know the filesystem type{note}");
                Error::new(ErrorKind::Unsupported, "unknown-filesystem", message)
                    .with_errno(errno)
                    .fix("load its kernel module, or install its mount helper")
            }
            Errno::PERM if sys::may_mount() => self.refused_in_user_namespace(&log, &note),
            _ if errno::is_transient(errno) => error,
            _ if !kernel_log.is_empty() => {
                error.because("mount-refused", format!("the kernel says: {log}"))
            }
            Errno::INVAL => error
                .because("mount-refused", "an option, the source or the filesystem type is wrong")
                .fix("check `dmesg` for the reason"),
            _ => error,
        }
    }

    /// The host's mount of a filesystem that shows a namespace would show the host, so a bind of
    /// that is never advised.
    fn refused_in_user_namespace(&self, log: &str, note: &str) -> Error {
        let (fs_type, error) = (self.fs_type.as_str(), Error::os(Errno::PERM));
        let namespace = match fs_type {
            "proc" => "PID",
            "sysfs" => "network",
            "mqueue" => "IPC",
            "cgroup" | "cgroup2" => "cgroup",
            _ => {
                let message = format!("a user namespace may not mount it{note}");
                return error
                    .because("privilege-missing", message)
                    .fix("mount it as root on the host, and bind-mount it from there");
            }
        };
        let not_owned = (
            format!("this user namespace does not own the {namespace} namespace"),
            format!("create a new {namespace} namespace from inside the user namespace"),
        );
        let too_revealing = (
            format!(
                "every {fs_type} in this mount namespace is partly covered or has stricter flags, \
                 and a new one would reveal more"
            ),
            format!(
                "mount it before the old {fs_type} is masked or unmounted, and with the same \
                 read-only and atime flags; inside a container, start the outer container without \
                 masked and read-only paths"
            ),
        );
        let (cause, fix) = if log.contains("too revealing") {
            too_revealing
        } else if matches!(fs_type, "proc" | "sysfs") {
            // mount(2) gives no message, and so the two cannot be told apart.
            let cause = format!("either {}, or {}", not_owned.0, too_revealing.0);
            (cause, format!("{}; if it has one, {}", not_owned.1, too_revealing.1))
        } else {
            not_owned
        };
        error.because("privilege-missing", format!("{cause}{note}")).fix(fix)
    }

    /// Returns the block device that a source names. A source is free text, and may not be a path.
    pub(super) fn block_device(source: &[u8]) -> Result<Option<Device>> {
        if !source.starts_with(b"/") {
            return Ok(None);
        }
        match rustix::fs::stat(source) {
            Ok(stat) if FileType::from_raw_mode(stat.st_mode) == FileType::BlockDevice => {
                Ok(Some(Device::from_raw(stat.st_rdev)))
            }
            Err(errno) if errno::is_transient(errno) || errno == Errno::IO => Err(Error::os(errno)),
            _ => Ok(None),
        }
    }

    fn explain_busy(&self, error: Error) -> Error {
        let Ok(Some(device)) = Self::block_device(self.source.as_bytes()) else { return error };
        let Ok(mut holders) = Holders::of_device(device, wait::in_millis(2000)) else {
            return error;
        };
        // The caller may have the device open, which does not prevent mounting it.
        let caller = (std::process::id(), HolderKind::OpenFile);
        holders.found.retain(|holder| (holder.process().pid(), holder.hold()) != caller);
        let message =
            format!("the device is in use, read-only or as another filesystem: {holders}");
        Error::os(Errno::BUSY).because("device-busy", message).fix("release the device there first")
    }
}

fn no_lowerdir_plus() -> Error {
    failure::unsupported("this kernel's overlayfs does not accept these layers one by one")
}

/// Whether overlayfs knows `lowerdir+`. If it does, it looks the layer up immediately.
fn has_lowerdir_plus() -> bool {
    mount::fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC).and_then(|context| {
        mount::fsconfig_set_string(context, "lowerdir+", "/proc/self/none/such")
    }) == Err(Errno::NOENT)
}

/// Reads the messages that the kernel has logged to a filesystem context, one on each line.
fn read_log(context: &OwnedFd) -> Vec<u8> {
    let (mut all, mut buffer) = (Vec::new(), [0; 4096]);
    while let Ok(length @ 1..) = rustix::io::read(context, &mut buffer) {
        // Each starts with its level: `e `, `w ` or `i `.
        all.extend(buffer[..length].get(2..).unwrap_or_default());
        all.push(b'\n');
    }
    all
}
