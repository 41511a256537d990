//! Finding the real runtime on the PATH, and never nodekit again.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use nodekit_types::text::printable;
use rustix::fs::{Access, access};

use crate::sys;

/// Some engines start the runtime with no environment. This is systemd's PATH for services.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Returns the program to execute for `runtime`, which may be the name that nodekit was started by.
pub fn find(runtime: &OsStr, is_own_name: bool) -> anyhow::Result<PathBuf> {
    if !is_own_name && runtime.as_encoded_bytes().contains(&b'/') {
        return Ok(runtime.into());
    }
    let name = Path::new(runtime).file_name().unwrap_or(runtime);
    let path = env::var_os("PATH").filter(|path| !path.is_empty()).unwrap_or(DEFAULT_PATH.into());
    // A relative directory would be looked up in the bundle.
    let directories = env::split_paths(&path).filter(|directory| directory.is_absolute());
    let (mut may_stop, mut real) = (!is_own_name, None);
    // The search ends as early as it can, since a later directory may be on a hung server.
    for program in directories.map(|it| it.join(name)).filter(|it| can_run(it)) {
        if is_nodekit(&program, name) {
            may_stop = true;
        } else if may_stop {
            return Ok(program);
        } else {
            // A program that comes before nodekit may be another wrapper, and the one that started it.
            real.get_or_insert(program);
        }
    }
    real.with_context(|| {
        format!("there is no {} on the PATH, other than nodekit itself", printable(name))
    })
}

fn can_run(program: &Path) -> bool {
    program.is_file() && access(program, Access::EXEC_OK).is_ok()
}

/// Whether `program` is this file, another build of nodekit, or a script that runs
/// `nodekit oci wrap NAME`. The environment must stay as it is, so no variable can mark a loop.
fn is_nodekit(program: &Path, name: &OsStr) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    if identity(program).is_some_and(|it| Some(it) == identity(Path::new("/proc/self/exe"))) {
        return true;
    }
    let mut page = Vec::new();
    // A program that can be executed and not read is taken for the runtime.
    let _ = File::open(program).and_then(|file| file.take(4096).read_to_end(&mut page));
    if !page.starts_with(b"#!") {
        return sys::has_own_note(&page);
    }
    let is_separator = |byte: &u8| byte.is_ascii_whitespace() || b"\"'\\".contains(byte);
    let words: Vec<_> =
        page.split(is_separator).filter(|word| !matches!(*word, b"" | b"--")).collect();
    words.windows(3).any(|words| words == [&b"oci"[..], b"wrap", name.as_encoded_bytes()])
}
