//! A driver and the small things that these tests share.

use std::fmt::Debug;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use csinode::*;
pub use testkit::processes;
use testkit::{Need, Test, scratch};

pub const MIB: u64 = 1 << 20;

pub fn soon() -> Instant {
    testkit::after(120.0)
}

/// The volume `ID` is the directory `ID.dir`, the image `ID.img`, or `ID.share` as bindfs serves it.
/// `ID.daemon` is served by a bindfs in the foreground, unless `ID.daemon.refuse` exists.
pub struct Local;

impl Driver for Local {
    fn attach(&self, request: &Request, deadline: Instant) -> Result<Source> {
        match self.locate(request.volume_id(), deadline)? {
            Location::Fixed(source) => Ok(source),
            _ => Ok(Source::device(
                LoopDevice::attach(image_of(request.volume_id()), deadline)?.path(),
            )),
        }
    }

    fn locate(&self, id: &str, _: Instant) -> Result<Location> {
        let (directory, served) = (at(&format!("{id}.dir")), at(&format!("{id}.share")));
        if exists(&directory)? {
            return Ok(Location::Fixed(Source::Directory(directory)));
        }
        if exists(&served)? {
            let share = Share::new("fuse", served.to_str().unwrap());
            return Ok(Location::Fixed(Source::Share(
                share.helper(Helper::Program("bindfs".into())),
            )));
        }
        let files = at(&format!("{id}.daemon"));
        if exists(&files)? {
            let script = r#"[ ! -e "$0.refuse" ] && echo $$ >"$0.pid" && exec bindfs -f "$0" "$1""#;
            let daemon =
                HelperCommand::new("sh").args(["-c", script]).args([&files]).foreground(true);
            let share = Share::new("fuse", files.to_str().unwrap());
            return Ok(Location::Fixed(Source::Share(
                share.helper(Helper::Command(daemon.into())),
            )));
        }
        if !exists(&image_of(id))? {
            return Err(Error::new(ErrorKind::NotFound, "no such volume"));
        }
        let device = LoopDevice::find(image_of(id))?;
        Ok(device.map_or(Location::Detached, |it| Location::Attached(Source::device(it.path()))))
    }

    fn detach(&self, id: &str, deadline: Instant) -> Result<()> {
        LoopDevice::find(image_of(id))?.unwrap().detach(deadline).map(drop)
    }

    fn expand(&self, request: &Expansion, _: Instant) -> Result<()> {
        let image = image_of(request.volume_id());
        if exists(&image)? { LoopDevice::find(image)?.unwrap().refresh_size() } else { Ok(()) }
    }
}

fn exists(path: &Path) -> Result<bool> {
    path.try_exists().map_err(|error| Error::io("examine", path, error))
}

/// Every volume is this source.
pub struct Always(pub Source);

impl Driver for Always {
    fn attach(&self, _: &Request, _: Instant) -> Result<Source> {
        Ok(self.0.clone())
    }
}

pub fn node() -> Node<Local> {
    Node::new(Local).host(Host::Here)
}

pub fn at(name: &str) -> PathBuf {
    scratch().join(name)
}

pub fn directory(name: &str) -> PathBuf {
    fs::create_dir_all(at(name)).unwrap();
    at(name)
}

pub fn image_of(id: &str) -> PathBuf {
    at(&format!("{id}.img"))
}

/// Makes a volume's image, or changes its size.
pub fn image(id: &str, mib: u64) -> PathBuf {
    let file = File::options().write(true).create(true).truncate(false).open(image_of(id));
    file.unwrap().set_len(mib * MIB).unwrap();
    image_of(id)
}

pub fn writer(id: &str) -> Request {
    Request::new(id, Capability::mount(AccessMode::SingleNodeWriter)).staging_path(at("s"))
}

pub fn reader(id: &str) -> Request {
    Request::new(id, Capability::mount(AccessMode::SingleNodeReaderOnly)).staging_path(at("s"))
}

pub fn raw(id: &str) -> Request {
    Request::new(id, Capability::block(AccessMode::SingleNodeWriter)).staging_path(at("s"))
}

pub fn with(id: &str, options: MountVolume) -> Request {
    let capability = Capability::new(AccessType::Mount, AccessMode::SingleNodeWriter, options);
    Request::new(id, capability.unwrap()).staging_path(at("s"))
}

pub fn of_type(id: &str, fs_type: &str) -> Request {
    with(id, MountVolume::new().fs_type(fs_type))
}

/// Kills the daemon of `ID.daemon`, which is mounted at `path`.
pub fn kill_daemon(id: &str, path: &Path) {
    testkit::sh(&format!("kill -KILL $(cat {id}.daemon.pid)"));
    let is_dead = || rustix::fs::statfs(path).is_err_and(|it| it == rustix::io::Errno::NOTCONN);
    testkit::wait_until("the mount is broken", is_dead);
}

pub fn is_mounted(name: &str) -> bool {
    mountns::is_mount_point(at(name)).unwrap()
}

/// The error of a call that must fail with this kind and finding.
#[track_caller]
pub fn refused<T: Debug>(result: Result<T>, kind: ErrorKind, code: &str) -> Error {
    let error = result.unwrap_err();
    assert_eq!((error.kind(), error.finding().map_or("", Finding::code)), (kind, code), "{error}");
    error
}

#[track_caller]
pub fn codes(done: Result<Done>) -> Vec<&'static str> {
    done.unwrap().report().findings().iter().map(Finding::code).collect()
}

/// Makes a call that must change something, then repeats it.
#[track_caller]
pub fn twice(call: impl Fn() -> Result<Done>) {
    assert_eq!(call().unwrap().outcome(), Outcome::Changed);
    assert_eq!(call().unwrap().outcome(), Outcome::Unchanged);
}

/// These tests, each needing loop devices and the tools of ext4.
pub fn on_loops(tests: Vec<Test>) -> Vec<Test> {
    let needs = [Need::Loop, Need::Program("blkid"), Need::Program("mkfs.ext4")];
    tests.into_iter().map(|test| needs.into_iter().fold(test, Test::needs)).collect()
}

/// The test `body` for each filesystem.
pub fn for_each_type(name: &str, body: fn(&'static str)) -> Vec<Test> {
    let test = |(fs_type, mkfs)| {
        let test = Test::new(format!("{name}::{fs_type}"), move || body(fs_type));
        test.needs(Need::Filesystem(fs_type)).needs(Need::Program(mkfs))
    };
    on_loops([("ext4", "mkfs.ext4"), ("xfs", "mkfs.xfs"), ("btrfs", "mkfs.btrfs")].map(test).into())
}

/// Puts a script in place of a tool, in this namespace, and keeps the tool in `real`.
pub fn stand_in(tool: &str, script: &str) {
    let path = testkit::sh(&format!("command -v {tool}"));
    let path = fs::canonicalize(path.trim()).unwrap();
    fs::copy(&path, directory("real").join(tool)).unwrap();
    fs::write(at("script"), format!("#!/bin/sh\ncd {}\n{script}\n", scratch().display())).unwrap();
    testkit::sh("chmod +x script");
    mountns::Bind::new(at("script")).ensure(&path).unwrap();
}

/// Whether an image has any of the marks that a format makes before mkfs starts.
pub fn has_marks(image: &Path) -> bool {
    let file = File::open(image).unwrap();
    [701, 3_677, 12_043, 25_931, 47_119].iter().any(|block| {
        let mut text = [0; 13];
        let _ = file.read_at(&mut text, block * 4096).unwrap();
        text == *b"csinode found"
    })
}
