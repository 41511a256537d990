//! What a fix changes, and what it leaves.

use ocispec_helpers::{Check, ErrorKind, Fix, MountPropagation, Runtime};
use rstest::rstest;

use crate::common::*;

#[rstest]
#[case::least_movement(
    "/a/b/c=tmpfs /x=tmpfs /a/b=tmpfs /a=tmpfs /y=tmpfs",
    "",
    "/x=tmpfs /a=tmpfs /a/b=tmpfs /a/b/c=tmpfs /y=tmpfs",
    ""
)]
#[case::intent_unknown(
    "/a/b=/s:rbind /a=/t:rbind",
    "",
    "/a=/t:rbind /a/b=/s:rbind",
    "flow-not-stated"
)]
#[case::words_state_intent(
    "/a/b=/s:rbind,rshared /a=/t:rbind",
    "shared",
    "/a=/t:rbind,rprivate /a/b=/s:rbind,rshared",
    ""
)]
#[case::slave("/a=/s:rbind,rslave", "rslave", "/a=/s:rbind,rslave", "")]
#[case::no_new_leak(
    "/a/b=tmpfs /a=/s:rbind,rshared",
    "shared",
    "/a/b=tmpfs /a=/s:rbind,rshared",
    "mount-covered"
)]
#[case::replaced_dev(
    "/dev/pts=devpts /dev=/dev:rbind",
    "",
    "/dev/pts=devpts /dev=/dev:rbind",
    "standard-mount-replaced"
)]
#[case::drawn_on(
    "/a/b=tmpfs /a=rootfs/a/b:rbind",
    "",
    "/a/b=tmpfs /a=rootfs/a/b:rbind",
    "mount-covered"
)]
#[case::top_stays_top(
    "/a/b=tmpfs /a/b=/csi/node/n:rbind /a=tmpfs",
    "",
    "/a/b=tmpfs /a/b=/csi/node/n:rbind /a=tmpfs",
    "mount-covered mount-covered csi-bind-not-bidirectional"
)]
#[case::twice("/a=tmpfs /a=tmpfs", "", "/a=tmpfs /a=tmpfs", "mount-covered")]
#[case::bind_word("/a=/s:ro", "", "/a=/s:rbind,ro", "")]
#[case::inert(
    "/a=/s:rbind,mode=777,defaults /b=tmpfs:mode=777",
    "",
    "/a=/s:rbind /b=tmpfs:mode=777",
    ""
)]
#[case::maybe_a_slip("/a=/s:rbind,readonly", "", "/a=/s:rbind,readonly", "useless-option")]
#[case::agreed("/a=/s:rbind,rw,ro,rshared,rprivate", "", "/a=/s:rbind,ro,rprivate", "")]
#[case::disputed("/a=/s:rbind,ro,rw", "", "/a=/s:rbind,ro,rw", "contradictory-options")]
fn with_no_intent(
    #[case] mounts: &str,
    #[case] root: &str,
    #[case] fixed: &str,
    #[case] remaining: &str,
) {
    let mut config = document("", mounts);
    let changes = Fix::new().apply(&mut config).unwrap();
    assert_eq!(config.as_str().parse::<serde_json::Value>().unwrap(), value(root, fixed));
    assert_eq!(codes(changes.remaining()), remaining);
}

const FAULTY: &str = "/csi=/n/csi/plugins/1:rbind /local/csi=/n/csi/node/nfs:rbind /local=/t:rbind";

#[rstest]
#[case(Fix::new())]
#[case(Fix::new().bidirectional("/csi"))]
#[case(Fix::new().flow("/local/csi", MountPropagation::HostToContainer))]
#[case(Fix::new().bidirectional("/local").bidirectional("/local/csi"))]
fn a_half_fix_is_neither_made_nor_called_whole(#[case] fix: Fix) {
    let mut config = document("", FAULTY);
    assert!(fix.apply(&mut config).unwrap().remaining().find("mount-covered").is_some());
}

#[test]
fn a_plugin_that_works_by_rootfs_propagation_is_not_cut_off() {
    let plugins = "/v=/n/csi/node/nfs:rbind /pods=/var/lib/kubelet/pods:rbind";
    let mut config = document("shared", &format!("{plugins} /x=/s:rbind"));
    let changes = Fix::new().apply(&mut config).unwrap();
    assert_eq!(config, document("shared", &format!("{plugins} /x=/s:rbind,rprivate")));
    assert_eq!(
        codes(changes.remaining()),
        "csi-bind-not-bidirectional bind-leaks bind-leaks flow-not-stated"
    );
}

#[test]
fn a_change_that_calls_for_another_gets_it_in_the_same_run() {
    let mut config = document("private", "/a=/s:rbind,rshared,slave");
    Fix::new().apply(&mut config).unwrap();
    assert_eq!(config, document("slave", "/a=/s:rbind,rslave"));
}

#[test]
fn the_intent_overrides_an_option() {
    let mut config = document("rslave", "/a=/s:rprivate,rbind,rslave");
    assert!(Fix::new().bidirectional("/a/").apply(&mut config).unwrap().remaining().is_clean());
    assert_eq!(config, document("shared", "/a=/s:rshared,rbind"));
}

#[rstest]
#[case(Runtime::Runc, "rw")]
#[case(Runtime::Crun, "ro")]
fn the_runtime_settles_a_dispute(#[case] runtime: Runtime, #[case] name: &str) {
    let mut config = document("", "/a=/s:rbind,ro,rw");
    Fix::new().check(Check::new().runtime(runtime)).apply(&mut config).unwrap();
    assert_eq!(config, document("", &format!("/a=/s:rbind,{name}")));
}

#[rstest]
#[case(Fix::new().bidirectional("/local/csi").bidirectional("/nowhere"), ErrorKind::NotFound)]
#[case(Fix::new().bidirectional("/csi").flow("/csi", MountPropagation::None), ErrorKind::InvalidInput)]
fn a_bad_intent_changes_nothing(#[case] fix: Fix, #[case] kind: ErrorKind) {
    let mut config = document("", FAULTY);
    assert_eq!(fix.apply(&mut config).unwrap_err().kind(), kind);
    assert_eq!(config, document("", FAULTY));
}
