use std::path::Path;

use mountns::{Cause, MountTable, Predictor, Verdict};
use rstest::rstest;

const VOLUME: &str = "/local/csi/volume";

/// A table on one disk, from rows of `id parent root mount-point tags`.
fn table(rows: &[&str]) -> MountTable {
    let line = |row: &&str| {
        let fields: Vec<_> = row.split(' ').collect();
        let [id, parent, root, point, tags @ ..] = &fields[..] else { panic!("{row}") };
        format!("{id} {parent} 8:1 {root} {point} rw {} - ext4 /dev/sda1 rw\n", tags.join(" "))
    };
    MountTable::parse(rows.iter().map(line).collect::<String>().as_bytes()).unwrap()
}

fn host() -> MountTable {
    table(&["1 0 / / shared:1"])
}

fn plugin(binds: &[&str]) -> MountTable {
    table(&[&["50 49 /rootfs /"], binds].concat())
}

#[rstest]
#[case::covered(&["51 50 /csi /local/csi shared:1", "52 50 /task /local"], Cause::Covered, "mount /local before /local/csi")]
#[case::covered_and_cut(&["51 50 /csi /local/csi master:1", "52 50 /task /local"], Cause::Covered, "before /local/csi, and start")]
#[case::stacked(&["51 50 /csi /local/csi shared:1", "52 51 /other /local/csi"], Cause::Covered, "upper")]
#[case::private(&["51 50 /csi /local/csi"], Cause::Private, "rshared")]
#[case::slave(&["51 50 /csi /local/csi master:1"], Cause::Slave, "rootfsPropagation")]
#[case::shared_slave(&["51 50 /csi /local/csi shared:7 master:1"], Cause::Slave, "rootfsPropagation")]
#[case::shared_too_late(&["51 50 /csi /local/csi shared:7"], Cause::OtherPeerGroup, "new group")]
fn the_mount_at_fault_and_the_fix(#[case] binds: &[&str], #[case] cause: Cause, #[case] fix: &str) {
    let reach = plugin(binds).reach(VOLUME, &host());
    assert_eq!((reach.verdict(), reach.cause()), (Verdict::No, Some(cause)), "{reach}");
    let finding = reach.finding().unwrap();
    assert_eq!(finding.paths().next().unwrap().as_os_str(), "/local/csi");
    assert!(finding.fix().unwrap().contains(fix), "{reach}");
}

#[rstest]
#[case::private_host(&["1 0 / /"], Cause::Private, "/")]
#[case::narrow(&["1 0 /csi/other /other shared:1"], Cause::OutsideRoot, "/other")]
#[case::covered_there(&["1 0 / / shared:1", "2 1 /x /csi"], Cause::Covered, "/csi")]
#[case::tucked_beneath(&["1 0 / / shared:1", "2 1 /x /csi/volume"], Cause::Covered, "/csi/volume")]
fn the_receiver_can_be_at_fault(#[case] rows: &[&str], #[case] cause: Cause, #[case] mount: &str) {
    let reach = plugin(&["51 50 /csi /local/csi shared:1"]).reach(VOLUME, &table(rows));
    assert_eq!(reach.cause(), Some(cause), "{reach}");
    assert_eq!(reach.finding().unwrap().paths().next().unwrap().as_os_str(), mount);
}

#[rstest]
#[case::private("1 0 / /srv", "run `mount --make-shared /srv` on the host, then ")]
#[case::slave("1 0 / /srv master:9", "run `mount --make-shared /srv` on the host, then ")]
#[case::shared("1 0 / /srv shared:1", "")]
fn each_direction_has_its_own_sentence(#[case] sender: &str, #[case] first_step: &str) {
    let reach = table(&[sender]).reach("/srv/csi/volume", &plugin(&["51 50 /csi /data"]));
    let expected = format!(
        "If mounts must go from the host's /srv to the container's /data, {first_step}start the \
         container again with /data bound rslave (HostToContainer) and rootfsPropagation set to \
         rslave or shared.\n\
         If they must go from the container's /srv to the host's /data, run `mount --make-shared \
         /data` on the host, then start the container again with /srv bound rshared \
         (Bidirectional), rootfsPropagation set to shared, and rprivate on its other binds"
    );
    assert_eq!(reach.finding().unwrap().fix().unwrap(), expected);
}

#[test]
fn do_both_does_not_refer_to_the_two_directions() {
    let covered = plugin(&["51 50 /csi /local/csi", "52 50 /task /local"]);
    let reach = covered.reach(VOLUME, &table(&["1 0 / /"]));
    let lines: Vec<_> = reach.finding().unwrap().fix().unwrap().lines().collect();
    assert!(lines.len() == 3 && lines[0].contains("Do both"), "{reach}");
}

#[test]
fn every_place_is_listed() {
    let host = table(&["1 0 / / shared:1", "2 1 /csi /mirror master:1"]);
    let reach = plugin(&["51 50 /csi /local/csi shared:1"]).reach(VOLUME, &host);
    assert_eq!(
        reach.appears_at().collect::<Vec<_>>(),
        ["/csi/volume", "/mirror/volume"].map(Path::new)
    );
}

#[test]
fn one_namespace_needs_no_sharing() {
    let reach = table(&["1 0 / /"]).reach(VOLUME, &table(&["1 0 / /"]));
    assert_eq!(reach.to_string(), format!("yes: it appears at {VOLUME}"));
}

#[test]
fn a_chain_through_a_missing_table_is_unknown_until_it_is_given() {
    let (host, middle) = (host(), plugin(&["51 50 /csi /csi shared:7 master:1"]));
    let nested = table(&["81 80 /csi /in master:7"]);
    assert_eq!(host.reach("/csi/volume", &nested).verdict(), Verdict::Unknown);
    // The missing link cannot matter for a directory that the receiver does not show.
    assert_eq!(host.reach("/etc/volume", &nested).verdict(), Verdict::No);
    let whole = Predictor::new([&host, &middle, &nested]).reach(&host, "/csi/volume", &nested);
    assert_eq!(whole.to_string(), "yes: it appears at /in/volume");
    // The kernel's hint bridges the gap too.
    let hinted = table(&["80 79 /etc /etc shared:1", "81 80 /csi /in master:7 propagate_from:1"]);
    assert_eq!(host.reach("/csi/volume", &hinted).verdict(), Verdict::Yes);
}

#[test]
fn one_table_says_no_or_unknown() {
    let alone = |binds| plugin(binds).reach_out(VOLUME);
    assert_eq!(
        alone(&["51 50 /csi /local/csi", "52 50 /task /local"]).cause(),
        Some(Cause::Covered)
    );
    assert_eq!(alone(&["51 50 /csi /local/csi master:1"]).cause(), Some(Cause::Slave));
    assert_eq!(alone(&["51 50 /csi /local/csi shared:7 master:1"]).verdict(), Verdict::Unknown);
    assert_eq!(table(&["2 1 / /proc"]).reach(VOLUME, &host()).verdict(), Verdict::Unknown);
}

#[test]
fn a_copy_that_an_uncertain_one_would_bury_is_not_promised() {
    let nested = table(&["80 79 / / master:7", "81 80 / /a/b master:1"]);
    assert_eq!(host().reach("/a", &nested).verdict(), Verdict::Unknown);
    assert_eq!(host().reach("/c", &nested).to_string(), "yes: it appears at /a/b/c");
}

/// Comparing each hidden group with each link of the chain would take billions of steps.
#[test]
fn a_long_chain_against_many_hidden_groups() {
    let rows = |row: fn(u32) -> String| {
        let rows: Vec<_> = (2..50_000).map(row).collect();
        table(&rows.iter().map(String::as_str).collect::<Vec<_>>())
    };
    let chain = rows(|id| format!("{id} 1 / /{id} shared:{id} master:{}", id - 1));
    let hidden = rows(|id| format!("{0} 1 / /{id} master:{0}", id + 100_000));
    assert_eq!(chain.reach("/49999/volume", &hidden).verdict(), Verdict::Unknown);
}
