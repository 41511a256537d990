//! Splitting a share's source loses nothing, and rclone's `{hash}` does not change its parts.
#![no_main]

#[path = "../../crates/csinode/src/share_source.rs"]
mod share_source;

use mountns::shared::split_server;
use share_source::{rclone_parts, split_program};

libfuzzer_sys::fuzz_target!(|source: &str| {
    let (program, rest) = split_program("fuse", source);
    assert_eq!(program.map_or(rest.to_owned(), |it| format!("{it}#{rest}")), source);
    assert_eq!(split_program("nfs", source), (None, source));
    if let Some((server, path)) = split_server(source.as_ref()) {
        assert!(path.is_absolute());
        assert_eq!(format!("{}:{}", server.display(), path.display()), source);
    }
    if let Some((remote, path)) = rclone_parts(source) {
        let listed = format!("{remote}{{Qx1-z}}:/{}", path.display());
        assert_eq!(rclone_parts(&listed), Some((remote, path)));
    }
});
