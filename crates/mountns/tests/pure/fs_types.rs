//! Filesystems whose rows in a mount table do not mean what others' do.

use std::path::Path;

use mountns::shared::{is_on_block_device, is_other_subvolume};
use mountns::{Device, MountTable, Options};
use rstest::rstest;

#[test]
fn the_directories_of_an_nfs_export_are_told_apart() {
    let table = MountTable::parse(
        b"20 1 8:1 / / rw - ext4 /dev/sda1 rw
          21 20 0:50 / /a rw - nfs4 filer:/export/a rw
          22 20 0:50 / /ab rw - nfs4 filer:/export/ab rw
          23 20 0:50 / /pod rw - nfs4 10.0.0.5:/export/a/ rw
          24 20 0:50 / /sub rw - nfs4 [fd00::5]:/export/a/sub rw
          25 20 0:51 / /other rw - nfs4 other:/export/a rw",
    )
    .unwrap();
    let users = |path| -> Vec<&Path> {
        table.mounted_at(path).unwrap().same_source().map(|it| it.mount_point()).collect()
    };
    assert_eq!(users("/a"), ["/pod", "/sub"].map(Path::new));
    assert!(users("/ab").is_empty());
}

#[rstest]
#[case("lustre", false)]
#[case("ext4", true)]
#[case("gfs2", true)]
#[case("fuseblk.ntfs", true)]
fn a_major_number_need_not_be_a_block_device(#[case] fs_type: &str, #[case] expected: bool) {
    assert_eq!(is_on_block_device(fs_type.as_ref(), Device::new(711, 445_762)), expected);
}

#[rstest]
#[case("noatime", false)]
#[case("subvol=a", false)]
#[case("subvol=/a/", false)]
#[case("subvolid=256", false)]
#[case("subvol=b", true)]
#[case("subvol=a/b", true)]
#[case("subvolid=0", true)]
fn a_subvolume_is_named_by_its_path_or_its_id(#[case] wanted: &str, #[case] is_other: bool) {
    let actual = Options::parse("space_cache=v2,subvolid=256,subvol=/a").unwrap();
    assert_eq!(is_other_subvolume(&Options::parse(wanted).unwrap(), &actual), is_other);
}
