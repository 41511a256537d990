//! `nodekit oci wrap`, which is also what nodekit does when it is named `runc` or `crun`.

mod arguments;
mod log;
mod search;

use std::ffi::OsString;
use std::path::Path;
use std::{fs, panic};

use anyhow::{Context, ensure};
use nodekit_types::text::printable;
use ocispec_helpers::{Document, NodePlugin, Runtime};

use self::arguments::Arguments;
use self::log::Log;
use super::replace::replace;
use crate::output::with_causes;
use crate::{input, sys};

/// A runtime's command line, which starts with its name.
pub struct Wrapper<'a> {
    command: &'a [OsString],
    /// The name is the one that nodekit itself was started by.
    is_own_name: bool,
}

fn runtime_named(program: &OsString) -> Option<Runtime> {
    match Path::new(program).file_name()?.to_str()? {
        "runc" => Some(Runtime::Runc),
        "crun" => Some(Runtime::Crun),
        _ => None,
    }
}

impl<'a> Wrapper<'a> {
    /// Wraps `command`, which must not be empty.
    pub fn of(command: &'a [OsString]) -> Self {
        Self { command, is_own_name: false }
    }

    /// Returns the wrapper that nodekit's command line asks for. clap must not see the runtime's
    /// arguments, since it would take some of them for its own.
    pub fn requested_by(words: &'a [OsString]) -> Option<Self> {
        match words {
            [name, ..] if runtime_named(name).is_some() => {
                Some(Self { command: words, is_own_name: true })
            }
            [_, oci, wrap, runtime, ..] if oci == "oci" && wrap == "wrap" => {
                (!runtime.as_encoded_bytes().starts_with(b"-")).then(|| Self::of(&words[3..]))
            }
            _ => None,
        }
    }

    /// Returns only if the runtime cannot be executed.
    pub fn exec(&self) -> anyhow::Error {
        sys::survive_failed_writes();
        let runtime = runtime_named(&self.command[0]);
        let arguments = Arguments::parse(&self.command[1..]);
        let log = Log::new(&arguments, runtime);
        let error = match search::find(&self.command[0], self.is_own_name) {
            Ok(program) => {
                if let Some(bundle) = arguments.bundle {
                    // Not even a bug may keep a container from starting, or write to its stderr.
                    panic::set_hook(Box::new(|_| {}));
                    if panic::catch_unwind(|| fix_bundle(bundle, runtime, &log)).is_err() {
                        log.to_file("warning", "an internal error ended the check of the config");
                    }
                }
                let error = anyhow::Error::new(sys::exec(&program, self.command));
                error.context(format!("cannot execute {}", printable(&program)))
            }
            Err(error) => error,
        };
        log.to_file("error", with_causes(&error));
        error
    }
}

fn fix_bundle(bundle: &Path, runtime: Option<Runtime>, log: &Log) {
    let path = bundle.join("config.json");
    let config = match read(&path) {
        Ok(config) => config,
        Err(error) => {
            let why = with_causes(&error);
            return log.to_file("warning", format_args!("the config was not checked: {why}"));
        }
    };
    let Some(plugin) = NodePlugin::recognize(&config) else { return };
    let fix = || {
        let (fixed, changes) = plugin.fix(bundle, runtime)?;
        if changes.outcome().is_changed() {
            replace(&path, fixed.as_str().as_bytes())?;
        }
        anyhow::Ok(changes)
    };
    match fix() {
        Ok(changes) => {
            changes.list().iter().for_each(|it| log.write("info", format_args!("changed: {it}")));
        }
        Err(error) => log.write(
            "warning",
            format_args!("this CSI plugin's config was left as it is: {}", with_causes(&error)),
        ),
    }
}

fn read(path: &Path) -> anyhow::Result<Document> {
    let metadata =
        fs::metadata(path).with_context(|| format!("cannot read {}", printable(path)))?;
    // What is read from a pipe would be lost to the runtime.
    ensure!(metadata.is_file(), "{} is not a regular file", printable(path));
    input::parse(path, Document::MAX_BYTES, Document::parse)
}
