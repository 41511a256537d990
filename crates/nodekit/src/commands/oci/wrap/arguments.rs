//! Finding the bundle and the log in the arguments of runc or crun.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The options that take a value: the global ones, and then those of `create` and `run`.
const WITH_VALUE: &str = "cgroup-manager criu log log-format log-level root rootless \
                          b bundle config console-socket f pid-file pidfd-socket preserve-fds";
/// The options of `create` and `run` that take none.
const SWITCHES: &str = "d detach keep no-new-keyring no-pivot no-subreaper";

fn is_in(list: &str, name: &[u8]) -> bool {
    list.split(' ').any(|known| known.as_bytes() == name)
}

/// Returns the option that `name` abbreviates, as crun allows, or else `name`.
fn in_full(name: &[u8]) -> &[u8] {
    let known = WITH_VALUE.split(' ').chain(SWITCHES.split(' ')).map(str::as_bytes);
    let mut matches = known.filter(|known| known.starts_with(name));
    match (matches.next(), matches.next()) {
        (Some(only), None) => only,
        _ => name,
    }
}

#[derive(Default)]
pub struct Arguments<'a> {
    /// The bundle, if the runtime is to create a container from its `config.json`.
    pub bundle: Option<&'a Path>,
    pub log: Option<&'a OsStr>,
    pub logs_json: bool,
}

impl<'a> Arguments<'a> {
    pub fn parse(words: &'a [OsString]) -> Self {
        let mut found = Self::default();
        let (mut command, mut bundle, mut default) = (None, None, Some(Path::new(".")));
        let mut words = words.iter().map(|word| word.as_bytes());
        while let Some(word) = words.next() {
            // runc takes one dash or two, and also takes options after the container's ID.
            let Some(option) = word.strip_prefix(b"--").or(word.strip_prefix(b"-")) else {
                if !matches!(*command.get_or_insert(word), b"create" | b"run") {
                    return found;
                }
                continue;
            };
            let is_long = word.starts_with(b"--");
            // crun takes -db for -d -b.
            let option = match option {
                [b'd', b'b' | b'f', ..] if !is_long => &option[1..],
                _ => option,
            };
            let mut parts = option.splitn(2, |byte| *byte == b'=');
            let (name, mut value) = (parts.next().unwrap_or_default(), parts.next());
            let name = if is_long { in_full(name) } else { name };
            if value.is_none() && is_in(WITH_VALUE, name) {
                value = words.next();
            }
            let value = value.map(OsStr::from_bytes);
            match (command, name) {
                (_, b"h" | b"?" | b"help" | b"usage" | b"v" | b"V" | b"version") => return found,
                (None, b"log") => found.log = value,
                (None, b"log-format") => found.logs_json = value.is_some_and(|it| it == "json"),
                (None, _) => {}
                (_, b"") => break,
                (_, b"b" | b"bundle") => (bundle, default) = (value.map(Path::new), None),
                _ if !is_long && option.starts_with(b"b") => {
                    bundle = Some(Path::new(OsStr::from_bytes(&option[1..])));
                }
                // crun is told to read another file.
                _ if name == b"config" || (!is_long && option.starts_with(b"f")) => return found,
                _ if is_in(WITH_VALUE, name) || is_in(SWITCHES, name) => {}
                // An unknown option may name the bundle.
                _ => default = None,
            }
        }
        // runc takes an empty bundle for the working directory.
        let bundle = bundle.map(|it| if it.as_os_str().is_empty() { Path::new(".") } else { it });
        found.bundle = command.and(bundle.or(default));
        found
    }
}
