//! Keeping a request's secrets out of its error.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use nodekit_types::shared::scrub_except;
use nodekit_types::text::printable;

use crate::Error;

#[derive(Default)]
pub(crate) struct Secrets {
    values: Vec<String>,
    /// Mount flags that may be the rest of a password with a comma in it.
    flags: Vec<String>,
}

/// Each line counts alone too, because a secret often has a newline that its user trims or that a
/// message escapes. A shorter text than these would turn up by chance, and hiding it would give it
/// away.
fn worth_hiding(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let mut pieces = Vec::new();
    for text in texts {
        let lines_and_whole = text.as_ref().lines().chain([text.as_ref()]).map(str::trim);
        pieces.extend(lines_and_whole.filter(|piece| piece.len() >= 4).map(str::to_owned));
    }
    pieces
}

/// Where `word` occurs in `text` with no letter or digit beside it.
pub(crate) fn whole_words<'a>(text: &'a str, word: &'a str) -> impl Iterator<Item = usize> {
    text.match_indices(word).map(|(at, _)| at).filter(move |&at| {
        !text[..at].ends_with(char::is_alphanumeric)
            && !text[at + word.len()..].starts_with(char::is_alphanumeric)
    })
}

impl Secrets {
    pub(crate) fn new(values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { values: worth_hiding(values), flags: Vec::new() }
    }

    pub(crate) fn with_flags(self, flags: Vec<String>) -> Self {
        Self { flags: worth_hiding(flags), ..self }
    }

    /// Whether a driver seems to have built this path from a secret.
    fn is_made_into(&self, path: &Path) -> bool {
        let path = path.to_string_lossy();
        self.values.iter().any(|secret| whole_words(&path, secret).next().is_some())
    }

    /// Masks them wherever `error` repeats them. The volume's id, the request's paths and the
    /// error's own paths stay whole.
    pub(crate) fn hide(&self, error: Error, volume_id: &str, paths: &[PathBuf]) -> Error {
        let of_request = paths.iter().flat_map(|path| path.ancestors().take(2));
        let mut public = vec![volume_id.as_bytes().to_vec()];
        for path in of_request.chain(error.paths().filter(|path| !self.is_made_into(path))) {
            public.push(path.as_os_str().as_bytes().to_vec());
            public.push(printable(path).to_string().into_bytes());
        }
        let public: Vec<_> = public.iter().map(Vec::as_slice).collect();
        let secrets = || self.values.iter().chain(&self.flags).map(String::as_bytes);
        let scrub = |text: &[u8]| scrub_except(text, secrets(), &public);
        error.rewritten(
            |text| String::from_utf8_lossy(&scrub(text.as_bytes())).into_owned(),
            |path| OsString::from_vec(scrub(path.as_os_str().as_bytes())).into(),
        )
    }
}
