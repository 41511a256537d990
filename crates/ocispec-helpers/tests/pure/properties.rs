//! What holds for every config.

use ocispec_helpers::oci_spec::runtime::Spec;
use ocispec_helpers::{
    BindRequest, CgroupDriver, CgroupsPath, Check, Config, Document, Features, Fix,
    MountPropagation, Verdict,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use crate::common::*;

const PATH: &str = "(/[ab]){1,3}|/local|/local/csi|/dev|/dev/pts";

fn configs() -> impl Strategy<Value = Value> {
    let name = "r?(shared|slave|private|unbindable)|ro|rw|nosuid|defaults|mode=7";
    let kind = "/[st](/a)?:r?bind,|/s:|tmpfs:|/csi/node/nfs:rbind,|rootfs/a:rbind,";
    let mount = (PATH, kind, vec(name, 0..3))
        .prop_map(|(path, kind, names)| format!("{path}={kind}{}", names.join(",")));
    ("|r?(shared|slave|private)|unbindable|odd", vec(mount, 0..8))
        .prop_map(|(root, mounts)| value(&root, &mounts.join(" ")))
}

fn flows() -> impl Strategy<Value = MountPropagation> {
    select(
        &[
            MountPropagation::None,
            MountPropagation::HostToContainer,
            MountPropagation::Bidirectional,
        ][..],
    )
}

fn as_spec(config: &Document) -> Spec {
    serde_json::from_str(config.as_str()).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: testkit::count_from_env("NODEKIT_OCI_CASES", 400) as u32,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_fix_is_idempotent_and_the_same_in_both_forms(value in configs(), path in PATH, flow in flows()) {
        for fix in [Fix::new(), Fix::new().flow(&path, flow)] {
            let mut config = parse(&value);
            let mut spec = as_spec(&config);
            let (changes, typed) = (fix.apply(&mut config).ok(), fix.apply(&mut spec).ok());
            prop_assert_eq!(&changes, &typed);
            prop_assert_eq!(as_spec(&config), spec);
            let Some(changes) = changes else {
                prop_assert_eq!(config, parse(&value));
                continue;
            };
            prop_assert_eq!(changes.outcome().is_changed(), config != parse(&value));
            let has = |code| changes.remaining().find(code).is_some();
            prop_assert!(!has("bind-leaks") || has("csi-bind-not-bidirectional"), "{}", changes.remaining());
            let again = fix.apply(&mut config).unwrap();
            prop_assert_eq!(again.list(), &[]);
        }
    }

    #[test]
    fn a_fix_keeps_every_mount(value in configs()) {
        let kept = |config: &Value| {
            let mounts = config["mounts"].as_array().unwrap().iter();
            let mut kept: Vec<_> = mounts.map(|it| format!("{} {} {}", it["destination"], it["source"], it["type"])).collect();
            kept.sort();
            kept
        };
        let mut config = parse(&value);
        Fix::new().apply(&mut config).unwrap();
        prop_assert_eq!(kept(&config.as_str().parse().unwrap()), kept(&value));
    }

    #[test]
    fn an_ensured_bind_is_there_to_stay(value in configs(), path in PATH, flow in flows()) {
        let (mut config, bind) = (parse(&value), BindRequest::new("/s", &path, flow));
        let mut spec = as_spec(&config);
        let (changes, typed) = (config.ensure_bind(&bind).ok(), spec.ensure_bind(&bind).ok());
        prop_assert_eq!(&changes, &typed);
        prop_assert_eq!(as_spec(&config), spec.clone());
        if changes.is_some() {
            let again = config.ensure_bind(&bind).unwrap();
            prop_assert_eq!(again.list(), &[]);
            let mut later = spec.mounts().iter().flatten().rev().map(|mount| mount.destination());
            let top = later.find(|other| bind.destination().starts_with(other));
            prop_assert_eq!(top.map(|path| path.as_path()), Some(bind.destination()));
        }
    }

    #[test]
    fn binds_in_any_order_neither_hide_nor_leak(paths in proptest::collection::hash_set(PATH, 1..7), salt in 0..3_usize) {
        let mut config = document("", "");
        for (index, path) in paths.iter().enumerate() {
            let holds_another = paths.iter().any(|other| other.starts_with(&format!("{path}/")));
            let is_shared = !holds_another && (path == "/local/csi" || (path.len() + salt) % 3 > 0);
            let flow = if is_shared { MountPropagation::Bidirectional } else { MountPropagation::HostToContainer };
            config.ensure_bind(&BindRequest::new(format!("/s{index}"), path, flow)).unwrap();
        }
        let report = Check::new().run(&config).unwrap();
        prop_assert!(report.is_clean(), "{report}");
        let prediction = Check::new().predict(&config).unwrap();
        prop_assert!(prediction.mounts().iter().all(|mount| mount.covered() == Verdict::No));
    }

    #[test]
    fn damaged_text_is_refused_or_kept(value in configs(), at in any::<prop::sample::Index>(), byte in any::<u8>()) {
        let mut bytes = value.to_string().into_bytes();
        *at.get_mut(&mut bytes) = byte;
        prop_assert!(Features::parse(&bytes).is_err());
        if let Ok(config) = Document::parse(&bytes) {
            prop_assert_eq!(config.as_str().as_bytes(), &bytes[..]);
            prop_assert!(serde_json::from_slice::<serde::de::IgnoredAny>(&bytes).is_ok());
        }
    }

    #[test]
    fn a_cgroup_path_suits_one_driver_and_stays_inside(text in r"(a|-|/|:|\.|\.slice){0,9}") {
        let paths = [CgroupDriver::Cgroupfs, CgroupDriver::Systemd].map(|driver| CgroupsPath::new(driver, &text));
        prop_assert!(paths.iter().any(Result::is_err));
        for directory in paths.iter().flatten().flat_map(|path| path.directory("/top")) {
            prop_assert!(directory.starts_with("/top") && directory.iter().all(|name| name != ".."));
        }
    }
}
