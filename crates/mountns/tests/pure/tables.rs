use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use mountns::{Atime, Device, ErrorKind, Flags, Mount, MountTable, Predictor};
use proptest::prelude::*;
use rstest::rstest;

const CLEAN: &str = "\
20 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw,discard
21 20 0:31 /a\\040b /mnt/c\\011d ro,nosuid,noatime,idmapped shared:7 master:3 propagate_from:1 new:tag - fuse.x a\\043b rw
22 20 0:32 / /empty rw unbindable - tmpfs  rw,size=4k
";

fn parse(text: &str) -> MountTable {
    MountTable::parse(text.as_bytes()).unwrap()
}

fn ids<'t>(mounts: impl IntoIterator<Item = Mount<'t>>) -> Vec<u32> {
    mounts.into_iter().map(|mount| mount.id().get()).collect()
}

/// A table of `(id, parent, mount point)`.
fn tree(rows: &[(u32, u32, &str)]) -> MountTable {
    let line = |(id, parent, point): &(u32, u32, &str)| {
        format!("{id} {parent} 0:{id} / {point} rw - t t rw\n")
    };
    parse(&rows.iter().map(line).collect::<String>())
}

#[test]
fn every_field_is_read() {
    let table = parse(CLEAN);
    let [root, mount, empty] = table.iter().collect::<Vec<_>>()[..] else { panic!("{table:?}") };
    assert_eq!(
        (mount.id().get(), mount.parent(), mount.device()),
        (21, Some(root), Device::new(0, 31))
    );
    assert_eq!(
        [mount.root(), mount.mount_point()],
        ["/a b", "/mnt/c\td"].map(std::path::Path::new)
    );
    assert_eq!((mount.flags(), mount.atime()), (Flags::READ_ONLY | Flags::NO_SUID, Atime::Never));
    assert!(mount.is_id_mapped() && !root.is_id_mapped());
    assert_eq!(mount.propagation().to_string(), "shared:7 master:3");
    assert_eq!(
        (mount.propagate_from(), mount.tags().last()),
        (Some(1.into()), Some("new:tag".as_ref()))
    );
    assert_eq!([mount.fs_type(), mount.source()], ["fuse.x", "a#b"]);
    assert_eq!(
        (empty.source(), empty.fs_options().get("size")),
        ("".as_ref(), Some("4k".as_ref()))
    );
    assert!(empty.propagation().is_unbindable() && empty.atime() == Atime::Strict);
}

#[rstest]
#[case::crlf(CLEAN.replace('\n', "\r\n"))]
#[case::cr(CLEAN.replace('\n', "\r"))]
#[case::bom(format!("\u{feff}{CLEAN}"))]
#[case::blank_lines(format!("\n \r\n{}", CLEAN.replace('\n', "\n\n")))]
#[case::indented(format!("    {}", CLEAN.replace('\n', "\n\t")))]
#[case::trailing_spaces(CLEAN.replace('\n', "  \n"))]
#[case::no_last_newline(CLEAN.trim_end().to_owned())]
#[case::aligned(CLEAN.replace("20 1 8:1 / / rw", "20  1  8:1  /   /   rw"))]
fn a_pasted_table_reads_the_same(#[case] text: String) {
    assert_eq!(parse(&text).to_masked_bytes(), parse(CLEAN).to_masked_bytes());
}

#[rstest]
#[case("/dev/sda1 / ext4 rw 0 0", "mount ID")]
#[case("99999999999 1 0:1 / / rw - t t rw", "mount ID")]
#[case("1 -1 0:1 / / rw - t t rw", "parent")]
#[case("1 1 01 / / rw - t t rw", "major:minor")]
#[case("1 1 0:1 / mnt rw - t t rw", "absolute")]
#[case("1 1 0:1 / /a b rw - t t rw", "ro or rw")]
#[case("1 1 0:1 / / rw shared:x - t t rw", "peer group")]
#[case("1 1 0:1 / / rw shared:1 cifs //s rw,password=hunter2", "` - `")]
#[case("1 1 0:1 / / rw shared:1", "` - `")]
#[case("1 1 0:1 / / rw - t", "too few fields")]
fn a_malformed_line_is_named_and_not_quoted(#[case] line: &str, #[case] cause: &str) {
    let error = MountTable::parse(format!("{CLEAN}\n{line}\n").as_bytes()).unwrap_err();
    let text = error.to_string();
    assert_eq!(error.kind(), ErrorKind::Malformed);
    assert!(
        text.starts_with("line 5 ") && text.contains(cause) && !text.contains("hunter2"),
        "{text}"
    );
}

#[test]
fn filesystems_print_what_they_like() {
    let layers = "/x".repeat(50_000);
    let table = parse(&format!(
        "1 0 0:1 / /9p rw - 9p C:\\134 rw,aname=drvfs;path=C:\\Program Files,mmap\n\
         2 0 0:2 / /se rw - tmpfs t rw,context=\"a:b:c1,c2\",x=a\\054b,open=\"quote\n\
         3 0 0:3 /gone//deleted /file rw - overlay o rw,lowerdir={layers}\n\
         4 0 0:4 net:[4026531840] /ns rw - nsfs nsfs rw\n"
    ));
    let option =
        |path, name| table.mounted_at(path).unwrap().fs_options().get(name).unwrap().to_owned();
    assert_eq!(option("/9p", "aname"), r"drvfs;path=C:\Program Files");
    assert_eq!([option("/se", "context"), option("/se", "x")], ["a:b:c1,c2", "a,b"]);
    assert_eq!(option("/file", "lowerdir"), layers.as_str());
    assert_eq!(ids(table.iter().filter(|mount| mount.is_deleted())), [3]);
}

#[test]
fn paths_follow_the_parent_tree() {
    let table = tree(&[
        (5, 4, "/stack"),
        (2, 1, "/local/csi"),
        (6, 2, "/local/csi/v"),
        (3, 1, "/local"),
        (4, 1, "/stack"),
        (7, 4, "/stack/under"),
        (8, 1, "/"),
        (1, 1, "/"),
    ]);
    let cases = [
        ("/local/csi/v/x", 3),
        ("/localdata", 1),
        ("/stack/under", 5),
        ("//stack/./", 5),
        ("/stack/..", 1),
        ("/", 1),
    ];
    for (path, id) in cases {
        assert_eq!(ids(table.holding(path)), [id], "{path}");
    }
    assert_eq!(table.holding("relative"), None);
    assert_eq!((ids(table.mounted_at("/local")), table.mounted_at("/local/csi")), (vec![3], None));
    let covers: Vec<_> =
        table.iter().map(|mount| mount.covered_by().map_or(0, |m| m.id().get())).collect();
    assert_eq!(covers, [0, 3, 3, 0, 5, 5, 1, 0]);
    assert_eq!(ids(table.roots().flat_map(Mount::subtree)), [1, 2, 6, 3, 4, 5, 7, 8]);
}

#[test]
fn excerpts_cycles_and_repeated_ids_still_give_a_tree() {
    let table = tree(&[(1, 2, "/a"), (2, 1, "/a/b"), (3, 9, "/c"), (3, 9, "/c/d"), (4, 3, "/c/e")]);
    assert_eq!(table.roots().flat_map(Mount::subtree).count(), table.len());
    assert_eq!(table.holding("/c/d/x").unwrap().mount_point().as_os_str(), "/c/d");
    assert_eq!(table.holding("/elsewhere"), None);
}

#[test]
fn peers_and_masters() {
    let table = parse(
        "1 0 8:1 / / rw shared:1 - t t rw\n2 1 8:1 /a /b rw shared:1 - t t rw\n\
         3 1 8:1 /a /c rw shared:2 master:1 - t t rw\n",
    );
    let mount = |id: u32| table.get(id.into()).unwrap();
    assert_eq!(
        [ids(mount(1).peers()), ids(mount(3).peers()), ids(mount(3).masters())],
        [vec![2], vec![], vec![1, 2]]
    );
}

#[test]
fn a_stack_of_a_hundred_thousand_peers_needs_no_recursion() {
    let line = |id: u32| format!("{id} {} 8:1 /v /v rw shared:1 - t t rw\n", id - 1);
    let table = parse(&(2..100_002).map(line).collect::<String>());
    assert_eq!(ids(table.holding("/v/x")), [100_001]);
    assert_eq!(table.iter().filter(|mount| mount.covered_by().is_none()).count(), 1);
    let predictor = Predictor::new([&table]);
    assert_eq!(predictor.mount(&table, "/v").unwrap().mount_count(), 100_000);
    assert_eq!(predictor.unmount(&table, "/v").unwrap().mount_count(), 99_999);
}

#[test]
fn a_file_past_the_limit_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(MountTable::MAX_BYTES as u64 + 1).unwrap();
    assert_eq!(MountTable::from_file(file.path()).unwrap_err().kind(), ErrorKind::TooLarge);
}

#[test]
fn a_mount_past_the_limit_is_refused() {
    let text = "1 0 0:1 / / rw - t t rw\n".repeat(MountTable::MAX_MOUNTS + 1);
    let error = MountTable::parse(text.as_bytes()).unwrap_err();
    assert!(error.kind() == ErrorKind::TooLarge && error.to_string().contains("1000000 mounts"));
}

#[test]
fn a_saved_table_has_no_secrets() {
    let table = parse(
        "1 0 0:1 / / rw - cifs //me:hunter2@h/s rw,user=me,password=hunter2,SecretKey=hunter2\n",
    );
    let expected = "1 0 0:1 / / rw - cifs //me:***@h/s rw,user=me,password=***,SecretKey=***\n";
    assert_eq!(String::from_utf8(table.to_masked_bytes()).unwrap(), expected);
    assert!(!format!("{table:?}").contains("hunter2"));
}

#[rstest]
#[case("https://h/s?v=1&token=hunter2&x=y", "https://h/s?v=1&token=***")]
#[case(":sftp,host=h,pass='hunter2,x':dir", ":sftp,host=h,pass=***")]
#[case("//me:hunter2@h/s;Password=hunter2", "//me:***")]
#[case("/srv/a,key=3", "/srv/a,key=3")]
#[case("h:/export/key=3", "h:/export/key=3")]
fn a_secret_parameter_of_a_source_is_masked(#[case] source: &str, #[case] masked: &str) {
    let line = |source| format!("1 0 0:1 / / rw - fuse {source} rw\n");
    assert_eq!(String::from_utf8(parse(&line(source)).to_masked_bytes()).unwrap(), line(masked));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_bytes_in_a_path_come_back(name in prop::collection::vec(1u8.., 0..40)) {
        let escape = |byte: &u8| match byte {
            b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
            _ => vec![*byte],
        };
        let field: Vec<u8> = name.iter().flat_map(escape).collect();
        let line = [b"1 0 0:1 /", &field[..], b" /", &field, b" rw - t ", &field, b" rw\n"].concat();
        let table = MountTable::parse(&line).unwrap();
        let mount = table.iter().next().unwrap();
        prop_assert_eq!(&mount.root().as_os_str().as_bytes()[1..], &name[..]);
        prop_assert_eq!(&mount.mount_point().as_os_str().as_bytes()[1..], &name[..]);
        prop_assert_eq!(mount.source(), OsStr::from_bytes(&name));
    }
}
