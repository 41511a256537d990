//! Cgroup paths stay below the root, features never contradict themselves, and omitting what
//! cgroup v2 lacks changes nothing else.
#![no_main]

use std::path::Component;

use ocispec_helpers::cgroupv2::Kernel;
use ocispec_helpers::{
    CgroupDriver, CgroupsPath, Config, Document, ErrorKind, Features, Resources, Verdict,
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for driver in [CgroupDriver::Cgroupfs, CgroupDriver::Systemd] {
        let Ok(path) = CgroupsPath::new(driver, &String::from_utf8_lossy(bytes)) else { continue };
        let mut config = Document::parse(b"{}").unwrap();
        config.set_cgroups_path(&path).unwrap();
        assert_eq!(config.cgroups_path(driver).unwrap().as_ref(), Some(&path));
        if let Ok(directory) = path.directory("/top") {
            let mut below = directory.strip_prefix("/top").unwrap().components();
            assert!(below.all(|part| matches!(part, Component::Normal(_))));
        }
    }
    if let Ok(features) = Features::parse(bytes) {
        let stated = features.id_mapped_mounts();
        assert!(stated == Verdict::Unknown || stated == features.mount_option("ridmap"));
    }
    let Ok(config) = Document::parse(bytes) else { return };
    for host in [Kernel::new(), Kernel::new().swap(false).bfq(true)] {
        let lenient = Resources::new().omit_unsupported(true).convert(&config, &host);
        match (Resources::new().convert(&config, &host), lenient) {
            (Ok(strict), lenient) => {
                assert_eq!(strict.plan().files(), lenient.unwrap().plan().files());
                let is_plain =
                    |file: &str, value: &str| !file.contains('/') && !value.contains('\n');
                assert!(strict.plan().writes().iter().all(|it| is_plain(it.file(), it.value())));
            }
            (Err(error), Ok(lenient)) => {
                assert!(
                    error.kind() == ErrorKind::Unsupported
                        && lenient.report().find("resource-omitted").is_some()
                );
            }
            (Err(_), Err(_)) => {}
        }
    }
});
