//! Changing the flags and the propagation type of existing mounts.

use std::os::fd::AsFd;

use nodekit_types::text::shell_word;

use crate::flags::Attributes;
use crate::setattr::{set_flags, set_propagation};
use crate::status::table_row_of;
use crate::target::{DirEntry, Resolve};
use crate::{
    Api, Error, FlagChange, MountStatus, MountTable, Outcome, Propagation, PropagationState,
    Result, Target, failure,
};

/// A change to the flags or the propagation type of an existing mount.
///
/// The filesystem's options stay as they are. Neither change reaches the mount's copies in other
/// namespaces, so to make a volume read-only everywhere, use
/// [`Bind::read_only`](crate::Bind::read_only). It requires `CAP_SYS_ADMIN` over the mount
/// namespace.
///
/// ```no_run
/// use mountns::{Propagation, Remount};
///
/// Remount::new().propagation(Propagation::Slave).recursive(true).ensure("/")?;
/// # Ok::<(), mountns::Error>(())
/// ```
#[doc(alias("MS_REMOUNT", "mount_setattr"))]
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Remount {
    flags: FlagChange,
    propagation: Option<Propagation>,
    recursive: bool,
    api: Api,
}

impl Remount {
    /// Creates a remount that changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets and clears per-mount flags. The other flags stay as they are.
    pub fn flags(self, flags: FlagChange) -> Self {
        Self { flags, ..self }
    }

    /// Changes the propagation type, like `mount --make-shared` and its relatives.
    ///
    /// `Shared` starts a new peer group. It never rejoins an earlier one.
    #[doc(alias("make-private", "make-slave", "make-rshared", "MakeRSlave"))]
    pub fn propagation(self, propagation: Propagation) -> Self {
        Self { propagation: Some(propagation), ..self }
    }

    /// Also changes the submounts. This reads the mount table.
    pub fn recursive(self, recursive: bool) -> Self {
        Self { recursive, ..self }
    }

    /// Chooses the kernel interface. The default is [`Api::Auto`].
    pub fn api(self, api: Api) -> Self {
        Self { api, ..self }
    }

    /// Changes the mount at `target`, unless it is in the requested state already.
    ///
    /// # Errors
    ///
    /// - [`NotMounted`](crate::ErrorKind::NotMounted) if `target` is not a mount point.
    /// - [`Busy`](crate::ErrorKind::Busy) if the mount is to become read-only while a file on it is
    ///   open for writing.
    /// - [`Locked`](crate::ErrorKind::Locked) if a more privileged namespace has locked the flags.
    /// - [`PermissionDenied`](crate::ErrorKind::PermissionDenied) without `CAP_SYS_ADMIN`.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if the kernel cannot set one of the flags.
    pub fn ensure(&self, target: impl Into<Target>) -> Result<Outcome> {
        let target = target.into();
        target
            .enter(|| self.run(&target))
            .map_err(|error| error.doing("remount", &target.display_path()))
    }

    fn run(&self, target: &Target) -> Result<Outcome> {
        let fd = DirEntry::find(target, Resolve::FOLLOW)?.open().map_err(Error::os)?;
        let status = MountStatus::of_fd(&fd, Api::Auto)?;
        if !status.is_mount_point() {
            let path = target.display_path();
            let fix = format!(
                "make it a mount point first, with `nodekit bind {0} {0}`",
                shell_word(&path)
            );
            return Err(failure::not_mounted(&path).fix(fix));
        }
        let mut is_met = self.is_met_by(status.attributes, status.propagation());
        if is_met && self.recursive {
            let table = MountTable::current()?;
            let mut tree = table_row_of(&table, fd.as_fd())?.subtree();
            is_met = tree.all(|mount| self.is_met_by(mount.attributes(), mount.propagation()));
        }
        if is_met {
            return Ok(Outcome::Unchanged);
        }
        set_flags(&fd, self.flags, self.recursive, self.api)?;
        if let Some(to) = self.propagation {
            let new_flags = (!self.flags.is_empty()).then(|| "The new flags remain set".to_owned());
            set_propagation(&fd, to, self.recursive, self.api)
                .map_err(|error| error.leaving_all(new_flags))?;
        }
        Ok(Outcome::Changed)
    }

    fn is_met_by(&self, attributes: Attributes, state: PropagationState) -> bool {
        attributes.after(self.flags) == attributes
            && self.propagation.is_none_or(|wanted| match wanted {
                Propagation::Private => state.is_private() && !state.is_unbindable(),
                Propagation::Slave => !state.is_shared(),
                Propagation::Shared => state.is_shared(),
                Propagation::Unbindable => state.is_unbindable(),
            })
    }
}
