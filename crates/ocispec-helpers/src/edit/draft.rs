//! A copy of a config, which replaces the original only when every edit to it has worked.

use crate::config::Store;
use crate::layout::{Entry, Layout};
use crate::options::redacted;
use crate::{Change, ChangeKind, Changes, Check, ErrorKind, Result};

pub(super) struct Draft {
    pub(super) layout: Layout,
    pub(super) changes: Vec<Change>,
}

impl Draft {
    /// Runs `edit` on a copy of `config`, stores the result, and checks it.
    pub(super) fn edit(
        config: &mut (impl Store + ?Sized),
        check: &Check,
        edit: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Changes> {
        let mut draft = Self { layout: config.layout()?.into_owned(), changes: Vec::new() };
        edit(&mut draft)?;
        if !draft.changes.is_empty() {
            if draft.layout.not_linux {
                return ErrorKind::Unsupported.fail("the config is not for Linux");
            }
            draft.layout.within_limits()?;
            config.store(&draft.layout)?;
        }
        Ok(Changes { list: draft.changes, remaining: check.report(&draft.layout) })
    }

    pub(super) fn record(&mut self, kind: ChangeKind, entry: Option<&Entry>, message: String) {
        let destination = entry.map(|entry| entry.destination.clone());
        self.changes.push(Change { kind, destination, message });
    }

    /// Lets `edit` change a mount's options, and records what it did and `why`.
    pub(super) fn edit_options(
        &mut self,
        index: usize,
        why: &str,
        edit: impl FnOnce(&mut Vec<String>),
    ) {
        let old = self.layout.mounts[index].clone();
        let options = &mut self.layout.mounts[index].options;
        edit(options);
        let only_in = |one: &[String], other: &[String]| {
            let options = one.iter().filter(|option| !other.contains(option));
            options.map(|option| redacted(option)).collect::<Vec<_>>().join(", ")
        };
        let (removed, added) = (only_in(&old.options, options), only_in(options, &old.options));
        let what = match (removed.is_empty(), added.is_empty()) {
            _ if *options == old.options => return,
            (true, true) => format!("removed a repeated option from {old}"),
            (true, false) => format!("added {added} to {old}"),
            (false, true) => format!("removed {removed} from {old}"),
            (false, false) => format!("replaced {removed} with {added} on {old}"),
        };
        self.record(ChangeKind::Options, Some(&old), format!("{what}: {why}"));
    }
}
