//! Building, then parsing, gives back what went in.

use std::path::{Path, PathBuf};

use csipath::{AccessMode, AccessType, ParsedPath, Role, Side, Verdict, Version};
use csipath::{kubelet, nomad, swarm};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const KEYWORDS: &[&str] = &[
    "staging",
    "per-alloc",
    "csi",
    "node",
    "plugins",
    "pods",
    "volumes",
    "mount",
    "pv",
    "dev",
    "data",
    "publish",
    "globalmount",
    "volumeDevices",
    "rw-file-system-single-node-writer",
];

fn word(pattern: &'static str) -> impl Strategy<Value = String> {
    prop_oneof![select(KEYWORDS).prop_map(str::to_owned), pattern]
}

fn name() -> impl Strategy<Value = String> {
    word("[^/\\x00.][^/\\x00]{0,12}")
}

fn names() -> impl Strategy<Value = String> {
    prop::collection::vec(name(), 0..4).prop_map(|names| names.join("/"))
}

fn root() -> impl Strategy<Value = String> {
    names().prop_map(|names| format!("/{names}"))
}

fn usage() -> impl Strategy<Value = nomad::Usage> {
    (select(&[AccessType::Mount, AccessType::Block][..]), 1..=5, any::<bool>()).prop_map(
        |(access_type, number, read_only)| {
            let mode = AccessMode::try_from(number).unwrap();
            nomad::Usage::new(access_type, mode, read_only || mode.is_read_only()).unwrap()
        },
    )
}

/// Asserts that `path`, with `below` after it, has a result of that role which `is_true`.
#[track_caller]
fn assert_parses(
    path: csipath::Result<impl Into<PathBuf>>,
    below: &str,
    role: Role,
    is_true: impl Fn(&ParsedPath) -> bool,
) {
    let path = path.unwrap().into();
    let results = csipath::parse(format!("{}/{below}", path.display()));
    let remainder = (!below.is_empty()).then_some(Path::new(below));
    let is_whole =
        |it: &&ParsedPath| (it.role(), it.path(), it.remainder()) == (role, &path, remainder);
    assert!(results.iter().filter(is_whole).any(is_true), "{path:?}: {results:#?}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn nomad_paths(
        (state, base, below) in (root(), root(), names()),
        (plugin, volume, alloc) in (name(), name(), name()),
        namespace in word("[a-zA-Z0-9-]{1,9}"),
        plugin_type in select(&["node", "controller", "monolith"][..]),
        minor in 1u32..12,
        usage in usage(),
    ) {
        let plugin_type = plugin_type.parse().unwrap();
        let layout = nomad::Layout::new(&state, plugin_type, &plugin).unwrap()
            .version(Version::new(1, minor, 5))
            .mount_dir("/socket".parse().unwrap())
            .stage_publish_base_dir(base.parse().unwrap())
            .plugin_alloc(&alloc).unwrap();
        let namespace_shown = (minor >= 8).then_some(&*namespace);
        for (role, path, namespace, workload) in [
            (Role::Staging, layout.staging(&namespace, &volume, usage), namespace_shown, None),
            (Role::Target, layout.target(&alloc, &volume, usage), None, Some(&*alloc)),
        ] {
            let has_parts = |it: &ParsedPath| {
                (it.namespace(), it.volume(), it.workload(), it.usage())
                    == (namespace, Some(&*volume), workload, Some(usage))
            };
            let host = layout.to_host(path.as_ref().unwrap()).unwrap();
            prop_assert_eq!(&layout.to_plugin(&host).unwrap(), path.as_ref().unwrap());
            assert_parses(Ok(host), &below, role, |it| {
                has_parts(it) && (it.side(), it.root(), it.plugin_type(), it.plugin())
                    == (Side::Host, Some(state.as_ref()), Some(plugin_type), Some(&*plugin))
            });
            // A base that is shaped like a plugin's root reads as one.
            assert_parses(path, &below, role, |it| {
                has_parts(it) && (it.side() == Side::Host || it.root() == Some(layout.base().as_path()))
            });
        }
        assert_parses(layout.host_socket(), "", Role::Socket, |it| {
            it.root() == Some(state.as_ref())
                && if minor >= 3 { it.workload() == Some(&alloc) } else { it.plugin() == Some(&plugin) }
        });
    }

    #[test]
    fn kubelet_paths(
        (root, below) in (root(), names()),
        (pod, volume, container) in (name(), name(), name()),
        driver in word("[a-z]([a-z.-]{0,20}[a-z0-9])?"),
        handle in ".*",
        index: u32,
        minor in 20u32..28,
    ) {
        let layout = kubelet::Layout::new(&root, &driver).unwrap().version(Version::new(1, minor, 0));
        let in_root = |it: &ParsedPath| it.root() == Some(root.as_ref());
        let of_volume = |it: &ParsedPath| in_root(it) && it.volume() == Some(&volume);
        let of_pod = |it: &ParsedPath| of_volume(it) && it.workload() == Some(&pod);
        let of_driver = |it: &ParsedPath| in_root(it) && it.plugin() == Some(&driver);
        let staged = |it: &ParsedPath| {
            it.vol_data() == layout.staging_vol_data(&volume, &handle).ok() && match minor {
                ..24 => of_volume(it),
                _ => of_driver(it) && it.matches_handle(&handle) == Verdict::Yes,
            }
        };
        let block = |it: &ParsedPath| it.vol_data() == layout.block_vol_data(&volume).ok();
        assert_parses(layout.staging(&volume, &handle), &below, Role::Staging, staged);
        assert_parses(layout.staging_vol_data(&volume, &handle), "", Role::VolData, staged);
        assert_parses(layout.target(&pod, &volume), &below, Role::Target, of_pod);
        assert_parses(layout.target_vol_data(&pod, &volume), "", Role::VolData, of_pod);
        assert_parses(layout.block_staging(&volume), &below, Role::Staging, |it| of_volume(it) && block(it));
        assert_parses(layout.block_target(&pod, &volume), "", Role::Target, |it| of_pod(it) && block(it));
        assert_parses(layout.block_vol_data(&volume), "", Role::VolData, of_volume);
        assert_parses(layout.device_map(&pod, &volume), "", Role::DeviceMap, of_pod);
        assert_parses(layout.device_link(&pod, &volume), "", Role::DeviceLink, of_pod);
        assert_parses(layout.sub_path(&pod, &volume, &container, index), &below, Role::SubPath, |it| {
            of_pod(it) && (it.container(), it.mount_index()) == (Some(&container), Some(index))
        });
        assert_parses(layout.host_socket(), "", Role::Socket, of_driver);
        assert_parses(Ok(layout.registration_socket()), "", Role::Registration, of_driver);
    }

    #[test]
    fn swarm_paths(
        (root, below) in (root(), names()),
        plugin in "[0-9a-f]{64}",
        volume in "[0-9a-z]{25}",
        socket in "[a-z-]{1,30}\\.sock",
        propagated in select(&["/data/published", "/data", "/"][..]),
    ) {
        let layout = swarm::Layout::new(&root, &plugin).unwrap()
            .propagated_mount(propagated.parse().unwrap())
            .socket_name(&socket).unwrap();
        for (role, path) in [(Role::Staging, layout.staging(&volume)), (Role::Target, layout.target(&volume))] {
            let host = layout.to_host(path.as_ref().unwrap());
            prop_assert_eq!(host.is_err(), role == Role::Staging && propagated == "/data/published");
            if host.is_ok() {
                assert_parses(host, &below, role, |it| {
                    (it.root(), it.plugin(), it.volume()) == (Some(root.as_ref()), Some(&plugin), Some(&volume))
                });
            }
            assert_parses(path, &below, role, |it| (it.side(), it.volume()) == (Side::Plugin, Some(&volume)));
        }
        assert_parses(layout.host_socket(), "", Role::Socket, |it| it.plugin() == Some(&plugin));
        assert_parses(Ok(layout.endpoint().unwrap().path().clone()), "", Role::Socket, |it| it.side() == Side::Plugin);
    }

    #[test]
    fn an_id_is_refused_or_stays_one_name(id in "[a./\\x00]{0,4}") {
        let layout = kubelet::Layout::new("/k", "d").unwrap();
        match layout.block_staging(&id) {
            Ok(path) => prop_assert_eq!(path.as_path().file_name(), Some(id.as_ref())),
            Err(_) => prop_assert!(id.contains(['/', '\0']) || ["", ".", ".."].contains(&&*id)),
        }
    }
}
