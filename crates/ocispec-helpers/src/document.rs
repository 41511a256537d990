//! A config file, kept as text.

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;

use mountns::IdRange;
use serde::Serialize;

use crate::config::Store;
use crate::inspect::find_config;
use crate::json::{self, Node, Object, Source, Style};
use crate::layout::{self, Entry, Layout, Namespace};
use crate::startup::Startup;
use crate::{ErrorKind, Result};

/// The text of a `config.json`. Edits change as little of it as they can.
///
/// Unknown fields, the order of keys, the spelling of numbers and strings, and the white space all
/// stay as they are. Only a byte order mark is removed, because no runtime reads one. It accepts
/// files that [`oci_spec`] rejects, because it parses only the fields that this crate uses.
///
/// The edits are the methods of [`Config`](crate::Config), and [`Fix`](crate::Fix).
///
/// ```
/// use ocispec_helpers::{BindRequest, Config, Document, MountPropagation};
///
/// let mut config = Document::parse(br#"{"vendor": 1.50, "mounts": []}"#)?;
/// config.ensure_bind(&BindRequest::new("/srv", "/data", MountPropagation::None))?;
/// assert!(config.as_str().starts_with(r#"{"vendor": 1.50, "mounts": [{"destination":"/data""#));
/// # Ok::<(), ocispec_helpers::Error>(())
/// ```
#[doc(alias = "config.json")]
#[derive(Clone, PartialEq, Eq)]
pub struct Document {
    text: String,
    layout: Layout,
}

impl Document {
    /// The largest file that [`parse`](Self::parse) accepts: 16 MiB.
    pub const MAX_BYTES: usize = json::MAX_BYTES;
    /// How deep arrays and objects may nest: 128.
    pub const MAX_DEPTH: usize = json::MAX_DEPTH;
    /// The most mounts that a config may have, in either form: 10,000.
    pub const MAX_MOUNTS: usize = layout::MAX_MOUNTS;

    /// Parses a config.
    ///
    /// # Errors
    ///
    /// `Malformed` gives the line and column of broken JSON, and the path of a field that has the
    /// wrong type or is given twice. `TooLarge` is for the limits above, a path of more than 4,096
    /// bytes, or a mount with more than 64 options.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let source = Source::parse(bytes)?;
        Self::read(&source, &source.root(), source.text())
    }

    /// Parses a config as people paste it, and refuses JSON that is not one.
    ///
    /// The config may stand alone, or be inside the output of `crictl inspect`, `crictl inspectp`,
    /// `ctr containers info` or `nerdctl inspect --mode=native`. The document is then only the
    /// config, so do not write it over the file that it came from.
    ///
    /// ```
    /// use ocispec_helpers::Document;
    ///
    /// let config = Document::extract(br#"{"info": {"runtimeSpec": {"ociVersion": "1.2.0"}}}"#)?;
    /// assert_eq!(config.as_str(), r#"{"ociVersion": "1.2.0"}"#);
    /// assert!(Document::extract(br#"{"name": "web"}"#).is_err());
    /// # Ok::<(), ocispec_helpers::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `Malformed` if there is no config, or several. Otherwise as [`parse`](Self::parse).
    pub fn extract(bytes: &[u8]) -> Result<Self> {
        let source = Source::parse(bytes)?;
        let config = find_config(source.root())?;
        let is_alone = config.as_str() == source.root().as_str();
        Self::read(&source, &config, if is_alone { source.text() } else { config.as_str() })
    }

    fn read(source: &Source, config: &Node, text: &str) -> Result<Self> {
        let mut layout = read_layout(&config.object()?)?;
        layout.miscased = source.miscased();
        layout.within_limits()?;
        Ok(Self { text: text.to_owned(), layout })
    }

    /// Returns the config's text.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

/// Prints the config's text.
impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Leaves out the text, whose environment may hold secrets.
impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Document").field("mounts", &self.layout).finish_non_exhaustive()
    }
}

fn read_range(node: &Node) -> Result<IdRange> {
    let range = node.object()?;
    let number = |key| range.optional(key, Node::integer).map(Option::unwrap_or_default);
    Ok(IdRange::new(number("containerID")?, number("hostID")?, number("size")?))
}

fn read_entry(node: &Node) -> Result<Entry> {
    let mount = node.object()?;
    Ok(Entry {
        origin: None,
        destination: mount.required("destination", Node::string)?.into(),
        fs_type: mount.text("type")?,
        source: mount.text("source")?.into(),
        options: mount.list("options", Node::string)?,
        uid_map: mount.list("uidMappings", read_range)?,
        gid_map: mount.list("gidMappings", read_range)?,
    })
}

fn read_namespace(node: &Node) -> Result<Namespace> {
    let namespace = node.object()?;
    let kind = namespace.required("type", Node::string)?;
    Ok(Namespace { kind, joined: !namespace.text("path")?.is_empty() })
}

fn read_layout(config: &Object) -> Result<Layout> {
    let linux = config.section("linux")?;
    let mut not_linux = false;
    if config.get("linux")?.is_none() {
        for system in ["freebsd", "solaris", "windows", "zos"] {
            not_linux |= config.get(system)?.is_some();
        }
    }
    let paths = |key| linux.list(key, |node| node.string().map(PathBuf::from));
    let mut mounts = config.list("mounts", read_entry)?;
    mounts.iter_mut().enumerate().for_each(|(index, entry)| entry.origin = Some(index));
    Ok(Layout {
        not_linux,
        root: config.section("root")?.text("path")?.into(),
        mounts,
        rootfs_propagation: linux.text("rootfsPropagation")?,
        cgroups_path: linux.text("cgroupsPath")?,
        namespaces: linux.list("namespaces", read_namespace)?,
        protected: [paths("maskedPaths")?, paths("readonlyPaths")?].concat(),
        uid_map: linux.list("uidMappings", read_range)?,
        gid_map: linux.list("gidMappings", read_range)?,
        miscased: Vec::new(),
        startup: Startup::read(config),
    })
}

#[derive(Serialize)]
struct NewMount<'a> {
    destination: Cow<'a, str>,
    r#type: &'a str,
    source: Cow<'a, str>,
    options: &'a [String],
}

fn write_new_entry(style: &Style, entry: &Entry) -> String {
    let mount = NewMount {
        destination: entry.destination.to_string_lossy(),
        r#type: &entry.fs_type,
        source: entry.source.to_string_lossy(),
        options: &entry.options,
    };
    style.render(&mount, 2)
}

fn write_entry(style: &Style, text: &str, old: &Entry, new: &Entry) -> String {
    let mut text = text.to_owned();
    if new.source != old.source {
        text = style.field(&text, 2, "source", |_| style.render(&new.source.to_string_lossy(), 3));
    }
    if new.options != old.options {
        let items = |spellings: &[&str]| {
            let spell = |option| match old.options.iter().position(|other| other == option) {
                Some(index) => spellings[index].to_owned(),
                None => style.render(option, 4),
            };
            new.options.iter().map(spell).collect()
        };
        text = style.field(&text, 2, "options", |options| style.array(options, 3, items));
    }
    text
}

fn write_layout(style: &Style, root: &str, old: &Layout, new: &Layout) -> String {
    let mut root = root.to_owned();
    if new.mounts != old.mounts {
        let entries = |texts: &[&str]| {
            let write = |entry: &Entry| match entry.origin {
                Some(index) => write_entry(style, texts[index], &old.mounts[index], entry),
                None => write_new_entry(style, entry),
            };
            new.mounts.iter().map(write).collect()
        };
        root = style.field(&root, 0, "mounts", |mounts| style.array(mounts, 1, entries));
    }
    let mut set_in_linux = |key: &str, edit: &dyn Fn(&str) -> String| {
        root = style.field(&root, 0, "linux", |linux| style.field(linux, 1, key, edit));
    };
    if new.rootfs_propagation != old.rootfs_propagation {
        set_in_linux("rootfsPropagation", &|_| style.render(&new.rootfs_propagation, 2));
    }
    if new.cgroups_path != old.cgroups_path {
        set_in_linux("cgroupsPath", &|_| style.render(&new.cgroups_path, 2));
    }
    for added in &new.namespaces[old.namespaces.len()..] {
        let item = style.render(&serde_json::json!({"type": added.kind}), 3);
        let append = |items: &[&str]| {
            items.iter().copied().chain([item.as_str()]).map(str::to_owned).collect()
        };
        set_in_linux("namespaces", &|list| style.array(list, 2, append));
    }
    root
}

impl Store for Document {
    fn layout(&self) -> Result<Cow<'_, Layout>> {
        Ok(Cow::Borrowed(&self.layout))
    }

    fn store(&mut self, new: &Layout) -> Result<()> {
        let root = self.text.trim();
        let before = &self.text[..self.text.len() - self.text.trim_start().len()];
        let after = &self.text[self.text.trim_end().len()..];
        let root = write_layout(&Style::of(root), root, &self.layout, new);
        let text = [before, &root, after].concat();
        if text.len() > Self::MAX_BYTES {
            let limit = Self::MAX_BYTES >> 20;
            return ErrorKind::TooLarge.fail(format!("the change would take it past {limit} MiB"));
        }
        *self = Self::parse(text.as_bytes())?;
        Ok(())
    }

    fn rootfs_json(&self) -> Result<Cow<'_, str>> {
        Ok(Cow::Borrowed(&self.text))
    }

    fn resources_json(&self) -> Result<Cow<'_, str>> {
        Ok(Cow::Borrowed(&self.text))
    }
}
