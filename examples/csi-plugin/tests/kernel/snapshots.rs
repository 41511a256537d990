//! Snapshots, clones, and what a directory volume reports.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use csicontroller::{CapacityRange, ContentSource, CreateRequest};
use csinode::grpc::tonic::Code;
use rustix::process::{Signal, kill_process};
use testkit::loops::{Detach, Thaw, thaw};
use testkit::{Need, Test, scratch, sh, wait_until};

use crate::client::{Client, Kind, MIB, at_least};
use crate::plugin::{self, Plugin, while_locked};

const DIRECTORY: Kind = Kind("directory");
const EXT4: Kind = Kind("ext4");
const XFS: Kind = Kind("xfs");

pub fn tests() -> Vec<Test> {
    let (ext4, xfs) = (Need::Program("mkfs.ext4"), Need::Program("mkfs.xfs"));
    testkit::tests![
        a_mounted_volume_is_copied_clean_and_restored_larger: [Need::Loop, Need::Filesystem("xfs"), xfs],
        a_copy_is_a_reflink_where_the_filesystem_has_them: [Need::Loop, Need::Filesystem("xfs"), xfs],
        a_plugin_that_is_killed_in_a_snapshot_thaws_at_its_next_start: [
            Need::Loop,
            ext4,
            Need::Program("fsfreeze"),
        ],
        a_directory_is_copied_whole_and_nothing_outside_it: [Need::Root],
        a_block_volume_that_is_being_written_is_never_torn: [Need::Loop],
        a_directory_that_is_being_written_is_never_torn,
        a_copy_that_does_not_fit_leaves_nothing,
        wrong_sources_are_refused,
        absent_volumes_that_are_cloned_from_each_other_do_not_wait,
        an_abandoned_copy_is_removed_but_not_one_in_progress,
        a_directory_volume_reports_its_own_usage,
    ]
}

fn from_snapshot(kind: Kind, name: &str, id: &str) -> CreateRequest {
    kind.request(name).with_source(ContentSource::Snapshot(id.into()))
}

fn from_volume(kind: Kind, name: &str, id: &str) -> CreateRequest {
    kind.request(name).with_source(ContentSource::Volume(id.into()))
}

fn a_mounted_volume_is_copied_clean_and_restored_larger() {
    let (_detach, (_plugin, client)) = (Detach, Plugin::with_client(&[]));
    let id = client.volume(XFS, "v");
    let original = client.mount(&id, XFS, "original");
    // Nothing syncs this, so only the freeze puts it in the image.
    fs::write(original.join("file"), "monday").unwrap();
    let snapshot = client.snapshot("s", &id).unwrap();
    fs::write(original.join("file"), "tuesday").unwrap();
    let clone = client.create(from_volume(XFS, "clone", &id)).unwrap();
    assert_eq!(client.snapshot("s", &id).unwrap(), snapshot, "a repeat takes no new one");
    assert!(snapshot.is_ready() && snapshot.size_bytes() == 300 * MIB);
    let image = fs::metadata(format!("data/{}/image", snapshot.id())).unwrap();
    assert!(image.blocks() * 512 < 100 * MIB, "it is sparse");

    let larger =
        from_snapshot(XFS, "larger", snapshot.id()).with_capacity_range(at_least(600 * MIB));
    let restored = client.create(larger.clone()).unwrap();
    let restored_at = client.mount(restored.id(), XFS, "restored");
    assert_eq!(fs::read(restored_at.join("file")).unwrap(), b"monday");
    assert!(client.stats(restored.id(), &restored_at).unwrap().usage[0].total > 500 << 20);

    client.unstage(&id, &original).unwrap();
    client.delete(&id).and_then(|()| client.delete_snapshot(snapshot.id())).unwrap();
    assert_eq!(client.create(larger).unwrap(), restored, "a repeat needs no source");
    assert_eq!(fs::read(client.mount(clone.id(), XFS, "clone").join("file")).unwrap(), b"tuesday");
}

fn a_copy_is_a_reflink_where_the_filesystem_has_them() {
    let _detach = Detach;
    sh("truncate -s 300M disk; mkfs.xfs -q -m reflink=1 disk; mkdir data; mount -o loop disk data");
    let (_plugin, client) = Plugin::with_client(&[]);
    let id = client.volume(Kind("block"), "v");
    sh(&format!("head -c 16M /dev/urandom >data/{id}/image; sync -f data"));
    let free = || rustix::fs::statvfs("data").map(|it| it.f_bfree * it.f_frsize).unwrap();
    let before = free();
    let snapshot = client.snapshot("s", &id).unwrap();
    assert!(free() + MIB > before);
    sh(&format!("cmp data/{id}/image data/{}/image", snapshot.id()));
}

fn a_plugin_that_is_killed_in_a_snapshot_thaws_at_its_next_start() {
    let (_detach, _thaw, (mut plugin, client)) = (Detach, Thaw, Plugin::with_client(&[]));
    let id = client.create(EXT4.request("v").with_capacity_range(at_least(128 * MIB))).unwrap();
    let id = id.id();
    fs::write(client.mount(id, EXT4, "mounted").join("file"), vec![7; 64 << 20]).unwrap();
    let names = || fs::read_dir("data").unwrap().map(|it| it.unwrap().path());
    let is_copying = || names().any(|it| it.extension().is_some() && it.join("image").exists());

    // The kill comes too late if the copy ends first, so this may take several attempts.
    let name = (0..50).map(|attempt| format!("s{attempt}")).find(|name| {
        let has_answer = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = Client::new(plugin::socket()).snapshot(name, id);
                has_answer.store(true, SeqCst);
            });
            wait_until("the copy has begun", || is_copying() || has_answer.load(SeqCst));
            kill_process(plugin.pid(), Signal::KILL).unwrap();
        });
        plugin.restart();
        let has_thawed = plugin::log().contains("warning[thawed]");
        if !has_thawed {
            let snapshot = client.snapshot(name, id).unwrap();
            client.delete_snapshot(snapshot.id()).unwrap();
        }
        has_thawed
    });
    assert!(!thaw("mounted"), "it is still frozen");
    assert!(
        client.call(async |it| it.list_snapshots(None, 0, "").await).unwrap().entries().is_empty()
    );
    let snapshot = client.snapshot(&name.unwrap(), id).unwrap();
    let image = format!("data/{}/image", snapshot.id());
    assert!(!sh(&format!("e2fsck -fn {image}; dumpe2fs -h {image}")).contains("needs_recovery"));
    assert_eq!(names().count(), 2, "a draft or a record is left");
}

fn a_directory_is_copied_whole_and_nothing_outside_it() {
    let (_plugin, client) = Plugin::with_client(&[]);
    let id = client.volume(DIRECTORY, "v");
    let files = format!("data/{id}/files");
    sh(&format!(
        "mkdir outside; echo private >outside/file; outside=$PWD/outside; cd {files}
         mkdir -p a/b; echo text >a/b/file; ln a/b/file link; ln -s $outside symlink; mkfifo fifo
         truncate -s 1G sparse; echo end >>sparse; chown -h 12:34 a/b/file symlink .; chmod 4750 link
         chmod 2770 . ; chmod 500 a; touch -h -d 2001-02-03 symlink a/b"
    ));
    let flags = rustix::fs::XattrFlags::empty();
    rustix::fs::setxattr(format!("{files}/link"), "trusted.note", b"kept", flags).unwrap();
    let describe = |id: &str| {
        sh(&format!(
            "cd data/{id}/files; find . -printf '%p %M %U:%G %n %T@ %l %b\\n' | sort; cat link"
        ))
    };
    let before = describe(&id);
    let snapshot = client.snapshot("s", &id).unwrap();
    sh(&format!("mkdir {files}/mount; mount --bind outside {files}/mount"));
    let restored = client.create(from_snapshot(DIRECTORY, "restored", snapshot.id())).unwrap();
    assert_eq!(describe(restored.id()), before);
    let (copy, mut bytes) = (format!("data/{}/files", restored.id()), [0; 4]);
    rustix::fs::getxattr(format!("{copy}/link"), "trusted.note", &mut bytes).unwrap();
    assert_eq!(&bytes, b"kept");
    File::open(format!("{copy}/sparse")).unwrap().read_exact_at(&mut bytes, 1 << 30).unwrap();
    assert_eq!(&bytes, b"end\n");

    let clone = client.create(from_volume(DIRECTORY, "clone", &id)).unwrap();
    assert!(!fs::exists(format!("data/{}/files/mount/file", clone.id())).unwrap());
}

/// Takes snapshots while `write` runs again and again, until one is refused. Each that is ready must
/// pass `is_whole`, which gets its directory.
fn snapshots_beside_a_writer(
    client: &Client,
    id: &str,
    write: impl Fn(u64) + Sync,
    is_whole: impl Fn(&str) -> bool,
) {
    let is_over = AtomicBool::new(false);
    let attempt = || {
        client.snapshot("s", id).map(|snapshot| {
            let is_whole = is_whole(&format!("data/{}", snapshot.id()));
            client.delete_snapshot(snapshot.id()).is_ok() && is_whole
        })
    };
    let last = thread::scope(|scope| {
        scope.spawn(|| (1..).take_while(|_| !is_over.load(SeqCst)).for_each(&write));
        let last = (0..200).map(|_| attempt()).find(|it| !matches!(it, Ok(true)));
        is_over.store(true, SeqCst);
        last
    });
    let refusal = last.expect("no write was noticed").expect_err("a snapshot is torn");
    assert_eq!(refusal.code(), Code::Unavailable, "{refusal}");
    assert_eq!(fs::read_dir("data").unwrap().count(), 1);
    assert!(attempt().unwrap());
}

fn a_block_volume_that_is_being_written_is_never_torn() {
    // tmpfs has no reflinks.
    sh("mkdir data; mount -t tmpfs tmpfs data");
    let (_detach, (_plugin, client)) = (Detach, Plugin::with_client(&[]));
    let id = client.volume(Kind("block"), "v");
    sh(&format!("head -c 16M /dev/zero >data/{id}/image"));
    let staging = client.mount(&id, Kind("block"), "staged");
    let device = File::options().write(true).open(staging.join("device")).unwrap();
    let places = [0, 15 * MIB];
    let write = |count: u64| {
        for at in places {
            device.write_all_at(&count.to_le_bytes(), at).and_then(|()| device.sync_all()).unwrap();
        }
    };
    snapshots_beside_a_writer(&client, &id, write, |snapshot| {
        let (image, mut bytes) = (File::open(format!("{snapshot}/image")).unwrap(), [0; 8]);
        let [first, second] = places.map(|at| {
            image.read_exact_at(&mut bytes, at).unwrap();
            u64::from_le_bytes(bytes)
        });
        first == second || first == second + 1
    });
}

fn a_directory_that_is_being_written_is_never_torn() {
    let (_plugin, client) = Plugin::with_client(&[]);
    let id = client.volume(DIRECTORY, "v");
    sh(&format!("cd data/{id}/files; mkdir 0 1; touch 0/file"));
    let place = |count: u64| format!("data/{id}/files/{}/file", count % 2);
    let write = |count| fs::rename(place(count - 1), place(count)).unwrap();
    snapshots_beside_a_writer(&client, &id, write, |snapshot| {
        let [one, other] = [0, 1].map(|it| fs::exists(format!("{snapshot}/files/{it}/file")));
        one.unwrap() != other.unwrap()
    });
}

fn a_copy_that_does_not_fit_leaves_nothing() {
    sh("mkdir data; mount -t tmpfs -o size=3m tmpfs data");
    let (_plugin, client) = Plugin::with_client(&[]);
    let id = client.volume(DIRECTORY, "v");
    fs::write(format!("data/{id}/files/file"), vec![1; 2 << 20]).unwrap();
    assert_eq!(client.snapshot("s", &id).unwrap_err().code(), Code::ResourceExhausted);
    fs::remove_file(format!("data/{id}/files/file")).unwrap();
    fs::create_dir_all(format!("data/{id}/files/{}", "d/".repeat(300))).unwrap();
    assert!(client.snapshot("s", &id).unwrap_err().message().contains("more than 256 levels"));
    assert_eq!(fs::read_dir("data").unwrap().count(), 1);
}

fn wrong_sources_are_refused() {
    let (_plugin, client) = Plugin::with_client(&[]);
    let (id, other) = (client.volume(EXT4, "v"), client.volume(EXT4, "other"));
    let snapshot = client.snapshot("s", &id).unwrap();
    let code = |request| client.create(request).unwrap_err().code();
    let small = CapacityRange::new(0, 15 * MIB);
    let too_small = from_snapshot(Kind("block"), "new", snapshot.id()).with_capacity_range(small);
    assert_eq!(code(too_small), Code::OutOfRange);
    assert_eq!(code(from_volume(DIRECTORY, "new", &id)), Code::InvalidArgument);
    assert_eq!(code(from_volume(EXT4, "new", snapshot.id())), Code::NotFound);
    assert_eq!(code(from_snapshot(EXT4, "new", &id)), Code::NotFound);
    assert_eq!(code(from_volume(EXT4, "other", &id)), Code::AlreadyExists);
    assert_eq!(client.snapshot("s", &other).unwrap_err().code(), Code::AlreadyExists);
    client.delete(&other).unwrap();
    assert_eq!(code(from_volume(EXT4, "other", &other)), Code::NotFound);
    // Neither call reaches an entry of the other kind.
    client.delete(snapshot.id()).and_then(|()| client.delete_snapshot(&id)).unwrap();
    assert_eq!(fs::read_dir("data").unwrap().count(), 2);
}

fn absent_volumes_that_are_cloned_from_each_other_do_not_wait() {
    let (_plugin, client) = Plugin::with_client(&[]);
    let other = client.volume(DIRECTORY, "other");
    client.delete(&other).unwrap();
    // A call that creates `other` from `one` has this lock, and wants the lock on `one` next.
    let refusal = while_locked(&other, || client.create(from_volume(DIRECTORY, "one", &other)));
    assert_eq!(refusal.unwrap_err().code(), Code::NotFound);
}

fn an_abandoned_copy_is_removed_but_not_one_in_progress() {
    let (plugin, client) = Plugin::with_client(&[]);
    let id = client.volume(DIRECTORY, "v");
    let snapshot = client.snapshot("s", &id).unwrap().id().to_owned();
    drop(plugin);
    sh(&format!("cd data; mv {snapshot} {snapshot}.draft; mkdir notes.draft {id}.backup"));
    let draft = scratch().join(format!("data/{snapshot}.draft"));
    let _plugin = while_locked(&snapshot, || {
        let plugin = Plugin::start(&[]);
        client.snapshot("t", &id).and_then(|it| client.delete_snapshot(it.id())).unwrap();
        assert!(draft.join("files").exists());
        plugin
    });
    wait_until("the draft is removed", || !draft.exists());
    assert_eq!(fs::read_dir("data").unwrap().count(), 3);
}

fn a_directory_volume_reports_its_own_usage() {
    let (_plugin, client) = Plugin::with_client(&[]);
    let id = client.volume(DIRECTORY, "v");
    let path = client.mount(&id, DIRECTORY, "mounted");
    sh(
        "head -c 3M /dev/zero >mounted/file; ln mounted/file mounted/link; head -c 1M /dev/zero >other",
    );
    let usage = || {
        let usage = client.stats(&id, &path).unwrap().usage;
        usage
            .iter()
            .map(|it| [it.total, it.used, it.available].map(|it| it >> 20))
            .collect::<Vec<_>>()
    };
    assert_eq!(usage(), [[16, 3, 13]]);
    sh("head -c 17M /dev/zero >mounted/more");
    assert_eq!(usage(), [[16, 20, 0]]);
}
