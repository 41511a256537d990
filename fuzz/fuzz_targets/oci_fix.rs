//! A fix is idempotent, lists what it changes, and changes nothing but mounts and `rootfsPropagation`.
#![no_main]

use ocispec_helpers::{BindRequest, Config, Document, Fix, Flow, Rootfs};
use serde_json::Value;

/// The config without what an edit may change. `None` if serde_json cannot hold it.
fn rest(config: &Document) -> Option<Value> {
    let mut value: Value = config.as_str().parse().ok()?;
    let top = value.as_object_mut()?;
    top.retain(|key, _| !key.eq_ignore_ascii_case("mounts"));
    top.retain(|key, linux| {
        if !key.eq_ignore_ascii_case("linux") {
            return true;
        }
        linux.as_object_mut().is_some_and(|linux| {
            linux.retain(|key, _| !key.eq_ignore_ascii_case("rootfsPropagation"));
            !linux.is_empty()
        })
    });
    Some(value)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(inner) = Document::extract(bytes) {
        assert_eq!(Document::parse(inner.as_str().as_bytes()).unwrap().as_str(), inner.as_str());
    }
    let Ok(original) = Document::parse(bytes) else { return };
    assert!(bytes.ends_with(original.as_str().as_bytes()));
    // runc's defaults accept all that this crate's do.
    let (own, like_runc) = (Rootfs::new(&original, "/b"), Rootfs::like_runc(&original, "/b"));
    assert!(own.is_err() || like_runc.is_ok());
    let bind = BindRequest::new("/s", "/local/csi", Flow::Bidirectional);
    let edits: [&dyn Fn(&mut Document) -> _; 3] = [
        &|config| Fix::new().apply(config),
        &|config| Fix::new().bidirectional("/local/csi").apply(config),
        &|config| config.ensure_bind(&bind),
    ];
    for edit in edits {
        let mut config = original.clone();
        let changed = edit(&mut config).map(|changes| changes.outcome().is_changed());
        assert_eq!(config != original, matches!(changed, Ok(true)));
        if changed.is_ok() {
            assert_eq!(edit(&mut config).unwrap().list(), []);
            assert!(rest(&original).is_none_or(|before| Some(before) == rest(&config)));
        }
    }
});
