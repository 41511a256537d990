//! Making a new filesystem ready with system calls, by either interface.

use std::ffi::CString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nodekit_types::text::printable;
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags};

use super::Filesystem;
use crate::attach::{Leftovers, PreparedMount, ScratchMount};
use crate::options::Item;
use crate::sys::{self, Call};
use crate::{
    Api, Device, Error, ErrorKind, Flags, Hold, Holder, Holders, Result, bytes, errno, failure,
    setattr, vocabulary, wait,
};

/// The longest key or value that fsconfig takes.
const LONGEST_VALUE: usize = 255;

/// The options that every filesystem has, each with its opposite and its bit for mount(2).
const SUPERBLOCK_WORDS: [(&str, &str, MountFlags); 4] = [
    ("sync", "async", MountFlags::SYNCHRONOUS),
    ("dirsync", "", MountFlags::DIRSYNC),
    ("lazytime", "nolazytime", MountFlags::LAZYTIME),
    ("mand", "nomand", MountFlags::PERMIT_MANDATORY_FILE_LOCKING),
];

fn is_for_the_kernel(item: &&Item) -> bool {
    !vocabulary::is_for_mount_alone(&item.raw)
}

fn too_long(what: &str) -> Error {
    Error::new(ErrorKind::TooLarge, "options-too-long", format!("{what}, and would be cut short"))
        .fix("shorten them; give an overlay's layers to Filesystem::overlay, on Linux 6.8 or later")
}

/// A path as overlay's own option parser reads it.
fn overlay_escaped(path: &Path) -> Vec<u8> {
    let escape = |byte: &u8| b",:\\".contains(byte).then_some(b'\\').into_iter().chain([*byte]);
    bytes::of(path).iter().flat_map(escape).collect()
}

impl Filesystem {
    pub(super) fn prepare(&self, api: Api, leftovers: &Leftovers) -> Result<PreparedMount> {
        let attempt = |fs_read_only| match api {
            Api::Classic => {
                self.prepare_on_scratch(fs_read_only, leftovers).map(PreparedMount::Scratch)
            }
            _ => self.detached(fs_read_only).map(PreparedMount::Detached),
        };
        let read_only = self.attributes().flags.contains(Flags::READ_ONLY);
        match attempt(read_only) {
            // The kernel will not have a device read-only here and writable there, but a mount can be.
            Err(error) if error.is(Errno::BUSY) && read_only => attempt(false),
            result => result,
        }
        .map_err(|error| if error.is(Errno::BUSY) { self.explain_busy(error) } else { error })
    }

    fn detached(&self, fs_read_only: bool) -> Result<OwnedFd> {
        let items = || self.options.items().filter(is_for_the_kernel);
        let longest = |item: &Item| item.name().len().max(item.value.as_ref().map_or(0, Vec::len));
        if items().map(longest).chain([self.source.len()]).any(|length| length > LONGEST_VALUE) {
            return Err(failure::unsupported("fsconfig takes no value longer than 255 bytes"));
        }
        let (main_type, subtype) = self.fs_type.split_once('.').unwrap_or((&self.fs_type, ""));
        let context = mount::fsopen(main_type, FsOpenFlags::FSOPEN_CLOEXEC)
            .map_err(|errno| self.explain(failure::of_call(Call::Fsopen, errno), b""))?;
        let failed = |call, errno| self.explain(failure::of_call(call, errno), &messages(&context));
        let set = |key: &[u8], value: Option<&[u8]>| match value {
            Some(value) => mount::fsconfig_set_string(&context, key, value),
            None => mount::fsconfig_set_flag(&context, key),
        };
        let named = [(&b"source"[..], self.source.as_bytes()), (b"subtype", subtype.as_bytes())];
        let named = named.into_iter().filter(|(_, value)| !value.is_empty());
        (named.map(|(key, value)| (key, Some(value))))
            .chain(fs_read_only.then_some((&b"ro"[..], None)))
            .try_for_each(|(key, value)| set(key, value))
            .map_err(|errno| failed(Call::Fsconfig, errno))?;
        for (index, item) in
            self.options.items().enumerate().filter(|(_, it)| is_for_the_kernel(it))
        {
            set(item.name(), item.value.as_deref()).map_err(|errno| match errno {
                Errno::INVAL | Errno::RANGE => self.rejected(index, errno, &messages(&context)),
                _ => failed(Call::Fsconfig, errno),
            })?;
        }
        self.set_layers(&context).map_err(|errno| match errno {
            Errno::INVAL | Errno::NOTSUP if !takes_single_layers() => one_by_one_unsupported(),
            Errno::NAMETOOLONG => one_by_one_unsupported(),
            _ => failed(Call::Fsconfig, errno),
        })?;
        mount::fsconfig_create(&context).map_err(|errno| match errno {
            Errno::INVAL if !self.layers.lower.is_empty() && !takes_single_layers() => {
                one_by_one_unsupported()
            }
            _ => failed(Call::Fsconfig, errno),
        })?;
        let attributes = MountAttrFlags::from_bits_retain(self.attributes().attribute_bits());
        mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
            .map_err(|errno| failed(Call::Fsmount, errno))
    }

    /// ENAMETOOLONG if a path is too long for a string and the kernel takes no descriptor.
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
            let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let layer = rustix::fs::open(path, flags, Mode::empty())?;
            mount::fsconfig_set_fd(context, key, layer).map_err(|errno| match errno {
                Errno::INVAL | Errno::NOTSUP => Errno::NAMETOOLONG,
                other => other,
            })
        })
    }

    /// The data and the superblock's bits for mount(2).
    fn classic_options(&self) -> Result<(CString, MountFlags)> {
        if let Some(name) = self.options.quoted_comma() {
            let what =
                format!("mount(2) would split the value of {} at its comma", printable(name));
            return Err(failure::unsupported(what));
        }
        let (mut data, mut bits) = (Vec::<Vec<u8>>::new(), MountFlags::empty());
        for item in self.options.items().filter(is_for_the_kernel) {
            let is = |word: &str| item.raw == word.as_bytes();
            if let Some((on, _, bit)) =
                SUPERBLOCK_WORDS.iter().find(|(on, off, _)| is(on) || is(off))
            {
                bits.set(*bit, is(on));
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
            let (length, most) = (data.len(), page - 1);
            return Err(too_long(&format!(
                "the options have {length} bytes where mount(2) takes {most}"
            )));
        }
        Ok((CString::new(data).map_err(|_| Error::os(Errno::INVAL))?, bits))
    }

    fn prepare_on_scratch(
        &self,
        fs_read_only: bool,
        leftovers: &Leftovers,
    ) -> Result<ScratchMount> {
        let (data, bits) = self.classic_options()?;
        let mut bits = bits | self.attributes().mount_flags();
        bits.set(MountFlags::RDONLY, fs_read_only);
        let scratch = ScratchMount::new(true, leftovers)?;
        mount::mount(self.source.as_os_str(), scratch.path(), &self.fs_type, bits, data.as_c_str())
            .map_err(|errno| self.explain(failure::of_new_filesystem(errno), b""))?;
        setattr::set_flags(scratch.open()?.as_fd(), self.stated_flags(), false, Api::Classic)?;
        Ok(scratch)
    }

    /// The error for the option at `index`. Its place tells which it is even if it is all secret.
    fn rejected(&self, index: usize, errno: Errno, kernel_says: &[u8]) -> Error {
        let mut shown = self.options.masked_items().filter(|(item, _)| !item.raw.is_empty());
        let shown = shown.nth(index).map(|(_, shown)| shown).unwrap_or_default();
        let mut message = format!(
            "the kernel rejects the option {}, which is number {} in {}",
            printable(bytes::to_path(&shown)),
            index + 1,
            self.options
        );
        if !kernel_says.is_empty() {
            message += &format!("; the kernel says: {}", self.scrub(kernel_says, &[]));
        }
        Error::new(ErrorKind::InvalidInput, "mount-refused", message)
            .with_errno(errno)
            .fix("correct that option, or leave it out")
    }

    fn explain(&self, error: Error, kernel_says: &[u8]) -> Error {
        let Some(errno) =
            error.errno().map(Errno::from_raw_os_error).filter(|_| error.finding().is_none())
        else {
            return error;
        };
        let (kind, code, message, fix) = match errno {
            Errno::NODEV => (
                ErrorKind::Unsupported,
                "unknown-filesystem",
                "this kernel has no such filesystem",
                "load its module, or install its mount program",
            ),
            Errno::PERM if sys::may_mount() => (
                ErrorKind::PermissionDenied,
                "privilege-missing",
                "this filesystem cannot be mounted with the privilege of a user namespace",
                "mount it as root on the host, and bind it in",
            ),
            _ if errno::is_transient(errno) => return error,
            _ if !kernel_says.is_empty() => {
                let message = format!("the kernel says: {}", self.scrub(kernel_says, &[]));
                return Error::new(error.kind(), "mount-refused", message).with_errno(errno);
            }
            Errno::INVAL => (
                ErrorKind::InvalidInput,
                "mount-refused",
                "an option is wrong, or the source does not hold such a filesystem",
                "`dmesg` may say which",
            ),
            _ => return error,
        };
        let said = Some(self.scrub(kernel_says, &[])).filter(|said| !said.is_empty());
        let message = said.map_or(message.to_owned(), |said| format!("{message} ({said})"));
        Error::new(kind, code, message).with_errno(errno).fix(fix)
    }

    /// The block device that the source names. A source is free text, and may be no path at all.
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
        let Ok(device) = Self::block_device(self.source.as_bytes()) else { return error };
        let Some(Ok(mut holders)) =
            device.map(|device| Holders::of_device(device, wait::in_millis(2000)))
        else {
            return error;
        };
        // The caller may well have it open, which keeps no one from mounting it.
        let is_us =
            |it: &Holder| it.process().pid() == std::process::id() && it.hold() == Hold::OpenFile;
        holders.found.retain(|holder| !is_us(holder));
        let message =
            format!("the device is in use, read-only or as another filesystem: {holders}");
        Error::new(ErrorKind::Busy, "device-busy", message)
            .with_errno(Errno::BUSY)
            .fix("release it there first")
    }
}

fn one_by_one_unsupported() -> Error {
    failure::unsupported("this kernel's overlay does not take these layers one by one")
}

/// Whether overlay knows `lowerdir+`: it then looks the layer up at once.
fn takes_single_layers() -> bool {
    mount::fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC).and_then(|context| {
        mount::fsconfig_set_string(context, "lowerdir+", "/proc/self/none/such")
    }) == Err(Errno::NOENT)
}

/// What the kernel has logged to a filesystem context, one message to a line.
fn messages(context: &OwnedFd) -> Vec<u8> {
    let (mut all, mut buffer) = (Vec::new(), [0; 4096]);
    while let Ok(length @ 1..) = rustix::io::read(context, &mut buffer) {
        // Each starts with its level: `e `, `w ` or `i `.
        all.extend(buffer[..length].get(2..).unwrap_or_default());
        all.push(b'\n');
    }
    all
}
