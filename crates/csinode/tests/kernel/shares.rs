//! Real FUSE programs and other shares: knowing their mounts, flags, flushing and groups.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;
use std::time::Instant;

use csinode::*;
use mountns::{Flags, MountStatus};
use testkit::{Namespace, Need, Test, sh, wait_until};

use crate::rig::*;

/// Returns the share of the volume with this ID.
type ShareOf = fn(&str) -> Share;

pub fn tests() -> Vec<Test> {
    let programs: [(&str, &[&str], ShareOf); 5] = [
        ("bindfs", &["bindfs", "mount.fuse"], |id| {
            Share::new("fuse", format!("bindfs#{}", path(id)))
        }),
        ("bindfs_through_a_link", &["bindfs", "mount.fuse"], |id| {
            Share::new("fuse.bindfs", path(&format!("link/{id}")))
        }),
        ("squashfuse", &["squashfuse", "mksquashfs", "mount.fuse"], |id| {
            if !at(&format!("{id}.sqfs")).exists() {
                sh(&format!("mksquashfs {0} {0}.sqfs -quiet -no-progress", path(id)));
            }
            Share::new("fuse.squashfuse", path(&format!("{id}.sqfs")))
        }),
        ("fuse2fs", &["fuse2fs", "mkfs.ext4"], |id| {
            let image = path(&format!("{id}.ext4"));
            sh(&format!("[ -e {image} ] || mkfs.ext4 -q -d {} {image} 8M", path(id)));
            by(Share::new("fuse.ext4", &image), HelperCommand::new("fuse2fs").args([&image]))
        }),
        ("rclone", &["rclone"], |id| {
            let remote = format!("store:{}", path(id));
            let rclone = HelperCommand::new("rclone").args(["mount", "--config=", &remote]);
            let rclone = rclone
                .env("RCLONE_CONFIG_STORE_TYPE", "local")
                .env("RCLONE_CONFIG_STORE_LINKS", "true");
            by(Share::new("fuse.rclone", remote), rclone.foreground(true))
        }),
    ];
    let mut tests = Vec::new();
    for (name, needed, share) in programs {
        let test = Test::new(format!("shares::repeats_and_teardown::{name}"), move || {
            repeats_and_teardown(share)
        });
        tests.push(needed.iter().map(|it| Need::Program(it)).fold(test, Test::needs));
    }
    tests.extend(testkit::tests![
        a_mount_that_would_not_be_recognized_is_refused,
        a_value_from_inside_a_secret_is_masked,
        an_unflushed_volume_stays_mounted_unless_it_is_broken,
        a_walk_that_the_server_ignores_or_refuses_stops,
    ]);
    let needs = [Need::Fuse, Need::PidNamespace, Need::Program("bindfs")];
    let mut tests: Vec<_> =
        tests.into_iter().map(|it| needs.into_iter().fold(it, Test::needs)).collect();
    tests.extend(testkit::tests![
        a_tmpfs_is_filled_although_it_is_read_only: [Need::Syscall("mount_setattr", 442)],
        the_group_policy_decides_about_the_walk: [Need::Root],
    ]);
    tests.extend(on_loops(testkit::tests![
        another_subvolume_is_another_volume: [Need::Filesystem("btrfs"), Need::Program("mkfs.btrfs")],
        a_write_protected_device_is_staged_read_only: [Need::Program("losetup")],
    ]));
    tests
}

fn path(name: &str) -> String {
    at(name).to_str().unwrap().to_owned()
}

fn by(share: Share, command: HelperCommand) -> Share {
    share.helper(Helper::Command(command.into()))
}

/// A driver whose volumes are always where its function says.
struct Fixed<F>(F, GroupPolicy);

impl<F: Fn(&str) -> Source + Send + Sync + 'static> Driver for Fixed<F> {
    fn attach(&self, request: &Request, _: Instant) -> Result<Source> {
        Ok(self.0(request.volume_id()))
    }

    fn locate(&self, id: &str, _: Instant) -> Result<Location> {
        Ok(Location::Fixed(self.0(id)))
    }

    fn group_policy(&self, _: &Request) -> GroupPolicy {
        self.1
    }
}

fn node_of(source: impl Fn(&str) -> Source + Send + Sync + 'static) -> Node<impl Driver> {
    Node::new(Fixed(source, GroupPolicy::Auto)).host(Host::Here)
}

/// Each call is made by a new node, as after a restart.
fn repeats_and_teardown(share: ShareOf) {
    sh(
        "mkdir a b k; ln -s . link; echo a >a/file; mount -t tmpfs k k; mount --make-shared k; mkdir k/s",
    );
    let (host, node) = (Namespace::copy(), || node_of(move |id| Source::Share(share(id))));
    let request = with("a", MountVolume::new().mount_flags(["noexec"])).staging_path(at("k/s"));
    let first = codes(node().stage(&request, at("k/s"), soon()));
    let is_distinct = MountStatus::of("k/s").unwrap().source().unwrap() != "squashfuse";
    assert_eq!(first, if is_distinct { &[][..] } else { &["share-not-distinct"] });
    assert!(!node().stage(&request, at("k/s"), soon()).unwrap().outcome().is_changed());
    assert!(host.run(|| MountStatus::of(at("k/s")).unwrap().flags().contains(Flags::NO_EXEC)));
    refused(node().stage(&reader("a"), at("k/s"), soon()), ErrorKind::Conflict, "target-conflict");
    if is_distinct {
        refused(
            node().stage(&writer("b"), at("k/s"), soon()),
            ErrorKind::Conflict,
            "target-conflict",
        );
        assert_eq!(codes(node().unstage("b", at("k/s"), soon())), ["other-volume"]);
    }
    twice(|| node().publish(&request, at("k/t"), soon()));
    assert_eq!(fs::read("k/t/file").unwrap(), b"a\n");
    assert_eq!(node().stats("a", at("k/t"), soon()).unwrap().finding(), None);
    refused(node().delete("a", soon(), || panic!("deleted")), ErrorKind::Busy, "volume-in-use");
    twice(|| node().unpublish("a", at("k/t"), soon()));
    twice(|| node().unstage("a", at("k/s"), soon()));
    assert!(!is_mounted("k/s") && !at("k/t").exists());

    twice(|| node().staging(false).publish(&reader("a"), at("k/t"), soon()));
    assert!(host.run(|| MountStatus::of(at("k/t")).unwrap().flags().contains(Flags::READ_ONLY)));
    twice(|| node().staging(false).unpublish("a", at("k/t"), soon()));
    node().delete("a", soon(), || Ok(())).unwrap();
    drop(host);
    wait_until("the daemons have exited and are reaped", || processes() == 1);
}

fn a_mount_that_would_not_be_recognized_is_refused() {
    let bindfs = HelperCommand::new("bindfs").args([directory("v")]);
    let share = by(Share::new("fuse", "store://v"), bindfs);
    let stage = |share: &Share| {
        let node = Node::new(Always(Source::Share(share.clone()))).host(Host::Here);
        node.stage(&writer("v"), directory("s"), soon())
    };
    let error = refused(stage(&share), ErrorKind::Precondition, "share-not-recognized");
    assert!(
        error.to_string().contains(&format!("fuse {}", path("v"))) && !is_mounted("s"),
        "{error}"
    );
    let share = share.shown_as(path("v"));
    twice(|| stage(&share));
}

fn a_value_from_inside_a_secret_is_masked() {
    let tokens = r#"{"vault":{"token":"eyJhbGci","expirationTimestamp":"2030-01-01T00:00:00Z"}}"#;
    let request =
        writer("v").volume_context([("csi.storage.k8s.io/serviceAccount.tokens", tokens)]);
    let request = request.secrets([("config", "[store]\npass = \"hunter2\"\n")]);
    let program = HelperCommand::new("sh").stdin("AKIA1234:swordfish\n");
    let program = program.args(["-c", "echo refused eyJhbGci, hunter2, swordfish; exit 1"]);
    let node = Node::new(Always(Source::Share(by(Share::new("fuse", "v"), program))));
    let error = node.host(Host::Here).stage(&request, directory("s"), soon()).unwrap_err();
    assert!(error.to_string().contains("refused ***, ***, ***"), "{error}");
}

/// Its `flush` notes whether the path is still mounted, and fails while the file `dirty` exists.
#[derive(Default)]
struct Caching(Mutex<Vec<bool>>);

impl Driver for Caching {
    fn attach(&self, request: &Request, deadline: Instant) -> Result<Source> {
        Local.attach(request, deadline)
    }

    fn flush(&self, _: &str, path: &Path, _: Instant) -> Result<()> {
        self.0.lock().unwrap().push(mountns::is_mount_point(path)?);
        if at("dirty").exists() { Err(Error::new(ErrorKind::Unavailable, "dirty")) } else { Ok(()) }
    }
}

fn an_unflushed_volume_stays_mounted_unless_it_is_broken() {
    sh("mkdir v.daemon s; touch dirty");
    let node = Node::new(Caching::default()).host(Host::Here).inline_volumes(true);
    node.stage(&writer("v"), at("s"), soon()).unwrap();
    node.publish(&writer("v"), at("t"), soon()).unwrap();
    node.unpublish("v", at("t"), soon()).unwrap();
    refused(node.unstage("v", at("s"), soon()), ErrorKind::Unavailable, "");
    assert!(is_mounted("s"));
    kill_daemon("v", &at("s"));
    assert_eq!(codes(node.unstage("v", at("s"), soon())), ["not-flushed"]);

    let inline =
        writer("v").staging_path("").volume_context([("csi.storage.k8s.io/ephemeral", "true")]);
    twice(|| node.publish(&inline, at("t"), soon()));
    refused(node.unpublish("v", at("t"), soon()), ErrorKind::Unavailable, "");
    sh("rm dirty");
    twice(|| node.unpublish("v", at("t"), soon()));
    assert_eq!(*node.driver().0.lock().unwrap(), [true; 4]);
}

fn for_group(mode: AccessMode) -> Request {
    let capability =
        Capability::new(AccessType::Mount, mode, MountVolume::new().mount_group("2000"));
    Request::new("v", capability.unwrap()).staging_path(at("s"))
}

fn a_walk_that_the_server_ignores_or_refuses_stops() {
    sh("mkdir v; cd v; touch $(seq 50); chmod 600 *");
    let request = for_group(AccessMode::SingleNodeWriter);
    let publish = |flags: &[&str], policy| {
        let bindfs = HelperCommand::new("bindfs").args(flags).options_arg().args([at("v")]);
        let share = by(Share::new("fuse", path("v")), bindfs);
        let node = Node::new(Fixed(move |_: &str| Source::Share(share.clone()), policy));
        let node = node.host(Host::Here).staging(false);
        let (codes, group) =
            (codes(node.publish(&request, at("t"), soon())), fs::metadata("t/1").unwrap().gid());
        node.unpublish("v", at("t"), soon()).unwrap();
        (codes, group)
    };
    for flags in [&["--chgrp-ignore", "--chmod-ignore"][..], &["--chgrp-deny"]] {
        assert_eq!(publish(flags, GroupPolicy::Auto), (vec!["mount-group-ignored"], 0));
    }
    assert_eq!(publish(&[], GroupPolicy::MountOption), (vec![], 2000));
    assert_eq!(sh("find v -gid 2000"), "");
    assert_eq!(publish(&[], GroupPolicy::Auto), (vec![], 2000));
    assert_eq!(sh("find v ! -gid 2000"), "");
}

fn the_group_policy_decides_about_the_walk() {
    use AccessMode::{MultiNodeMultiWriter as Shared, SingleNodeWriter as Single};
    // Each row has the file's group if the root has another one, and if the root has this one.
    for (policy, mode, read_only, expected) in [
        (GroupPolicy::Auto, Single, false, [2000, 0]),
        (GroupPolicy::Auto, Single, true, [0, 0]),
        (GroupPolicy::Auto, Shared, false, [0, 0]),
        (GroupPolicy::OnRootMismatch, Shared, false, [2000, 0]),
        (GroupPolicy::Always, Single, false, [2000, 2000]),
        (GroupPolicy::Ignore, Single, false, [0, 0]),
    ] {
        let node = Node::new(Fixed(|_: &str| Source::Directory(at("v")), policy)).host(Host::Here);
        let groups = [0, 2000].map(|root| {
            sh(&format!("rm -rf v; mkdir -m 2770 v; touch v/file; chgrp {root} v"));
            node.stage(&for_group(mode), directory("s"), soon()).unwrap();
            twice(|| node.publish(&for_group(mode).read_only(read_only), at("t"), soon()));
            node.unpublish("v", at("t"), soon()).unwrap();
            node.unstage("v", at("s"), soon()).unwrap();
            fs::metadata("v/file").unwrap().gid()
        });
        assert_eq!(groups, expected, "{policy:?} in {mode}");
    }
}

fn a_tmpfs_is_filled_although_it_is_read_only() {
    let node = node_of(|id| {
        Source::Share(Share::tmpfs(id, |directory| {
            let copied =
                fs::read(at("token")).and_then(|it| fs::write(directory.join("token"), it));
            copied.map_err(|error| Error::io("copy", "token", error))
        }))
    });
    let (node, id) = (node.inline_volumes(true), format!("csi-{}", "a".repeat(64)));
    let publish = || node.publish(&writer(&id).staging_path("").read_only(true), at("t"), soon());
    assert!(publish().is_err() && !at("t").exists());
    for token in ["first", "rotated"] {
        fs::write("token", token).unwrap();
        publish().unwrap();
        assert_eq!(fs::read_to_string("t/token").unwrap(), token);
        assert!(
            fs::write("t/token", "").is_err() && MountStatus::of("t").unwrap().is_fs_read_only()
        );
    }
    fs::remove_file("token").unwrap();
    assert!(publish().is_err() && fs::read("t/token").unwrap() == b"rotated");
    twice(|| node.unpublish(&id, at("t"), soon()));
}

fn another_subvolume_is_another_volume() {
    let (_detach, device) =
        (testkit::loops::Detach, LoopDevice::attach(image("pool", 256), soon()).unwrap());
    let device = device.path().to_owned();
    sh(&format!(
        "mkfs.btrfs -q {0}; mkdir m; mount {0} m; btrfs subvolume create m/a; btrfs subvolume create m/b; umount m",
        device.display()
    ));
    let node = node_of(move |id| {
        Source::Device(Disk::new(&device).options(Options::new().with("subvol", id).unwrap()))
    });
    twice(|| node.stage(&writer("a"), directory("s"), soon()));
    refused(node.stage(&writer("b"), at("s"), soon()), ErrorKind::Conflict, "target-conflict");
    refused(node.publish(&writer("b"), at("t"), soon()), ErrorKind::Precondition, "other-volume");
    assert_eq!(codes(node.unstage("b", at("s"), soon())), ["other-volume"]);
    let overriding = with("b", MountVolume::new().mount_flags(["subvol=a"]));
    refused(node.stage(&overriding, directory("second"), soon()), ErrorKind::InvalidInput, "");
    twice(|| node.stage(&writer("b"), at("second"), soon()));
    twice(|| node.unstage("b", at("second"), soon()));
    node.delete("b", soon(), || Ok(())).unwrap();
    refused(node.delete("a", soon(), || panic!("deleted")), ErrorKind::Busy, "volume-in-use");
    twice(|| node.unstage("a", at("s"), soon()));
}

fn a_write_protected_device_is_staged_read_only() {
    let _detach = testkit::loops::Detach;
    let device = sh(
        "mkdir files; touch files/file; mkfs.ext4 -q -d files v.img 16M >/dev/null; losetup -rf --show v.img",
    );
    let node = node_of(move |_| Source::device(device.trim()));
    for request in [writer("v"), raw("v")] {
        assert_eq!(codes(node.stage(&request, directory("s"), soon())), ["staged-read-only"]);
        assert!(!node.stage(&request, at("s"), soon()).unwrap().outcome().is_changed());
        refused(
            node.publish(&request, at("t"), soon()),
            ErrorKind::Precondition,
            "volume-read-only",
        );
        twice(|| node.publish(&request.clone().read_only(true), at("t"), soon()));
        assert_eq!(at("t/file").exists(), request.capability().access_type() == AccessType::Mount);
        node.unpublish("v", at("t"), soon()).unwrap();
        node.unstage("v", at("s"), soon()).unwrap();
    }
}
