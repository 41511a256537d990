//! Helpers for the other nodekit crates, which depend on an exact version of this one. They are
//! not part of the public API.

use std::error::Error;
#[cfg(feature = "serde")]
use std::ffi::OsStr;
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

/// The `source()` of a crate's error, for a field that is marked `#[source]`.
///
/// A boxed error or an `io::Error` in that field would keep the error from being `Clone` and
/// `UnwindSafe`, which callers may rely on.
#[derive(Clone, Debug)]
pub struct ErrorSource(Arc<dyn Error + Send + Sync>);

impl ErrorSource {
    /// Wraps the error that caused another.
    pub fn new(error: impl Error + Send + Sync + 'static) -> Self {
        Self(Arc::new(error))
    }
}

impl Deref for ErrorSource {
    type Target = dyn Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

// The wrapped error is only ever read, so a panic cannot leave it half changed.
impl UnwindSafe for ErrorSource {}
impl RefUnwindSafe for ErrorSource {}

/// A caller's function in a field of a public type, which stays `Clone`, `Debug`, `Eq` and
/// `UnwindSafe`. A callback is equal only to its clones.
pub struct Callback<F: ?Sized>(Arc<F>);

impl<F: ?Sized> Callback<F> {
    /// Wraps `function`.
    pub fn new(function: Box<F>) -> Self {
        Self(function.into())
    }
}

impl<F: ?Sized> Deref for Callback<F> {
    type Target = F;

    fn deref(&self) -> &F {
        &self.0
    }
}

impl<F: ?Sized> Clone for Callback<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<F: ?Sized> PartialEq for Callback<F> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<F: ?Sized> Eq for Callback<F> {}

impl<F: ?Sized> std::fmt::Debug for Callback<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Callback")
    }
}

// The function is `Sync`, so any state that it changes is behind a lock or is atomic.
impl<F: ?Sized + Sync> UnwindSafe for Callback<F> {}
impl<F: ?Sized + Sync> RefUnwindSafe for Callback<F> {}

/// The text that replaces a secret.
pub const MASK: &[u8] = b"***";

/// Returns `text` with every occurrence of each secret masked, even where two secrets overlap.
pub fn scrub<'a>(text: &[u8], secrets: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    scrub_except(text, secrets, &[])
}

/// Masks secrets as [`scrub`] does, but leaves every occurrence of the texts in `public`, such as
/// paths and ids, intact. A secret shorter than four bytes is not masked inside a longer word.
///
/// A secret is also masked where its quotes, backslashes and control characters are escaped, as
/// `{:?}` escapes them.
pub fn scrub_except<'a>(
    text: &[u8],
    secrets: impl Iterator<Item = &'a [u8]>,
    public: &[&[u8]],
) -> Vec<u8> {
    // For each byte, the furthest end of any public text that contains it.
    let mut public_until = vec![0; text.len()];
    for piece in public.iter().filter(|piece| !piece.is_empty()) {
        for start in memchr::memmem::find_iter(text, piece) {
            let end = start + piece.len();
            public_until[start..end].iter_mut().for_each(|until| *until = end.max(*until));
        }
    }
    let is_alnum = |at: usize| text.get(at).is_some_and(u8::is_ascii_alphanumeric);
    let mut hidden = vec![false; text.len()];
    for secret in secrets.filter(|secret| !secret.is_empty()).flat_map(spellings) {
        for start in memchr::memmem::find_iter(text, &secret) {
            let end = start + secret.len();
            let is_coincidence =
                secret.len() < 4 && (is_alnum(start.wrapping_sub(1)) || is_alnum(end));
            if end > public_until[start] && !is_coincidence {
                hidden[start..end].fill(true);
            }
        }
    }
    let mut scrubbed = Vec::with_capacity(text.len());
    for (at, byte) in text.iter().enumerate() {
        match (hidden[at], at > 0 && hidden[at - 1]) {
            (false, _) => scrubbed.push(*byte),
            (true, false) => scrubbed.extend(MASK),
            (true, true) => {}
        }
    }
    scrubbed
}

/// Returns `secret` as it is, and as it is escaped inside double quotes and inside any quotes.
fn spellings(secret: &[u8]) -> [Vec<u8>; 3] {
    let text = String::from_utf8_lossy(secret);
    let quoted = format!("{text:?}");
    [secret.into(), quoted[1..quoted.len() - 1].into(), text.escape_debug().to_string().into()]
}

/// Returns true if `text` is all printable ASCII, and so needs no escaping.
#[inline]
pub fn is_plain(text: &[u8]) -> bool {
    // Unlike `all`, a fold has no early exit, so the compiler can vectorize it.
    text.iter().fold(true, |plain, byte| plain & (b' '..=b'~').contains(byte))
}

/// Calls `poll` until it returns a value or the deadline passes. The pause between calls grows to
/// 20 ms.
pub fn until<T>(deadline: Instant, mut poll: impl FnMut() -> Option<T>) -> Option<T> {
    let mut pause = Duration::from_micros(100);
    loop {
        if let Some(answer) = poll() {
            return Some(answer);
        }
        thread::sleep(pause.min(deadline.checked_duration_since(Instant::now())?));
        pause = (pause * 2).min(Duration::from_millis(20));
    }
}

/// Writes `path` under `key`, lossily, and its bytes under `<key>_bytes` if it is not UTF-8.
///
/// # Errors
///
/// Fails if the serializer does.
#[cfg(feature = "serde")]
pub fn serialize_path<M: serde::ser::SerializeMap>(
    map: &mut M,
    key: &str,
    path: &(impl AsRef<OsStr> + ?Sized),
) -> Result<(), M::Error> {
    let path = path.as_ref();
    map.serialize_entry(key, &path.to_string_lossy())?;
    if path.to_str().is_none() {
        map.serialize_entry(&format!("{key}_bytes"), path.as_encoded_bytes())?;
    }
    Ok(())
}

/// Writes a list as [`serialize_path`] writes one path. If any path is not UTF-8, it writes the
/// bytes of all of them.
///
/// # Errors
///
/// Fails if the serializer does.
#[cfg(feature = "serde")]
pub fn serialize_paths<M: serde::ser::SerializeMap>(
    map: &mut M,
    key: &str,
    paths: &[impl AsRef<OsStr>],
) -> Result<(), M::Error> {
    let paths = || paths.iter().map(AsRef::as_ref);
    map.serialize_entry(key, &paths().map(OsStr::to_string_lossy).collect::<Vec<_>>())?;
    if paths().any(|path| path.to_str().is_none()) {
        let bytes: Vec<_> = paths().map(OsStr::as_encoded_bytes).collect();
        map.serialize_entry(&format!("{key}_bytes"), &bytes)?;
    }
    Ok(())
}
