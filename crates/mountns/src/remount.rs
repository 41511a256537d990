//! Changing the flags and the propagation type of existing mounts.

use std::os::fd::AsFd;

use nodekit_types::text::shell_word;

use crate::flags::Attributes;
use crate::setattr::{set_flags, set_propagation};
use crate::status::listed_mount;
use crate::target::{DirEntry, Resolve};
use crate::{
    Api, Error, FlagChange, MountStatus, MountTable, Outcome, Propagation, PropagationState,
    Result, Target, failure,
};

/// A change to the flags or the propagation of a mount. The filesystem's options stay as they are.
///
/// Neither change reaches the mount's copies in other namespaces: to make a volume read-only
/// everywhere, set that on the [`Bind`](crate::Bind). It takes `CAP_SYS_ADMIN` over the mount namespace.
///
/// ```no_run
/// use mountns::{Propagation, Remount};
///
/// Remount::new().propagation(Propagation::Slave).recursive(true).ensure("/")?;
/// # Ok::<(), mountns::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Remount {
    flags: FlagChange,
    propagation: Option<Propagation>,
    recursive: bool,
    api: Api,
}

impl Remount {
    /// A change of nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets and clears flags, and keeps the rest.
    pub fn flags(self, flags: FlagChange) -> Self {
        Self { flags, ..self }
    }

    /// Changes the propagation. `Shared` starts a new peer group: it never rejoins an old one.
    pub fn propagation(self, propagation: Propagation) -> Self {
        Self { propagation: Some(propagation), ..self }
    }

    /// Changes the mounts below it too. This reads the table.
    pub fn recursive(self, recursive: bool) -> Self {
        Self { recursive, ..self }
    }

    /// Forces one of the kernel's interfaces.
    pub fn api(self, api: Api) -> Self {
        Self { api, ..self }
    }

    /// Makes the change unless it holds. The target must be a mount point.
    pub fn ensure(&self, target: impl Into<Target>) -> Result<Outcome> {
        let target = target.into();
        target.enter(|| self.run(&target)).map_err(|error| error.doing("change", &target.shown()))
    }

    fn run(&self, target: &Target) -> Result<Outcome> {
        let fd = DirEntry::find(target, Resolve::FOLLOW)?.open().map_err(Error::os)?;
        let status = MountStatus::of_fd(fd.as_fd(), Api::Auto)?;
        if !status.is_mount_point() {
            let path = target.shown();
            let fix = format!("bind it on itself first: nodekit bind {0} {0}", shell_word(&path));
            return Err(failure::not_mounted(&path).fix(fix));
        }
        let mut holds = self.holds(status.attributes, status.propagation());
        if holds && self.recursive {
            let table = MountTable::current()?;
            let mut tree = listed_mount(&table, fd.as_fd())?.subtree();
            holds = tree.all(|mount| self.holds(mount.attributes(), mount.propagation()));
        }
        if !holds {
            set_flags(fd.as_fd(), self.flags, self.recursive, self.api)?;
            if let Some(to) = self.propagation
                && let Err(error) = set_propagation(fd.as_fd(), to, self.recursive, self.api)
            {
                return Err(if self.flags.is_empty() {
                    error
                } else {
                    error.leaving("the new flags")
                });
            }
        }
        Ok(Outcome::changed_if(!holds))
    }

    fn holds(&self, attributes: Attributes, state: PropagationState) -> bool {
        attributes.after(self.flags) == attributes
            && self.propagation.is_none_or(|wanted| match wanted {
                Propagation::Private => state.is_private() && !state.is_unbindable(),
                Propagation::Slave => !state.is_shared(),
                Propagation::Shared => state.is_shared(),
                Propagation::Unbindable => state.is_unbindable(),
            })
    }
}
