//! Looks for the container's program as the runtime and execve(2) do, after the last mount.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::files::FileState;
use crate::startup::Process;

/// How much of a program is read. A linker puts the loader's name right after the headers.
const HEAD_BYTES: u64 = 4096;

/// How many interpreters deep execve(2) goes.
const MAX_INTERPRETERS: usize = 5;

/// The reason why the program is not executed. A path is in the container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ProgramFault {
    Missing,
    NotExecutable(PathBuf),
    OnNoexecMount(PathBuf),
    /// The program, and the interpreter or loader that it names.
    InterpreterMissing(PathBuf, PathBuf),
    /// It is neither an ELF file nor a script that starts with `#!`.
    UnknownFormat(PathBuf),
    /// A file could not be examined, so there may be no fault.
    Unknown,
}

/// Returns the state of a file in the container, and whether its mount is `noexec`.
pub(super) type Lookup<'a> = dyn FnMut(&Path) -> (FileState, bool) + 'a;

/// Returns the `PT_INTERP` of a 64-bit little-endian ELF file.
fn elf_loader(head: &[u8]) -> Option<&[u8]> {
    let number = |at: usize, length: usize| {
        let bytes = head.get(at..at.checked_add(length)?)?;
        usize::try_from(bytes.iter().rfold(0, |sum, byte| sum << 8 | u64::from(*byte))).ok()
    };
    head.strip_prefix(b"\x7fELF\x02\x01")?;
    let (first, size, count) = (number(32, 8)?, number(54, 2)?, number(56, 2)?);
    let mut headers = (0..count).map_while(|index| first.checked_add(index * size));
    let header = headers.find(|at| number(*at, 4) == Some(3))?;
    head.get(number(header + 8, 8)?..)?.split(|byte| *byte == 0).next()
}

fn script_interpreter(head: &[u8]) -> Option<&[u8]> {
    let line = head.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty())
}

fn read_head(path: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    File::open(path)?.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(head)
}

fn execute(
    lookup: &mut Lookup,
    cwd: &Path,
    program: &Path,
    depth: usize,
) -> Result<(), ProgramFault> {
    let path = cwd.join(program);
    let readable = match lookup(&path) {
        (FileState::Unknown, _) => return Err(ProgramFault::Unknown),
        (FileState::Missing, _) => return Err(ProgramFault::Missing),
        (FileState::File(Some(_)), true) => return Err(ProgramFault::OnNoexecMount(path)),
        (FileState::File(Some(readable)), false) => readable,
        _ => return Err(ProgramFault::NotExecutable(path)),
    };
    let head = read_head(&readable).map_err(|_| ProgramFault::Unknown)?;
    let Some(name) = script_interpreter(&head).or_else(|| elf_loader(&head)) else {
        let is_elf = head.starts_with(b"\x7fELF");
        return if is_elf { Ok(()) } else { Err(ProgramFault::UnknownFormat(path)) };
    };
    let interpreter = Path::new(OsStr::from_bytes(name));
    if depth == MAX_INTERPRETERS {
        return Err(ProgramFault::Unknown);
    }
    execute(lookup, cwd, interpreter, depth + 1).map_err(|fault| match fault {
        ProgramFault::Missing => ProgramFault::InterpreterMissing(path, interpreter.to_owned()),
        fault => fault,
    })
}

/// Returns why the process's program is not executed, if it has one and it is not.
pub(super) fn program_fault(process: &Process, lookup: &mut Lookup) -> Option<ProgramFault> {
    let program = process.program.as_deref().filter(|it| !it.as_os_str().is_empty())?;
    let cwd = process.cwd.as_deref().unwrap_or(Path::new("/"));
    if program.as_os_str().as_bytes().contains(&b'/') {
        return execute(lookup, cwd, program, 0).err();
    }
    let mut fault = ProgramFault::Missing;
    for directory in process.search_path.iter().flat_map(|path| path.split(':')) {
        match execute(lookup, cwd, &Path::new(directory).join(program), 0).err()? {
            ProgramFault::Missing => {}
            // The search goes on past a file that may not be executed.
            it @ (ProgramFault::NotExecutable(_) | ProgramFault::OnNoexecMount(_)) => fault = it,
            it => return Some(it),
        }
    }
    Some(fault)
}
