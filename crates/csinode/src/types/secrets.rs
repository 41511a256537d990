//! Keeping a request's secrets out of its error.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use mountns::shared::secret_parts;
use nodekit_types::shared::scrub_except;
use nodekit_types::text::{printable, shell_word};

use crate::Error;

/// The texts that must not appear in an error.
pub(crate) struct Secrets {
    values: Vec<String>,
    /// Mount flags that may be the rest of a password with a comma in it.
    flags: Vec<String>,
}

/// Returns each text and its parts, because a driver often trims a secret or takes one value from
/// it. Texts under four bytes are dropped: they occur by chance, so
/// masking them would reveal them. Each is also returned as a message and a fix's command escape it.
fn texts_to_mask(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let mut pieces = Vec::new();
    for text in texts {
        let parts = secret_parts(text.as_ref().as_bytes()).into_iter().flat_map(str::from_utf8);
        for piece in parts.chain([text.as_ref()]).map(str::trim).filter(|piece| piece.len() >= 4) {
            let quoted = shell_word(piece).to_string();
            let inside = quoted.split_once('\'').and_then(|(_, rest)| rest.strip_suffix('\''));
            pieces.extend([piece.to_owned(), printable(piece).to_string()]);
            pieces.extend(inside.map(str::to_owned));
        }
    }
    pieces
}

/// Returns the offsets at which `word` occurs in `text` with no letter or digit next to it.
pub(crate) fn whole_words<'a>(text: &'a str, word: &'a str) -> impl Iterator<Item = usize> {
    text.match_indices(word).map(|(at, _)| at).filter(move |&at| {
        !text[..at].ends_with(char::is_alphanumeric)
            && !text[at + word.len()..].starts_with(char::is_alphanumeric)
    })
}

impl Secrets {
    pub(crate) const NONE: Self = Self { values: Vec::new(), flags: Vec::new() };

    pub(crate) fn new<'a>(values: impl Iterator<Item = &'a String>, flags: &[String]) -> Self {
        Self { values: texts_to_mask(values), flags: texts_to_mask(flags) }
    }

    pub(crate) fn into_values(self) -> Vec<String> {
        self.values
    }

    /// Whether the driver appears to have built this path from a secret.
    fn is_built_from_secret(&self, path: &Path) -> bool {
        let path = path.to_string_lossy();
        self.values.iter().any(|secret| whole_words(&path, secret).next().is_some())
    }

    /// Masks the secrets in `error`. The volume ID and the request's paths are never altered, and
    /// the error's own paths only if they were built from a secret.
    pub(crate) fn hide(&self, error: Error, volume_id: &str, paths: &[PathBuf]) -> Error {
        let of_request = paths.iter().flat_map(|path| path.ancestors().take(2));
        let mut public = vec![volume_id.as_bytes().to_vec()];
        for path in of_request.chain(error.paths().filter(|path| !self.is_built_from_secret(path)))
        {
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
