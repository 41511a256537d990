use std::fs;

use mountns::{
    Api, Device, ErrorKind, Filesystem, Flags, Hold, Holders, MountStatus, MountTable, Options,
    Outcome, Unmount,
};
use testkit::{Namespace, Need, Test, after, sh};

use crate::support::*;

const OVERLAY: Need = Need::Filesystem("overlay");

pub fn tests() -> Vec<Test> {
    let mut tests = testkit::tests![
        the_kernels_message_is_in_the_error: [SETATTR],
        the_rejected_option_can_be_told: [SETATTR],
        a_full_disk_is_not_the_mount_limit: [SETATTR],
        hundreds_of_layers: [OVERLAY, STATMOUNT],
        options_are_never_cut: [OVERLAY],
        a_busy_device_names_the_namespace: [Need::Loop, MKFS],
    ];
    tests.extend(each_way![
        tmpfs_is_ensured,
        quotes_are_not_part_of_a_value,
        fstab_options_stay_away_from_the_kernel,
        overlay_layers_may_have_any_name: [OVERLAY],
        a_long_value_goes_through_mount: [OVERLAY],
        bad_requests_leave_nothing,
        a_block_filesystem_is_ensured: [Need::Loop, MKFS],
    ]);
    tests
}

fn options(text: &str) -> Options {
    text.parse().unwrap()
}

fn ensure(filesystem: &Filesystem, target: &str) -> mountns::Result<Outcome> {
    filesystem.clone().create_target(true).ensure(at(target), after(60.0))
}

fn tmpfs_is_ensured(api: Api) {
    sh("mount --make-shared .");
    let host = Namespace::copy();
    let with = |text| Filesystem::tmpfs().options(options(text)).api(api);
    let wanted = with("defaults,size=1m,mode=0750,nosuid,sync,x-mine=1").read_only(true);
    assert_eq!(ensure(&wanted, "m").unwrap(), Outcome::Changed);
    assert_eq!(
        host.run(|| MountStatus::of(at("m"))).unwrap().flags(),
        Flags::READ_ONLY | Flags::NO_SUID
    );
    let table = MountTable::current().unwrap();
    let shown = table.mounted_at(at("m")).unwrap().fs_options();
    assert!(shown.to_string().starts_with("ro,sync,size=1024k,mode=750"), "{shown}");
    leaves_nothing(|| {
        assert_eq!(ensure(&wanted, "m").unwrap(), Outcome::Unchanged);
        assert_eq!(ensure(&with("ro,nosuid,size=1024K"), "m").unwrap(), Outcome::Unchanged);
        let others =
            [with("nosuid"), with("ro"), with("ro,nosuid,size=2m"), with("ro,nosuid,mode=700")];
        for other in others
            .into_iter()
            .chain([Filesystem::new("ramfs", "tmpfs"), Filesystem::new("tmpfs", "x")])
        {
            refused(ensure(&other, "m"), ErrorKind::Conflict, "target-conflict");
        }
    });
    wanted.mount("m", after(60.0)).unwrap();
    assert_eq!(host.run(mounts), ["m", "m"]);
}

/// fsconfig takes a value as it is, so the quotes that an SELinux context is written in must go.
fn quotes_are_not_part_of_a_value(api: Api) {
    ensure(&Filesystem::tmpfs().options(options(r#"size="1m""#)).api(api), "m").unwrap();
    assert_eq!(MountStatus::of("m").unwrap().fs_options().unwrap().get("size").unwrap(), "1024k");
}

fn layers(names: impl Iterator<Item = String>) -> Vec<std::path::PathBuf> {
    let layer = |(number, name): (usize, String)| {
        fs::create_dir_all(at(&name)).unwrap();
        fs::write(at(&name).join("top"), number.to_string()).unwrap();
        fs::write(at(&name).join(number.to_string()), "").unwrap();
        at(&name)
    };
    names.enumerate().map(layer).collect()
}

fn overlay_layers_may_have_any_name(api: Api) {
    let long = format!("{}/{}", "l".repeat(200), "m".repeat(200));
    let lower = layers(["a,upperdir=x", "b:c", r"d\e f", &long].map(String::from).into_iter());
    sh("mkdir 'up,per' wo:rk");
    let overlay =
        |lower: &[_]| Filesystem::overlay(lower).upper(at("up,per"), at("wo:rk")).api(api);
    assert_eq!(ensure(&overlay(&lower), "m").unwrap(), Outcome::Changed);
    assert_eq!(sh("echo new >m/new; cat m/top up,per/new; find m -type f | wc -l"), "0new\n6\n");
    assert_eq!(ensure(&overlay(&lower), "m").unwrap(), Outcome::Unchanged);
    refused(ensure(&overlay(&lower[1..]), "m"), ErrorKind::Conflict, "target-conflict");
}

fn a_long_value_goes_through_mount(api: Api) {
    let lower = layers((0..20).map(|number| format!("layer-{number}")));
    let list = std::env::join_paths(lower).unwrap();
    let overlay =
        Filesystem::new("overlay", "o").options(Options::new().with("lowerdir", list).unwrap());
    match ensure(&overlay.api(api), "m") {
        Err(error) if api == Api::Descriptor => assert_eq!(error.kind(), ErrorKind::Unsupported),
        result => {
            assert_eq!(
                (result.unwrap(), sh("find m -type f | wc -l")),
                (Outcome::Changed, "21\n".into())
            )
        }
    }
}

fn hundreds_of_layers() {
    let overlay = Filesystem::overlay(layers((0..400).map(|number| format!("{number:0>64}/fs"))));
    leaves_nothing(|| {
        refused(
            ensure(&overlay.clone().api(Api::Classic), "m"),
            ErrorKind::TooLarge,
            "options-too-long",
        )
    });
    assert_eq!(ensure(&overlay, "m").unwrap(), Outcome::Changed);
    assert_eq!(sh("find m -type f | wc -l"), "401\n");
    assert_eq!(ensure(&overlay, "m").unwrap(), Outcome::Unchanged);
    assert_eq!(ensure(&overlay.api(Api::Classic), "m").unwrap(), Outcome::Unchanged);
    assert!(
        MountTable::current().unwrap().mounted_at(at("m")).unwrap().fs_options().expose().len()
            > 30_000
    );
}

/// mount(2) drops the last byte of a page of options, which here would name another layer.
fn options_are_never_cut() {
    layers(["top", "ab", "a"].map(String::from).into_iter());
    let sized = |length: usize| {
        let padding = "/".repeat(length - "lowerdir=top:.ab".len());
        Filesystem::new("overlay", "o").options(options(&format!("lowerdir=top:.{padding}ab")))
    };
    let page = rustix::param::page_size();
    leaves_nothing(|| refused(ensure(&sized(page), "m"), ErrorKind::TooLarge, "options-too-long"));
    ensure(&sized(page - 1), "m").unwrap();
    assert_eq!(sh("ls m"), "0\n1\ntop\n");
}

fn bad_requests_leave_nothing(api: Api) {
    let kind = |filesystem: Filesystem| {
        leaves_nothing(|| ensure(&filesystem.api(api), "m").unwrap_err().kind())
    };
    assert_eq!(kind(Filesystem::new("nosuchfs", "x")), ErrorKind::Unsupported);
    assert_eq!(kind(Filesystem::new("../../bin/sh", "x")), ErrorKind::InvalidInput);
    assert_eq!(kind(Filesystem::new("tmpfs", "nul\0")), ErrorKind::InvalidInput);
    assert_eq!(kind(Filesystem::tmpfs().options(options("size=huge"))), ErrorKind::InvalidInput);
    assert_eq!(kind(Filesystem::tmpfs().options(options("remount"))), ErrorKind::InvalidInput);
    // A value stays one value.
    let smuggled = Options::new().with("size", "1m,mode=700").unwrap();
    assert!(
        [ErrorKind::InvalidInput, ErrorKind::Unsupported]
            .contains(&kind(Filesystem::tmpfs().options(smuggled)))
    );
    let late = Filesystem::tmpfs().create_target(true).ensure("m", after(0.0));
    refused(late, ErrorKind::TimedOut, "timed-out");
}

fn the_kernels_message_is_in_the_error() {
    let error =
        |options| ensure(&Filesystem::tmpfs().options(options), "m").unwrap_err().to_string();
    assert!(error(options("colour=red")).contains("Unknown parameter 'colour'"));
    assert!(error(options("size=huge")).contains("Bad value for 'size'"));
    // This message would quote the value.
    let said = error(options("huge=hunter2").sensitive(true));
    assert!(said.contains("'huge'") && !said.contains("hunter2"), "{said}");
}

fn the_rejected_option_can_be_told() {
    for (text, told) in [
        ("noatime,size=1m,hard", r#"option hard (option 3 of "noatime,size=***,hard")"#),
        ("password=hunter2", "rejects the option password=***; the kernel says"),
        ("defaults,mode=700,size=hunter2", "option size=*** (option 3 of"),
        ("size=1m,hunter2,inode64", "option *** (option 2 of"),
    ] {
        let tmpfs = Filesystem::tmpfs().options(options(text).sensitive(true));
        let said =
            refused(ensure(&tmpfs, "m"), ErrorKind::InvalidInput, "mount-refused").to_string();
        assert!(said.contains(told) && !said.contains("hunter2"), "{said}");
    }
}

fn a_full_disk_is_not_the_mount_limit() {
    ensure(&Filesystem::tmpfs().options(options("nr_inodes=1")), "full").unwrap();
    let no_mount_point = ensure(&Filesystem::tmpfs(), "full/m").unwrap_err();
    deny(&[linux_raw_sys::general::__NR_fsconfig], libc::ENOSPC);
    let no_superblock =
        refused(ensure(&Filesystem::tmpfs(), "m"), ErrorKind::Other, "storage-full");
    for error in [no_mount_point, no_superblock] {
        assert_eq!(error.errno(), Some(libc::ENOSPC));
        assert!(!error.to_string().contains("mount-max"), "{error}");
    }
}

/// tmpfs rejects any option that it does not know.
fn fstab_options_stay_away_from_the_kernel(api: Api) {
    let text =
        "defaults,user,exec,nofail,noauto,_netdev,x-systemd.automount,X-mine=1,comment=a,shared";
    let tmpfs = Filesystem::tmpfs().options(options(text)).api(api);
    assert_eq!(ensure(&tmpfs, "m").unwrap(), Outcome::Changed);
    assert_eq!(ensure(&tmpfs, "m").unwrap(), Outcome::Unchanged);
    let status = MountStatus::of("m").unwrap();
    assert_eq!(status.flags(), Flags::NO_SUID | Flags::NO_DEV);
    assert!(status.propagation().is_shared());
    let subdir = tmpfs.options(options("X-mount.subdir=a"));
    refused(ensure(&subdir, "other"), ErrorKind::InvalidInput, "invalid-input");
}

fn a_block_filesystem_is_ensured(api: Api) {
    let (disk, other) = (Disk::new("one.img"), Disk::new("two.img"));
    sh(&format!("ln -s {} by-id", disk.0));
    let ext4 = |source: &str| Filesystem::new("ext4", at(source)).api(api);
    assert_eq!(ensure(&ext4(&disk.0), "rw").unwrap(), Outcome::Changed);
    assert_eq!(ensure(&ext4("by-id"), "rw").unwrap(), Outcome::Unchanged);
    refused(ensure(&ext4(&other.0), "rw"), ErrorKind::Conflict, "target-conflict");
    assert_eq!(ensure(&ext4("absent"), "x").unwrap_err().kind(), ErrorKind::NotFound);

    // A reader beside a writer.
    assert_eq!(ensure(&ext4(&disk.0).read_only(true), "ro").unwrap(), Outcome::Changed);
    assert!(is_writable("rw") && !is_writable("ro") && at("ro/probe").exists());

    // As after an I/O error: the filesystem goes read-only, and the mount's flags do not say so.
    sh("mount -o remount,ro ro");
    let error = refused(ensure(&ext4(&disk.0), "rw"), ErrorKind::Conflict, "target-conflict");
    assert!(error.to_string().contains("has become read-only"), "{error}");
}

fn a_busy_device_names_the_namespace() {
    let disk = Disk::new("disk.img");
    let ext4 = Filesystem::new("ext4", &disk.0);
    ensure(&ext4.clone().read_only(true), "m").unwrap();
    let device: Device = MountStatus::of("m").unwrap().device();
    // Its copy is private, so it outlives the host's unmount.
    let container = Namespace::copy();
    Unmount::new().ensure("m").unwrap();

    let holders = Holders::of_device(device, after(60.0)).unwrap();
    let holder = holders.iter().find(|holder| holder.hold() == Hold::Mount).unwrap();
    assert_eq!((holder.process().pid(), holder.path()), (container.pid(), at("m").as_path()));
    let error = refused(ensure(&ext4, "m"), ErrorKind::Busy, "device-busy").to_string();
    assert!(error.contains(&format!("of cat (pid {}) has it mounted", container.pid())), "{error}");
}
