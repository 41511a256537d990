//! Each reading of a path splits it without loss, and its parts build the same path again.
#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use csipath::{AccessType, Directory, HostPath, Orchestrator, PluginPath, Reading, Role, Side};
use csipath::{Version, kubelet, nomad};

fn nomad_path(reading: &Reading) -> Option<PathBuf> {
    let (root, usage, volume) = (reading.root()?, reading.usage()?, reading.volume()?);
    let layout = match reading.plugin_type().zip(reading.plugin()) {
        Some((plugin_type, plugin)) => nomad::Layout::new(root, plugin_type, plugin).unwrap(),
        None => nomad::Layout::new("/n", nomad::PluginType::Node, "p")
            .unwrap()
            .stage_publish_base_dir(PluginPath::new(root).unwrap()),
    };
    let layout =
        layout.version(Version::new(1, if reading.namespace().is_some() { 8 } else { 7 }, 0));
    let path = match reading.workload() {
        Some(alloc) => layout.target(alloc, volume, usage),
        None => layout.staging(reading.namespace().unwrap_or("default"), volume, usage),
    };
    let path = path.unwrap();
    Some(if reading.side() == Side::Host {
        layout.to_host(&path).unwrap().into()
    } else {
        path.into()
    })
}

fn kubelet_path(reading: &Reading) -> Option<PathBuf> {
    let layout =
        kubelet::Layout::new(reading.root()?, "d").unwrap().version(Version::new(1, 23, 0));
    let (pod, volume) = (reading.workload().unwrap_or_default(), reading.volume()?);
    Some(match (reading.role(), reading.access_type()?) {
        (Role::Staging, AccessType::Mount) => layout.staging(volume, "").unwrap().into(),
        (Role::Staging, AccessType::Block) => layout.block_staging(volume).unwrap().into(),
        (Role::Target, AccessType::Mount) => layout.target(pod, volume).unwrap().into(),
        (Role::Target, AccessType::Block) => layout.block_target(pod, volume).unwrap().into(),
        (Role::DeviceMap, _) => layout.device_map(pod, volume).unwrap().into(),
        (Role::DeviceLink, _) => layout.device_link(pod, volume).unwrap().into(),
        (Role::SubPath, _) => layout
            .sub_path(pod, volume, reading.container()?, reading.mount_index()?)
            .unwrap()
            .into(),
        _ => reading.vol_data().unwrap().into(),
    })
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = Path::new(OsStr::from_bytes(bytes));
    for reading in csipath::parse(path) {
        let whole = reading.path().join(reading.remainder().unwrap_or(Path::new("")));
        assert_eq!(whole, HostPath::new(path).unwrap().as_path());
        assert!(!reading.to_string().contains(char::is_control));
        serde_json::to_vec(&reading).unwrap();
        let rebuilt = match reading.orchestrator() {
            Orchestrator::Nomad => nomad_path(&reading),
            Orchestrator::Kubelet => kubelet_path(&reading),
            _ => None,
        };
        assert!(rebuilt.is_none_or(|rebuilt| rebuilt == reading.path()), "{reading:?}");
    }
    assert!(Directory::given_to_plugin(path).is_none_or(|it| it.path().as_path() == path));
    assert!(Directory::deleted_above(path).is_none_or(|it| path.starts_with(it.path())));
});
