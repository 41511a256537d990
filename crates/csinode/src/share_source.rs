//! Splitting a share's source into its parts. Each function takes time linear in the source.

use std::path::Path;

/// Returns the `PROGRAM` that mount.fuse takes from a source `PROGRAM#rest`, and the rest.
pub(crate) fn split_program<'a>(fs_type: &str, source: &'a str) -> (Option<&'a str>, &'a str) {
    match source.split_once('#') {
        Some((program, rest)) if fs_type == "fuse" && !program.contains(':') => {
            (Some(program), rest)
        }
        _ => (None, source),
    }
}

/// Returns rclone's `remote:path` as the remote and the path. rclone appends `{hash}` to a remote
/// that is not wholly in its config file, and most backends drop a leading slash.
pub(crate) fn rclone_parts(source: &str) -> Option<(&str, &Path)> {
    let colon = source.char_indices().skip(1).find(|(_, it)| *it == ':')?.0;
    let remote = source[..colon].split('{').next()?;
    Some((remote, Path::new(source[colon + 1..].trim_start_matches('/'))))
}
