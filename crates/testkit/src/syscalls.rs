//! The system calls that a fault sweep disturbs, and the errors that each can really give.

use libc::{EAGAIN, EINTR, EIO, EMFILE, ENOMEM, ENOSPC};
use linux_raw_sys::general as raw;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Syscall {
    pub(crate) name: &'static str,
    pub(crate) errors: &'static [i32],
}

const MAKES_A_DESCRIPTOR: &[i32] = &[EMFILE, ENOMEM];
/// Looking a path up on FUSE or NFS can be interrupted.
const OPENS: &[i32] = &[EMFILE, ENOMEM, EIO, EINTR];
const CREATES: &[i32] = &[EMFILE, ENOMEM, EIO, EINTR, ENOSPC];
const LOOKS: &[i32] = &[ENOMEM, EIO];
const READS: &[i32] = &[ENOMEM, EIO, EINTR];
const WRITES: &[i32] = &[ENOMEM, EIO, EINTR, ENOSPC];
const CHANGES: &[i32] = &[ENOMEM, EIO, ENOSPC];
const ALLOCATES: &[i32] = &[ENOMEM];
const FORKS: &[i32] = &[EAGAIN, ENOMEM];

macro_rules! table {
    ($($errors:expr => $($number:ident),+;)*) => {
        &[$($((raw::$number, stringify!($number), $errors),)+)*]
    };
}

const EVERYWHERE: &[(u32, &str, &[i32])] = table! {
    OPENS => __NR_openat, __NR_openat2;
    MAKES_A_DESCRIPTOR => __NR_open_tree, __NR_fsopen, __NR_fsmount, __NR_fspick, __NR_memfd_create,
        __NR_pipe2, __NR_socket, __NR_socketpair, __NR_pidfd_open, __NR_epoll_create1,
        __NR_inotify_init1, __NR_eventfd2, __NR_bpf;
    LOOKS => __NR_statx, __NR_newfstatat, __NR_fstat, __NR_statfs, __NR_fstatfs, __NR_readlinkat,
        __NR_getdents64, __NR_faccessat, __NR_faccessat2, __NR_unlinkat, __NR_execve, __NR_fgetxattr;
    READS => __NR_read, __NR_pread64, __NR_ioctl;
    WRITES => __NR_write, __NR_pwrite64;
    CHANGES => __NR_mkdirat, __NR_mknodat, __NR_renameat2, __NR_fchownat, __NR_fchown, __NR_fchmodat,
        __NR_ftruncate, __NR_fsconfig, __NR_mount, __NR_fsetxattr;
    &[EIO, ENOSPC] => __NR_fsync, __NR_fdatasync;
    &[ENOMEM, ENOSPC] => __NR_move_mount, __NR_inotify_add_watch;
    ALLOCATES => __NR_mount_setattr, __NR_umount2, __NR_statmount, __NR_listmount, __NR_unshare,
        __NR_setns, __NR_chroot, __NR_close_range, __NR_mmap;
    &[EMFILE] => __NR_fcntl;
    FORKS => __NR_clone, __NR_clone3;
    &[EAGAIN, EINTR, ENOMEM] => __NR_flock;
    &[EINTR, ENOMEM] => __NR_ppoll;
    &[EINTR] => __NR_wait4, __NR_waitid;
};

/// The older calls that only some architectures have.
#[cfg(target_arch = "x86_64")]
const OLDER: &[(u32, &str, &[i32])] = table! {
    OPENS => __NR_open;
    LOOKS => __NR_stat, __NR_lstat, __NR_readlink, __NR_access, __NR_unlink, __NR_rmdir;
    CHANGES => __NR_mkdir, __NR_rename, __NR_renameat;
    &[EINTR, ENOMEM] => __NR_poll;
};
#[cfg(not(target_arch = "x86_64"))]
const OLDER: &[(u32, &str, &[i32])] = &[];

pub(crate) fn numbers() -> Vec<u32> {
    EVERYWHERE.iter().chain(OLDER).map(|(number, ..)| *number).collect()
}

/// `None` if the call, with these arguments, is to be left alone.
pub(crate) fn describe(number: i64, args: [u64; 6]) -> Option<Syscall> {
    let (_, name, errors) =
        EVERYWHERE.iter().chain(OLDER).find(|row| i64::from(row.0) == number)?;
    let name = name.trim_start_matches("__NR_");
    let has = |argument: usize, flag: i32| args[argument] as i32 & flag != 0;
    let errors = match name {
        "open" if has(1, libc::O_CREAT) => CREATES,
        "openat" if has(2, libc::O_CREAT) => CREATES,
        // A panic's message must get out.
        "write" if args[0] == 2 => return None,
        // Rust aborts when the heap or a signal stack cannot be mapped.
        "mmap" if !has(3, libc::MAP_SHARED) => return None,
        "fcntl" => match args[1] as i32 {
            libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => errors,
            libc::F_OFD_SETLK | libc::F_SETLEASE => ALLOCATES,
            _ => return None,
        },
        _ => errors,
    };
    Some(Syscall { name, errors })
}
