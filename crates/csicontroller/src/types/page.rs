//! Cutting a list into pages.

use csinode::{Error, ErrorKind, Result};

/// A token is this, followed by the ID at which its page starts. It stays valid if that entry is
/// deleted, and in another process of the plugin.
const TOKEN_PREFIX: &str = "from:";

/// One page of a list of volumes or snapshots.
///
/// ```
/// async fn count_volumes(client: &csicontroller::Client) -> usize {
///     let mut page = client.list_volumes(100, "").await.unwrap();
///     let mut count = page.entries().len();
///     while let Some(token) = page.next_token() {
///         page = client.list_volumes(100, token).await.unwrap();
///         count += page.entries().len();
///     }
///     count
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page<T> {
    pub(crate) entries: Vec<T>,
    pub(crate) next_token: String,
}

impl<T> Page<T> {
    /// Returns the entries of this page.
    pub fn entries(&self) -> &[T] {
        &self.entries
    }

    /// Returns the token of the next page, unless this is the last.
    pub fn next_token(&self) -> Option<&str> {
        Some(self.next_token.as_str()).filter(|token| !token.is_empty())
    }
}

/// Which page a request asks for.
pub(crate) struct PageRequest<'a> {
    first_id: &'a str,
    most: usize,
}

impl<'a> PageRequest<'a> {
    pub(crate) fn new(max_entries: i32, starting_token: &'a str) -> Result<Self> {
        let most = match usize::try_from(max_entries) {
            Ok(0) => usize::MAX,
            Ok(most) => most,
            Err(_) => return Err(Error::new(ErrorKind::InvalidInput, "max_entries is negative")),
        };
        match starting_token.strip_prefix(TOKEN_PREFIX) {
            Some(first_id) => Ok(Self { first_id, most }),
            None if starting_token.is_empty() => Ok(Self { first_id: "", most }),
            // CSI asks for ABORTED here.
            None => Err(Error::new(
                ErrorKind::StillRunning,
                "starting_token did not come from this plugin. List again without one",
            )),
        }
    }

    /// Returns the page of `all`, in the order of the IDs.
    pub(crate) fn of<T>(&self, mut all: Vec<T>, id: fn(&T) -> &str) -> Page<T> {
        all.retain(|entry| id(entry) >= self.first_id);
        all.sort_unstable_by(|one, other| id(one).cmp(id(other)));
        // With an ID listed twice, a page could end at the ID that it began with, for ever.
        all.dedup_by(|one, other| id(one) == id(other));
        let next_token = all.get(self.most).map(|next| format!("{TOKEN_PREFIX}{}", id(next)));
        all.truncate(self.most);
        Page { entries: all, next_token: next_token.unwrap_or_default() }
    }
}
