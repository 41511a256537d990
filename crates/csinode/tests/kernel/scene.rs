//! One volume of any kind, each call on it, and what the machine shows of it. The sweeps share this.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::Instant;

use csinode::*;
use mountns::MountTable;
use testkit::{Need, Test, scratch};

use crate::rig::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Directory,
    Share,
    /// A share whose daemon runs in the foreground.
    Daemon,
    Ext4,
    Xfs,
    Btrfs,
    Raw,
    /// Staged writable, and published through a read-only loop device.
    RawForReader,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Directory,
        Self::Share,
        Self::Ext4,
        Self::Xfs,
        Self::Btrfs,
        Self::Raw,
        Self::RawForReader,
    ];

    pub fn is_raw(self) -> bool {
        matches!(self, Self::Raw | Self::RawForReader)
    }

    /// Its filesystem, the program that makes that, and its least size in MiB.
    pub fn filesystem(self) -> Option<(&'static str, &'static str, u64)> {
        match self {
            Self::Ext4 => Some(("ext4", "mkfs.ext4", 16)),
            Self::Xfs => Some(("xfs", "mkfs.xfs", 300)),
            Self::Btrfs => Some(("btrfs", "mkfs.btrfs", 256)),
            _ => None,
        }
    }

    /// A test of this kind. It sees no other test's processes.
    pub fn test(self, name: String, body: impl Fn() + Send + Sync + 'static) -> Test {
        let mut needs = vec![Need::PidNamespace];
        if matches!(self, Self::Share | Self::Daemon) {
            needs.extend([Need::Fuse, Need::Program("bindfs")]);
        }
        if let Some((fs_type, mkfs, _)) = self.filesystem() {
            needs.extend([Need::Filesystem(fs_type), Need::Program(mkfs)]);
        }
        let test = needs.into_iter().fold(Test::new(name.to_lowercase(), body), Test::needs);
        on_loops(vec![test]).remove(0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Stage,
    Publish,
    Stats,
    Expand,
    Unpublish,
    Unstage,
    Delete,
}

impl Call {
    pub const LIFE_CYCLE: [Self; 6] =
        [Self::Stage, Self::Publish, Self::Stats, Self::Expand, Self::Unpublish, Self::Unstage];
}

pub struct Volume {
    pub kind: Kind,
    pub id: String,
    pub node: Node<Local>,
    pub staging: Option<PathBuf>,
    pub target: PathBuf,
}

impl Volume {
    /// A new volume whose data is in the directory `data`, and whose paths are in `paths`. Its id is
    /// that of no other test's volume.
    pub fn new(kind: Kind, name: &str, data: &str, paths: &str) -> Self {
        let test = fs::metadata(scratch()).unwrap().dev();
        let volume = Self {
            kind,
            id: format!("{data}{name}-volume-of-test-{test}"),
            node: node(),
            staging: Some(directory(&format!("{paths}{name}-staging"))),
            target: at(&format!("{paths}{name}-target")),
        };
        volume.create();
        volume
    }

    pub fn without_staging(self) -> Self {
        Self { node: self.node.staging(false), staging: None, ..self }
    }

    pub fn storage(&self) -> PathBuf {
        match self.kind {
            Kind::Directory => at(&format!("{}.dir", self.id)),
            Kind::Share => at(&format!("{}.share", self.id)),
            Kind::Daemon => at(&format!("{}.daemon", self.id)),
            _ => image_of(&self.id),
        }
    }

    pub fn create(&self) {
        match self.kind {
            Kind::Directory | Kind::Share | Kind::Daemon => fs::create_dir(self.storage()).unwrap(),
            kind => drop(image(&self.id, kind.filesystem().map_or(16, |(.., mib)| mib))),
        }
    }

    pub fn destroy(&self) -> Result<()> {
        destroy(self.storage())
    }

    fn request(&self) -> Request {
        let request = match self.kind.filesystem() {
            Some((fs_type, ..)) => of_type(&self.id, fs_type),
            None if self.kind.is_raw() => raw(&self.id),
            None => writer(&self.id),
        };
        request.staging_path(self.staging.clone().unwrap_or_default())
    }

    /// Makes the call. Statistics count as an error if they say that the volume is not sound.
    pub fn call(&self, call: Call, deadline: Instant) -> Result<()> {
        let Self { node, id, target, .. } = self;
        match (call, &self.staging) {
            (Call::Stage | Call::Unstage, None) => Ok(()),
            (Call::Stage, Some(path)) => node.stage(&self.request(), path, deadline).map(drop),
            (Call::Unstage, Some(path)) => node.unstage(id, path, deadline).map(drop),
            (Call::Publish, _) => {
                let request = self.request().read_only(self.kind == Kind::RawForReader);
                node.publish(&request, target, deadline).map(drop)
            }
            (Call::Unpublish, _) => node.unpublish(id, target, deadline).map(drop),
            (Call::Stats, _) => match node.stats(id, target, deadline)? {
                stats if stats.bytes().is_some_and(|it| it.total() > 0) => Ok(()),
                stats => Err(Error::new(ErrorKind::Unavailable, stats.finding().unwrap().code())),
            },
            (Call::Expand, _) => node.expand(&Expansion::new(id), target, deadline).map(drop),
            (Call::Delete, _) => {
                let storage = self.storage();
                node.delete(id, deadline, || destroy(storage))
            }
        }
    }

    #[track_caller]
    pub fn must(&self, calls: &[Call]) {
        for call in calls {
            self.call(*call, soon()).unwrap();
        }
    }

    /// The file or device through which its data can be reached now, if any.
    fn data(&self) -> Option<PathBuf> {
        let staged = self.staging.iter().map(|staging| match self.kind.is_raw() {
            true => staging.join("device"),
            false => staging.clone(),
        });
        let mount =
            staged.chain([self.target.clone()]).find(|it| mountns::is_mount_point(it).unwrap())?;
        Some(if self.kind.is_raw() { mount } else { mount.join("data") })
    }

    /// If it is mounted, checks that it holds the number that was last written, and syncs the next.
    pub fn check_data(&self, last: &Cell<u64>) {
        let Some(path) = self.data() else { return };
        let mut options = File::options();
        let file = options.read(true).write(true).create(last.get() == 0).open(path).unwrap();
        let mut number = [0; 8];
        let _ = file.read_at(&mut number, 0).unwrap();
        assert_eq!(u64::from_le_bytes(number), last.get(), "the data of {}", self.id);
        last.set(last.get() + 1);
        file.write_all_at(&last.get().to_le_bytes(), 0).and_then(|()| file.sync_all()).unwrap();
    }
}

fn destroy(storage: PathBuf) -> Result<()> {
    let is_image = storage.extension().is_some_and(|extension| extension == "img");
    match if is_image { fs::remove_file(&storage) } else { fs::remove_dir_all(&storage) } {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            Err(Error::io("delete", storage, error))
        }
        _ => Ok(()),
    }
}

/// The loop devices over this test's images and those that are stacked on them, a line for each.
fn loop_devices() -> Vec<String> {
    let test = format!("-volume-of-test-{}.img", fs::metadata(scratch()).unwrap().dev());
    let mut all = Vec::new();
    for entry in fs::read_dir("/sys/block").unwrap().map(Result::unwrap) {
        // Those of other tests come and go.
        if let Ok(file) = fs::read_to_string(entry.path().join("loop/backing_file")) {
            all.push((format!("/dev/{}\n", entry.file_name().display()), file));
        }
    }
    let mut lines = Vec::new();
    for (device, file) in all.iter().filter(|(_, file)| file.contains(&test)) {
        let views = all.iter().filter(|(_, file)| file == device).count();
        lines.push(format!("loop device of {} with {views} views", file.trim()));
    }
    lines
}

/// The test's mounts, loop devices and paths, a line for each. Numbers that change are left out.
pub fn state() -> Vec<String> {
    let mut lines = loop_devices();
    let table = MountTable::current().unwrap();
    let mut mount_points = BTreeSet::new();
    for mount in table.iter().filter(|mount| mount.mount_point().starts_with(scratch())) {
        let root = if mount.fs_type() == "devtmpfs" { "a node".as_ref() } else { mount.root() };
        let (point, is_read_only) = (mount.mount_point(), mount.fs_options().contains("ro"));
        let how = (mount.fs_type(), mount.flags(), is_read_only, mount.propagation().is_shared());
        lines.push(format!("mount of {root:?} on {point:?}: {how:?}"));
        mount_points.insert(point);
    }
    for path in fs::read_dir(scratch()).unwrap().map(|entry| entry.unwrap().path()) {
        if !mount_points.contains(&*path) && path.join("device").exists() {
            lines.push(format!("a file for a device in {path:?}"));
        }
        lines.push(format!("path {path:?}"));
    }
    lines.sort();
    lines
}
