//! Resolves paths in the model, and reads the real files where the caller gave access to them.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::ErrorKind::{InvalidInput, NotADirectory, NotFound};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use mountns::shared::{Dentry, Location, MountModel};
use nodekit_types::text::printable;

/// The kernel's limit on the symlinks in one path lookup.
const MAX_SYMLINKS: usize = 40;

/// What is known about one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum FileState {
    /// It cannot be examined, and is assumed to be a directory.
    Unknown,
    Missing,
    /// It is a directory that the runtime creates, so it starts empty.
    Created,
    /// It is a directory, and this process can examine it at this path.
    ReadableAt(PathBuf),
    /// It is not a directory. If it is an executable regular file, this is where it can be read.
    File(Option<PathBuf>),
    Symlink(PathBuf),
}

impl FileState {
    /// Returns the state of a directory that can be examined at `path`, if the caller gave one.
    pub(super) fn at(path: Option<PathBuf>) -> Self {
        path.map_or(Self::Unknown, Self::ReadableAt)
    }

    /// Returns whether it is a directory, if it is known to exist.
    pub(super) fn is_directory(&self) -> Option<bool> {
        match self {
            Self::Created | Self::ReadableAt(_) => Some(true),
            Self::File(_) => Some(false),
            Self::Unknown | Self::Missing | Self::Symlink(_) => None,
        }
    }
}

/// The result of a path lookup.
pub(super) struct Resolved {
    pub(super) end: Location,
    /// The path with its symlinks resolved.
    pub(super) path: PathBuf,
    /// The components that do not exist.
    pub(super) missing: Vec<Location>,
    /// The first component that is a file, although the path goes on below it.
    pub(super) file_above: Option<PathBuf>,
    pub(super) ends_in_symlink: bool,
}

/// Looks up paths on the host, without leaving the directory in which its `/` can be read.
pub(crate) struct HostFiles {
    model: MountModel<'static>,
    files: Files,
}

impl HostFiles {
    pub(super) fn new(root: Option<PathBuf>) -> Self {
        let (model, mut files) = (MountModel::new(None), Files::default());
        files.states.insert(model.root_of(MountModel::HOST_ROOT).dentry, FileState::at(root));
        Self { model, files }
    }

    /// Returns the path with its symlinks resolved, and what is there.
    pub(crate) fn look_up(&mut self, path: &Path) -> (PathBuf, FileState) {
        let root = self.model.root_of(MountModel::HOST_ROOT);
        match self.files.resolve(&mut self.model, root, path) {
            Some(found) => (found.path, self.files.states[&found.end.dentry].clone()),
            None => (path.to_owned(), FileState::Missing),
        }
    }
}

#[derive(Default)]
pub(super) struct Files {
    /// The files that a lookup has passed through so far.
    pub(super) states: HashMap<Dentry, FileState>,
    /// The first path whose lookup failed, with the error.
    pub(super) failed_lookup: Option<String>,
}

/// Returns the components of `path` in reverse order, with `None` for `..`.
fn names_reversed(path: &Path) -> impl Iterator<Item = Option<OsString>> {
    path.components().rev().filter_map(|component| match component {
        Component::Normal(name) => Some(Some(name.to_owned())),
        Component::ParentDir => Some(None),
        _ => None,
    })
}

impl Files {
    /// Looks up `path` without leaving `root`, even through a symlink. Returns `None` for a loop.
    pub(super) fn resolve(
        &mut self,
        model: &mut MountModel<'_>,
        root: Location,
        path: &Path,
    ) -> Option<Resolved> {
        let mut pending: Vec<_> = names_reversed(path).collect();
        let (mut visited, mut path, mut symlinks) = (Vec::new(), PathBuf::from("/"), 0);
        let (mut file_above, mut ends_in_symlink) = (None, false);
        while let Some(name) = pending.pop() {
            model.count_step();
            let Some(name) = name else {
                visited.pop();
                path.pop();
                continue;
            };
            let directory = visited.last().copied().unwrap_or(root);
            if let Some(FileState::File(_)) = self.states.get(&directory.dentry) {
                file_above.get_or_insert_with(|| path.clone());
            }
            let child = model.join(directory, Path::new(&name));
            if !self.states.contains_key(&child.dentry) {
                let state = self.examine(directory.dentry, &name);
                self.states.insert(child.dentry, state);
            }
            let next = model.follow_mounts(child);
            if !self.states.contains_key(&next.dentry) {
                // The root of one of the host's mounts is examined through its mount point.
                self.states.insert(next.dentry, self.states[&child.dentry].clone());
            }
            if let FileState::Symlink(target) = &self.states[&next.dentry] {
                symlinks += 1;
                ends_in_symlink |= pending.is_empty();
                if symlinks > MAX_SYMLINKS {
                    return None;
                }
                if target.is_absolute() {
                    visited.clear();
                    path = "/".into();
                }
                pending.extend(names_reversed(target));
            } else {
                visited.push(next);
                path.push(name);
            }
        }
        let end = visited.last().copied().unwrap_or(root);
        visited.retain(|location| self.states[&location.dentry] == FileState::Missing);
        Some(Resolved { end, path, missing: visited, file_above, ends_in_symlink })
    }

    /// Records that the runtime creates the missing components of a path.
    pub(super) fn create_missing(&mut self, resolved: &Resolved) {
        self.states.extend(resolved.missing.iter().map(|it| (it.dentry, FileState::Created)));
    }

    fn examine(&mut self, directory: Dentry, name: &OsStr) -> FileState {
        let path = match self.states.get(&directory) {
            Some(FileState::ReadableAt(path)) => path.join(name),
            Some(FileState::Created | FileState::Missing | FileState::File(_)) => {
                return FileState::Missing;
            }
            _ => return FileState::Unknown,
        };
        let error = match fs::symlink_metadata(&path) {
            Ok(found) if found.is_dir() => return FileState::ReadableAt(path),
            Ok(found) if !found.is_symlink() => {
                let is_program = found.is_file() && found.permissions().mode() & 0o111 != 0;
                return FileState::File(is_program.then_some(path));
            }
            Ok(_) => match fs::read_link(&path) {
                // A link in /proc such as `net:[4026531840]` leads to a file that has no path.
                Ok(target) if target.is_relative() && target.to_string_lossy().ends_with(']') => {
                    return FileState::File(None);
                }
                Ok(target) => return FileState::Symlink(target),
                Err(error) => error,
            },
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {
                return FileState::Missing;
            }
            // The placeholders for an unknown bundle or rootfs contain a NUL.
            Err(error) if error.kind() == InvalidInput => return FileState::Unknown,
            Err(error) => error,
        };
        self.failed_lookup.get_or_insert_with(|| format!("{}: {error}", printable(&path)));
        FileState::Unknown
    }
}
