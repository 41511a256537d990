//! Looking at the files of another mount namespace.

use std::ffi::OsString;
use std::fs::{self, File, FileType};
use std::io::ErrorKind::{InvalidInput, NotADirectory, NotFound};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use nodekit_types::text::printable;

/// The size of the largest file that is read. Runtimes' configs are far smaller.
const MAX_BYTES: u64 = 4 << 20;
/// The kernel's own limit on the symlinks in one path.
const MAX_SYMLINKS: usize = 40;

/// Reads the files of the node's namespaces, and records each failure that does not mean "absent".
pub(super) struct Files {
    /// The namespace whose root directory is the caller's, and needs no path through `/proc`.
    own: Option<u32>,
    failures: Vec<String>,
}

impl Files {
    pub(super) fn new(own: Option<u32>) -> Self {
        Self { own, failures: Vec::new() }
    }

    /// Returns the path by which the caller reaches an absolute path of a namespace. An absolute
    /// symlink in it would lead back to the caller's root, so it must have been resolved.
    pub(super) fn path(&self, namespace: u32, path: &Path) -> PathBuf {
        if self.own == Some(namespace) {
            return path.to_owned();
        }
        OsString::from_iter([format!("/proc/{namespace}/root").as_ref(), path.as_os_str()]).into()
    }

    /// Returns the result of a lookup of `path`, or `None` if it does not exist or has failed.
    pub(super) fn found<T>(&mut self, path: &Path, result: io::Result<T>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            // A file in /proc gives ESRCH once its process has exited.
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {}
            Err(error) => self.failures.push(format!("{}: {error}", printable(path))),
        }
        None
    }

    /// Returns whether a path exists, or `None` if the lookup has failed.
    pub(super) fn exists(&mut self, namespace: u32, path: &Path) -> Option<bool> {
        let result = fs::exists(self.path(namespace, path));
        self.found(path, result)
    }

    /// Reads a file by the caller's own path to it.
    pub(super) fn read_own(&mut self, path: &Path) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(512);
        let read = File::open(path).and_then(|it| it.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        let read = read.and_then(|length| match length as u64 {
            ..=MAX_BYTES => Ok(bytes),
            _ => Err(io::Error::other("it is larger than the limit of 4 MiB")),
        });
        self.found(path, read)
    }

    pub(super) fn read(&mut self, namespace: u32, path: &Path) -> Option<Vec<u8>> {
        self.read_own(&self.path(namespace, path))
    }

    pub(super) fn read_json(&mut self, namespace: u32, path: &Path) -> Option<serde_json::Value> {
        let parsed = serde_json::from_slice(&self.read(namespace, path)?);
        self.found(path, parsed.map_err(io::Error::other))
    }

    /// Lists a directory by the caller's own path to it, in order of name.
    pub(super) fn list_own(&mut self, directory: &Path) -> Vec<(OsString, FileType)> {
        let mut names = Vec::new();
        for entry in self.found(directory, fs::read_dir(directory)).into_iter().flatten() {
            let entry = entry.and_then(|entry| Ok((entry.file_name(), entry.file_type()?)));
            names.extend(self.found(directory, entry));
        }
        names.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        names
    }

    pub(super) fn list(&mut self, namespace: u32, directory: &Path) -> Vec<(OsString, FileType)> {
        self.list_own(&self.path(namespace, directory))
    }

    /// Returns the directories that match a pattern of names, in which `*` matches any name.
    pub(super) fn glob(&mut self, namespace: u32, start: &Path, pattern: &str) -> Vec<PathBuf> {
        pattern.split('/').fold(vec![start.to_owned()], |mut paths, name| {
            if name != "*" {
                paths.iter_mut().for_each(|path| path.push(name));
                return paths;
            }
            let mut below = Vec::new();
            for path in paths {
                let entries = self.list(namespace, &path).into_iter();
                below
                    .extend(entries.filter(|(_, it)| it.is_dir()).map(|(name, _)| path.join(name)));
            }
            below
        })
    }

    /// Follows the symlinks in a path as the namespace would. What does not exist stays as it is.
    pub(super) fn resolve(&mut self, namespace: u32, path: &Path) -> PathBuf {
        let names = |path: &Path| Vec::from_iter(path.iter().rev().map(PathBuf::from));
        let (mut resolved, mut pending, mut links) = (PathBuf::from("/"), names(path), 0);
        while let Some(name) = pending.pop() {
            match name.components().next() {
                Some(Component::Normal(_)) => resolved.push(name),
                Some(Component::RootDir) => resolved = name,
                Some(Component::ParentDir) => _ = resolved.pop(),
                _ => {}
            }
            // The root itself is a symlink in /proc.
            let link =
                match resolved.parent().map(|_| fs::read_link(self.path(namespace, &resolved))) {
                    None => continue,
                    Some(Err(error)) if error.kind() == InvalidInput => continue,
                    Some(Ok(_)) if links == MAX_SYMLINKS => {
                        Err(io::Error::from_raw_os_error(libc::ELOOP))
                    }
                    Some(link) => link,
                };
            if let Some(target) = self.found(&resolved, link) {
                links += 1;
                resolved.pop();
                pending.extend(names(&target));
            }
        }
        resolved
    }

    /// Returns a line for the report, if a lookup has failed since the last call.
    pub(super) fn take_failures(&mut self, what: &str) -> Option<String> {
        let failures = std::mem::take(&mut self.failures);
        let (count, first) = (failures.len(), failures.first()?);
        Some(format!("{what}: {count} lookup(s) failed, such as {first}"))
    }

    pub(super) fn fail(&mut self, failure: String) {
        self.failures.push(failure);
    }
}
