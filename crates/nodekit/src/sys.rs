//! Executing another program in the state in which this process was started.
//!
//! Before `main`, Rust's runtime ignores SIGPIPE and opens `/dev/null` on each standard descriptor
//! that is closed. `std::process::Command` then sets SIGPIPE to its default, whatever it was.
#![allow(unsafe_code)]

use std::ffi::{CString, OsStr, OsString, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, mem, ptr};

/// An ELF note with the owner "nodekit", the type 1 and no content, by which nodekit knows a copy
/// of itself. Linkers put notes right after the program headers.
#[repr(C)]
struct Note([u32; 3], [u8; 8]);

#[used]
#[unsafe(link_section = ".note.nodekit")]
static NOTE: Note = Note([8, 0, 1], *b"nodekit\0");

/// Whether the first page of a program has nodekit's note.
pub fn has_own_note(page: &[u8]) -> bool {
    let Note(header, owner) = std::hint::black_box(&NOTE);
    let note = [header.map(u32::to_ne_bytes).as_flattened(), owner].concat();
    page.windows(note.len()).any(|window| window == note)
}

/// The signals that a failed write raises, and whether each was ignored at the start.
static WRITE_SIGNALS: [(c_int, AtomicBool); 2] =
    [(libc::SIGPIPE, AtomicBool::new(false)), (libc::SIGXFSZ, AtomicBool::new(false))];
static WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = record_start;

extern "C" fn record_start() {
    for (signal, was_ignored) in &WRITE_SIGNALS {
        // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it.
        let handler = unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(*signal, ptr::null(), &mut action);
            action.sa_sigaction
        };
        was_ignored.store(handler == libc::SIG_IGN, Relaxed);
    }
    for (fd, was_closed) in (0..).zip(&WAS_CLOSED) {
        // SAFETY: F_GETFD takes no pointer, and changes nothing.
        was_closed.store(unsafe { libc::fcntl(fd, libc::F_GETFD) } == -1, Relaxed);
    }
}

fn set_ignored(signal: c_int, ignored: bool) {
    // SAFETY: neither disposition runs any code.
    unsafe { libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// Makes a write to a closed pipe, or past `RLIMIT_FSIZE`, fail instead of ending the process.
pub fn survive_failed_writes() {
    WRITE_SIGNALS.iter().for_each(|(signal, _)| set_ignored(*signal, true));
}

/// Replaces this process with `program`. `arguments` start with its name. Returns only if it fails.
pub fn exec(program: &Path, arguments: &[OsString]) -> io::Error {
    let words = [program.as_os_str()].into_iter().chain(arguments.iter().map(OsString::as_os_str));
    let words: Vec<_> = match words.map(OsStr::as_bytes).map(CString::new).collect() {
        Ok(words) => words,
        Err(error) => return io::Error::from(error),
    };
    let argv: Vec<_> = words[1..].iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect();
    for (fd, _) in (0..).zip(&WAS_CLOSED).filter(|(_, was_closed)| was_closed.load(Relaxed)) {
        // SAFETY: F_SETFD takes no pointer, and the descriptor stays open in this program.
        unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    for (signal, was_ignored) in &WRITE_SIGNALS {
        set_ignored(*signal, was_ignored.load(Relaxed));
    }
    // SAFETY: `words` outlives the call, each of them ends with NUL, and `argv` ends with null.
    unsafe { libc::execv(words[0].as_ptr(), argv.as_ptr()) };
    let error = io::Error::last_os_error();
    survive_failed_writes();
    error
}
