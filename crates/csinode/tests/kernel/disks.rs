//! Formatting, checking and growing.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::Instant;

use csinode::{Contents, Disk, ErrorKind, FsType, LoopDevice, Outcome};
use testkit::{Bindfs, Need, Rng, Test, after, count_from_env, sh, wait_until};

use crate::rig::*;
use testkit::loops::Detach;

pub fn tests() -> Vec<Test> {
    let ext4 = on_loops(testkit::tests![
        a_device_with_anything_on_it_is_left_alone: [Need::Program("sfdisk"), Need::Program("mkswap")],
        an_unreadable_device_is_not_blank: [Need::Fuse, Need::Program("bindfs")],
        noise_is_blank_only_where_the_driver_says_so,
        a_tool_that_outlives_its_caller_keeps_the_device_locked,
        a_tool_is_killed_at_the_deadline,
        arguments_stay_arguments,
        ext4_is_repaired_and_grown_unmounted,
    ]);
    let formats = for_each_type("disks::a_killed_format_is_finished", a_killed_format_is_finished);
    let damage = for_each_type("disks::damage_is_reported", damage_is_reported);
    [ext4, formats, damage].into_iter().flatten().collect()
}

fn disk(id: &str, mib: u64) -> Disk {
    Disk::new(LoopDevice::attach(image(id, mib), soon()).unwrap().path())
}

fn write(disk: &Disk, offset: u64, bytes: &[u8]) {
    let device = File::options().write(true).open(disk.path()).unwrap();
    device.write_all_at(bytes, offset).and_then(|()| device.sync_all()).unwrap();
}

fn a_device_with_anything_on_it_is_left_alone() {
    let _detach = Detach;
    let poke = |offset: u64| format!("echo x | dd of=$D bs=1 seek={offset} conv=notrunc");
    let cases = [
        ("mkfs.ext2 -q $D".to_owned(), Contents::Filesystem("ext2".into())),
        (
            "echo 'label: gpt' | sfdisk -q --no-tell-kernel $D".to_owned(),
            Contents::PartitionTable("gpt".into()),
        ),
        (
            "echo ,, | sfdisk -q --no-tell-kernel $D".to_owned(),
            Contents::PartitionTable("dos".into()),
        ),
        ("mkswap $D".to_owned(), Contents::Other("swap".into())),
        // The marks of its own format are gone, so this is not taken for an unfinished one.
        ("dd if=/dev/zero of=$D bs=4k count=1".to_owned(), Contents::Unknown),
        (poke(0), Contents::Unknown),
        (poke(8 * MIB + 9), Contents::Unknown),
        (poke(16 * MIB - 2), Contents::Unknown),
    ];
    for (number, (script, contents)) in cases.into_iter().enumerate() {
        let disk = disk(&number.to_string(), 16);
        assert_eq!(disk.contents(soon()).unwrap(), Contents::Blank);
        if script.starts_with("dd") {
            disk.ensure_formatted(soon()).unwrap();
        }
        sh(&format!("D={}; {script}", disk.path().display()));
        let before = fs::read(disk.path()).unwrap();
        assert_eq!(disk.contents(soon()).unwrap(), contents, "{script}");
        let code = if number == 0 { "other-filesystem" } else { "device-not-blank" };
        refused(disk.ensure_formatted(soon()), ErrorKind::Precondition, code);
        assert!(fs::read(disk.path()).unwrap() == before, "{script}");
    }
}

fn an_unreadable_device_is_not_blank() {
    let server = Bindfs::mount("real", "remote");
    File::create("real/v").unwrap().set_len(16 * MIB).unwrap();
    let device = LoopDevice::attach("remote/v", soon()).unwrap();
    let held = File::open(device.path()).unwrap();
    // From now on it goes with its last close, since it cannot be examined once its server is dead.
    sh(&format!("losetup -d {}", device.path().display()));
    drop(server);
    for noise in [false, true] {
        let formatted = Disk::new(device.path()).blank_is_noise(noise).ensure_formatted(soon());
        refused(formatted, ErrorKind::Unavailable, "device-unreadable");
    }
    // Nor does it get in the way of other volumes.
    let _detach = Detach;
    assert_eq!(disk("other", 16).contents(soon()).unwrap(), Contents::Blank);
    drop(held);
}

fn noise_is_blank_only_where_the_driver_says_so() {
    let (_detach, disk, mut noise) = (Detach, disk("v", 16), vec![0; MIB as usize]);
    Rng::with_seed(1).fill(&mut noise);
    write(&disk, 0, &noise);
    refused(disk.ensure_formatted(soon()), ErrorKind::Precondition, "device-not-blank");
    let disk = disk.blank_is_noise(true);
    assert_eq!(disk.ensure_formatted(soon()).unwrap(), Outcome::Changed);
    assert_eq!(disk.ensure_formatted(soon()).unwrap(), Outcome::Unchanged);
}

/// The stand-in goes on in the background, where its caller can no longer wait for it.
fn a_tool_that_outlives_its_caller_keeps_the_device_locked() {
    let (_detach, disk) = (Detach, disk("v", 16));
    let script = r#"echo >>runs; exec 3<&0
        (until [ -e go ] || ! [ -e script ]; do sleep 0.02; done; real/mkfs.ext4 "$@") & exit 1"#;
    stand_in("mkfs.ext4", script);
    refused(disk.ensure_formatted(soon()), ErrorKind::Other, "program-failed");
    refused(disk.ensure_formatted(after(0.3)), ErrorKind::StillRunning, "device-locked");
    fs::write("go", "").unwrap();
    assert_eq!(disk.ensure_formatted(soon()).unwrap(), Outcome::Unchanged);
    assert_eq!(fs::read("runs").unwrap().len(), 1);
    assert_eq!(sh(&format!("grep -c csinode {} || true", disk.path().display())), "0\n", "marks");
}

fn a_tool_is_killed_at_the_deadline() {
    let (_detach, disk) = (Detach, disk("v", 16));
    stand_in("mkfs.ext4", "sleep 600 & echo $! >pid; wait");
    wait_until("the tool has started in time", || {
        assert_eq!(disk.ensure_formatted(after(1.0)).unwrap_err().kind(), ErrorKind::TimedOut);
        fs::read("pid").is_ok_and(|pid| !pid.is_empty())
    });
    let status = format!("/proc/{}/status", fs::read_to_string("pid").unwrap().trim());
    wait_until("its child has died", || {
        fs::read_to_string(&status).ok().is_none_or(|it| it.contains("zombie"))
    });
    assert_eq!(disk.contents(soon()).unwrap(), Contents::Unfinished);
}

fn arguments_stay_arguments() {
    let (_detach, disk) = (Detach, disk("v", 16));
    disk.clone().format_args(["-L", "$(id); a 'b'"]).ensure_formatted(soon()).unwrap();
    assert_eq!(sh(&format!("e2label {}", disk.path().display())), "$(id); a 'b'\n");
    refused(Disk::new("v.img").ensure_formatted(soon()), ErrorKind::Precondition, "device-missing");
}

fn ext4_is_repaired_and_grown_unmounted() {
    let (_detach, disk) = (Detach, disk("v", 32));
    let device = disk.path().display();
    disk.ensure_formatted(soon()).unwrap();
    assert_eq!(disk.fsck(soon()).unwrap(), Outcome::Unchanged);
    sh(&format!(
        "debugfs -w -R 'sif <2> links_count 9' {device}; debugfs -w -R 'ssv state 2' {device}"
    ));
    assert_eq!(disk.fsck(soon()).unwrap(), Outcome::Changed);
    LoopDevice::find(image("v", 96)).unwrap().unwrap().refresh_size().unwrap();
    disk.grow(soon()).unwrap();
    sh(&format!("mkdir m; mount {device} m"));
    let space = rustix::fs::statvfs("m").unwrap();
    assert!(space.f_blocks * space.f_frsize > 80 * MIB);
    refused(disk.fsck(soon()), ErrorKind::Busy, "device-busy");
}

/// The real mkfs is killed at moments spread over the time that it takes.
fn a_killed_format_is_finished(fs_type: &'static str) {
    let _detach = Detach;
    let mkfs = format!("mkfs.{fs_type}");
    let script = format!(
        r#"[ -e limit ] && exec timeout -s KILL $(cat limit) real/{mkfs} "$@"; exec real/{mkfs} "$@""#
    );
    stand_in(&mkfs, &script);
    let new_disk = |id: &str| disk(id, 320).fs_type(fs_type.parse().unwrap());
    let (timed, started) = (new_disk("timed"), Instant::now());
    timed.ensure_formatted(soon()).unwrap();
    let (whole, rounds) =
        (started.elapsed().as_secs_f64(), count_from_env("NODEKIT_FORMAT_KILLS", 8));
    let mut unfinished = 0;
    for round in 0..rounds {
        let disk = new_disk("v");
        fs::write("limit", format!("{:.5}", 0.0001 + whole * round as f64 / rounds as f64))
            .unwrap();
        let _ = disk.ensure_formatted(soon());
        unfinished += u64::from(disk.contents(soon()).unwrap() == Contents::Unfinished);
        fs::remove_file("limit").unwrap();
        disk.ensure_formatted(soon()).unwrap();
        assert_eq!(disk.fsck(soon()).unwrap(), Outcome::Unchanged);
        LoopDevice::find(image_of("v")).unwrap().unwrap().detach(soon()).unwrap();
        fs::remove_file(image_of("v")).unwrap();
    }
    println!("{unfinished} of {rounds} formats were cut short");
    assert!(unfinished > 0);
}

fn damage_is_reported(fs_type: &'static str) {
    let (_detach, disk) = (Detach, disk("v", 320).fs_type(fs_type.parse().unwrap()));
    disk.ensure_formatted(soon()).unwrap();
    match fs_type.parse().unwrap() {
        FsType::Ext4 => {
            let device = disk.path().display();
            sh(&format!("debugfs -w -R 'clri <2>' {device}; debugfs -w -R 'ssv state 2' {device}"));
        }
        // Everything near the start but the superblock.
        FsType::Xfs => write(&disk, 4096, &vec![0x55; MIB as usize]),
        _ => write(&disk, MIB, &vec![0x55; 62 * MIB as usize]),
    }
    refused(disk.fsck(soon()), ErrorKind::Precondition, "filesystem-damaged");
    refused(
        node().stage(&writer("v"), directory("s"), soon()),
        ErrorKind::Precondition,
        "filesystem-damaged",
    );
    assert_eq!(sh("blkid -p -o value -s TYPE v.img").trim(), fs_type);
}
