//! `Check` and `mountns::Predictor` agree on where a mount propagates to.
//!
//! They share the rules of peer groups. But `Predictor` follows the groups downstream through the
//! table, while `Check` copies the namespace and makes the mounts one by one. Both are also compared
//! with the true chains of masters, which the generator knows.

use std::collections::BTreeSet;
use std::iter::successors;
use std::path::{Path, PathBuf};

use ocispec_helpers::mountns::{Mount, MountTable, Predictor};
use ocispec_helpers::{Check, Severity};
use testkit::{Rng, count_from_env};

use crate::common::*;

/// Peer groups are numbered from 1 to this. A group's filesystem is its number modulo 2.
const GROUPS: u32 = 8;

/// A random mount table, and the part of the truth that mountinfo does not show.
struct Host {
    text: String,
    table: MountTable,
    /// The master of each peer group, including the groups that have no member in the table.
    masters: Vec<Option<u32>>,
}

/// Returns `base` with up to `depth` random names appended.
fn random_path(rng: &mut Rng, base: &Path, depth: usize) -> PathBuf {
    let mut path = base.to_owned();
    for _ in 0..rng.usize(..=depth) {
        path.push(["a", "b", "c"][rng.usize(..3)]);
    }
    path
}

/// Returns `group` and the groups that it receives from, nearest first.
fn chain(masters: &[Option<u32>], group: Option<u32>) -> impl Iterator<Item = u32> {
    successors(group, |group| masters[*group as usize])
}

impl Host {
    fn random(rng: &mut Rng) -> Self {
        let masters: Vec<_> =
            (0..=GROUPS).map(|group| (group > 2 && rng.u8(..5) > 0).then(|| group - 2)).collect();
        // Each mount's parent and mount point. Some are stacked, and some cover others.
        let mut tree = vec![(0, PathBuf::from("/"))];
        for _ in 0..rng.usize(1..12) {
            let parent = rng.usize(..tree.len());
            let mount = (parent + 1, random_path(rng, &tree[parent].1, 2));
            if !tree.contains(&mount) {
                tree.push(mount);
            }
        }
        // Each mount's filesystem, peer group and master.
        let mut states = Vec::new();
        for _ in &tree {
            let group = rng.u32(1..=GROUPS);
            states.push(match rng.u8(..10) {
                0 => (group % 2, None, None),
                1..5 => (group % 2, None, Some(group)),
                _ => (group % 2, Some(group), masters[group as usize]),
            });
        }
        let has_member = |group: &u32| states.iter().any(|state| state.1 == Some(*group));
        let mut text = String::new();
        for (id, ((parent, point), (minor, shared, master))) in (1..).zip(tree.iter().zip(&states))
        {
            let root = random_path(rng, Path::new("/"), 1);
            text += &format!("{id} {parent} 8:{minor} {} {} rw", root.display(), point.display());
            let from = chain(&masters, *master).find(has_member).filter(|it| Some(*it) != *master);
            for (tag, group) in [("shared", *shared), ("master", *master), ("propagate_from", from)]
            {
                text.extend(group.map(|group| format!(" {tag}:{group}")));
            }
            text += " - ext4 /dev/sda rw\n";
        }
        Self { table: MountTable::parse(text.as_bytes()).unwrap(), text, masters }
    }

    fn has_mount_stacked_on_root(&self) -> bool {
        self.table.iter().filter(|mount| mount.mount_point() == Path::new("/")).count() > 1
    }

    /// Returns the mount points that a mount at `path`, on the shared mount `parent`, really makes.
    fn true_copies(&self, parent: Mount<'_>, path: &Path) -> BTreeSet<PathBuf> {
        let origin = parent.propagation().peer_group().unwrap().get();
        let receives = |mount: &Mount<'_>| {
            let nearest = mount.propagation().peer_group().or(mount.propagation().master());
            chain(&self.masters, nearest.map(|group| group.get())).any(|group| group == origin)
        };
        let directory = parent.path_in_filesystem(path).unwrap();
        self.table.iter().filter(receives).filter_map(|mount| mount.path_to(&directory)).collect()
    }
}

/// A tmpfs inside a bidirectional bind lands on the host wherever a mount in the bind's source would.
#[test]
fn a_leak_lands_where_the_predictor_says() {
    let cases = count_from_env("NODEKIT_OCI_CASES", 2000);
    let (mut disagreements, mut through_hidden_master) = (Vec::new(), 0);
    for seed in 0..cases {
        let rng = &mut Rng::with_seed(seed);
        let host = Host::random(rng);
        let mut source = random_path(rng, Path::new("/"), 2);
        // A lookup on the host does not enter a mount that is stacked on `/`, but a lookup in a
        // recursive bind of `/` does, so the two paths would be in different mounts.
        if source == Path::new("/") && host.has_mount_stacked_on_root() {
            source.push("a");
        }
        let below = random_path(rng, Path::new("a"), 1);
        let on_host = source.join(&below);

        let prediction = Predictor::new([&host.table]).mount(&host.table, &on_host).unwrap();
        assert!(prediction.uncertain().is_empty(), "seed {seed}");
        let (copies, mut expected) = (prediction.mount_points(), Vec::new());
        if copies[0].mount().propagation().is_shared() {
            expected.extend(copies.iter().map(|copy| copy.path().to_owned()));
            let truth = host.true_copies(copies[0].mount(), &on_host);
            assert_eq!(BTreeSet::from_iter(expected.clone()), truth, "seed {seed}\n{}", host.text);
        }
        through_hidden_master +=
            usize::from(copies[1..].iter().any(|copy| copy.mount().propagate_from().is_some()));

        let mounts =
            format!("/data={}:rbind,rshared /data/{}=tmpfs", source.display(), below.display());
        let checked =
            Check::new().host(&host.table).predict(&document("rshared", &mounts)).unwrap();
        let mut leaks = checked.mounts()[1].leaks().to_vec();
        leaks.sort();
        expected.sort();
        if leaks != expected {
            disagreements
                .push(format!("seed {seed}: {mounts}\n{}{leaks:?} != {expected:?}", host.text));
        }
    }
    let count = disagreements.len();
    assert!(count == 0, "{count} of {cases} cases disagree, such as {}", disagreements[0]);
    assert!(cases < 1000 || through_hidden_master > 0);
}

/// Group 5 has its members in another namespace, and only `propagate_from` connects it to group 1.
#[test]
fn a_leak_through_a_master_in_another_namespace_is_found() {
    let allocation = "/opt/nomad/alloc/5d0c9a7e-1b2f-4c3d-8e9f-0a1b2c3d4e5f/t";
    let text = format!(
        "20 1 8:1 / / rw - ext4 /dev/sda1 rw
         21 20 8:2 / /srv rw shared:1 - ext4 /dev/sda2 rw
         22 20 8:2 / {allocation} rw master:5 propagate_from:1 - ext4 /dev/sda2 rw"
    );
    let table = MountTable::parse(text.as_bytes()).unwrap();
    let check = Check::new().host(&table);
    let config = document("shared", "/data=/srv:rbind,rshared /data/x=tmpfs");
    let prediction = check.predict(&config).unwrap();
    assert_eq!(prediction.mounts()[1].leaks(), ["/srv/x".into(), Path::new(allocation).join("x")]);
    // Nomad deletes that directory recursively, so this leak loses data.
    let report = check.run(&config).unwrap();
    assert_eq!(report.find("mount-leaks").unwrap().severity(), Severity::Error, "{report}");
}

/// A process's lookups start below a mount that is stacked on its `/`, and so do the runtime's.
#[test]
fn a_mount_stacked_on_the_hosts_root_does_not_contain_the_sources() {
    let table = MountTable::parse(
        b"20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
          21 20 0:30 / / rw - tmpfs tmpfs rw",
    );
    let config = document("shared", "/data=/srv:rbind,rshared");
    assert_eq!(codes(&Check::new().host(&table.unwrap()).run(&config).unwrap()), "");
}

/// The limit on work grows linearly with the table. Comparing each mount with each peer would pass
/// it many times over, and give `too-complex`.
#[test]
fn a_host_with_thousands_of_peers_stays_within_the_limit_on_work() {
    let mut text = "1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n".to_owned();
    for id in 2..10_000 {
        text += &format!("{id} 1 8:1 /srv/{id} /pods/{id} rw shared:1 - ext4 /dev/sda1 rw\n");
    }
    let table = MountTable::parse(text.as_bytes()).unwrap();
    let inside: String = (2..2002).map(|id| format!(" /data/{id}/x=tmpfs")).collect();
    let config = document("shared", &format!("/data=/srv:rbind,rshared{inside}"));
    let prediction = Check::new().host(&table).predict(&config).unwrap();
    assert!(prediction.mounts()[1..].iter().all(|mount| mount.leaks().len() == 2));
}
