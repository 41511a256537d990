//! The directories that the model has met, and what is known of each.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind::{InvalidInput, NotADirectory, NotFound};
use std::iter::successors;
use std::path::{Path, PathBuf};
use std::{fs, io, ops};

use nodekit_types::text::printable;

/// A file of some filesystem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct FileId(usize);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Content {
    /// No walk has come by yet.
    Unseen,
    /// There is no way to look.
    Unknown,
    Missing,
    /// A directory that the runtime makes, so the model knows all that is in it.
    Made,
    /// It can be looked at by this path.
    At(PathBuf),
    Link(PathBuf),
}

impl Content {
    fn of(path: &Path) -> io::Result<Self> {
        match fs::symlink_metadata(path) {
            Ok(found) if found.is_symlink() => fs::read_link(path).map(Self::Link),
            Ok(_) => Ok(Self::At(path.to_owned())),
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(Self::Missing),
            // The model's stand-ins for unknown places have a NUL, so no file has their names.
            Err(error) if error.kind() == InvalidInput => Ok(Self::Unknown),
            Err(error) => Err(error),
        }
    }
}

pub(super) struct File {
    parent: Option<FileId>,
    name: OsString,
    children: BTreeMap<OsString, FileId>,
    pub(super) content: Content,
}

#[derive(Default)]
pub(super) struct Files {
    all: Vec<File>,
    /// The first path whose lookup failed, with the error.
    pub(super) failed_lookup: Option<String>,
}

impl ops::Index<FileId> for Files {
    type Output = File;

    fn index(&self, id: FileId) -> &File {
        &self.all[id.0]
    }
}

impl ops::IndexMut<FileId> for Files {
    fn index_mut(&mut self, id: FileId) -> &mut File {
        &mut self.all[id.0]
    }
}

impl Files {
    fn push(&mut self, parent: Option<FileId>, name: &OsStr, content: Content) -> FileId {
        self.all.push(File { parent, name: name.to_owned(), children: BTreeMap::new(), content });
        FileId(self.all.len() - 1)
    }

    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    /// The root of a new filesystem.
    pub(super) fn filesystem(&mut self, content: Content) -> FileId {
        self.push(None, OsStr::new(""), content)
    }

    /// Names a child, without looking at it.
    pub(super) fn child(&mut self, parent: FileId, name: &OsStr) -> FileId {
        self[parent].children.get(name).copied().unwrap_or_else(|| {
            let child = self.push(Some(parent), name, Content::Unseen);
            self[parent].children.insert(name.to_owned(), child);
            child
        })
    }

    /// Names a child, and finds out what it is.
    pub(super) fn look_up(&mut self, parent: FileId, name: &OsStr) -> FileId {
        let child = self.child(parent, name);
        if self[child].content == Content::Unseen {
            self[child].content = match &self[parent].content {
                Content::At(path) => self.examine(&path.join(name)),
                Content::Made | Content::Missing => Content::Missing,
                _ => Content::Unknown,
            };
        }
        child
    }

    fn examine(&mut self, path: &Path) -> Content {
        Content::of(path).unwrap_or_else(|error| {
            self.failed_lookup.get_or_insert_with(|| format!("{}: {error}", printable(path)));
            Content::Unknown
        })
    }

    /// `file` and each directory above it.
    pub(super) fn upwards(&self, file: FileId) -> impl Iterator<Item = FileId> {
        successors(Some(file), |file| self[*file].parent)
    }

    /// `top` and every file that was named below it.
    pub(super) fn subtree(&self, top: FileId) -> Vec<FileId> {
        let (mut found, mut next) = (vec![top], 0);
        while let Some(file) = found.get(next).copied() {
            found.extend(self[file].children.values());
            next += 1;
        }
        found
    }

    /// The names from `file` up to `top`, which is left out.
    pub(super) fn names_up_to(&self, file: FileId, top: FileId) -> impl Iterator<Item = &OsStr> {
        let below = self.upwards(file).take_while(move |file| *file != top);
        below.map(|file| self[file].name.as_os_str())
    }
}
