//! Explains why a mount will not reach another namespace: which mount is at fault, and the fix.

use std::path::Path;

use nodekit_types::text::{printable, shell_word};

use super::prediction::AffectedMountPoint;
use super::predictor::Predictor;
use crate::{Mount, MountTable, bytes};

/// The reason why a mount would not appear in another namespace.
///
/// See [`MountTable::reach`] for an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// A later mount covers the mount that was meant to propagate it, or covers the copy that
    /// arrives.
    Covered,
    /// The mount that contains the path, or its counterpart in the receiver, is private.
    Private,
    /// The mount that contains the path is a slave, so it only receives from the other side.
    Slave,
    /// The two sides are in peer groups that are not connected.
    OtherPeerGroup,
    /// The directory is outside the root of every mount in the receiver.
    OutsideRoot,
}

pub(super) struct Explanation<'t> {
    pub(super) cause: Cause,
    /// The mount at fault.
    pub(super) mount: Mount<'t>,
    pub(super) message: String,
    pub(super) fix: String,
}

/// A mount that was detached from its peers when the container started cannot rejoin them from
/// inside, so the fix is a restart.
fn restart_with_rshared(mount: Mount<'_>) -> String {
    format!(
        "start the container again with {} bound rshared (Bidirectional), rootfsPropagation \
         set to shared, and rprivate on its other binds",
        printable(mount.mount_point())
    )
}

/// Returns one sentence for each direction, because the tables do not show which side is the host.
/// Each says whose paths it takes them to be, so that the wrong one is plainly false.
fn fix_for_each_direction(sender: Mount<'_>, receiver: Mount<'_>) -> String {
    let make_shared = |mount: Mount<'_>| match shell_word(mount.mount_point()) {
        _ if mount.propagation().is_shared() => String::new(),
        point => format!("run `mount --make-shared {point}` on the host, then "),
    };
    let (from, to) = (printable(sender.mount_point()), printable(receiver.mount_point()));
    let (share_from, share_to) = (make_shared(sender), make_shared(receiver));
    format!(
        "If mounts must go from the host's {from} to the container's {to}, {share_from}start the \
         container again with {to} bound rslave (HostToContainer) and rootfsPropagation set to rslave \
         or shared.\nIf they must go from the container's {from} to the host's {to}, {share_to}{}",
        restart_with_rshared(sender)
    )
}

/// Returns the covered mounts that would contain `path` if `holder` did not, deepest first.
fn covered_mounts<'t>(holder: Mount<'t>, path: &Path) -> Vec<Mount<'t>> {
    let would_contain = |mount: &Mount<'_>| {
        mount.point().len() >= holder.point().len()
            && bytes::below(bytes::of(path), mount.point()).is_some()
            && mount.covered_by().is_some()
    };
    let mut mounts: Vec<_> = holder.table().iter().rev().filter(would_contain).collect();
    mounts.sort_by_key(|mount| std::cmp::Reverse(mount.point().len()));
    mounts
}

/// Explains that `mount` is covered. `also` is what would still be wrong if it were not.
fn covered<'t>(mount: Mount<'t>, holder: Mount<'t>, also: Option<Explanation>) -> Explanation<'t> {
    let cover = mount.covered_by().unwrap_or(holder);
    let (under, over) = (printable(mount.mount_point()), printable(cover.mount_point()));
    let mut message = format!("{under} is covered by the later mount {over}");
    let mut fix = match mount.point() == cover.point() {
        true => format!("remove the upper of the mounts on {over}"),
        false => format!("mount {over} before {under}"),
    };
    if let Some(Explanation { message: fault, fix: step, .. }) = also {
        message += &format!(", and would not propagate mounts even if it were uncovered: {fault}");
        let both = "Do both. With only one, data goes to the node's disk and not to the volume";
        // "Do both" must not follow the two directions, of which only one applies.
        fix += &match step.contains('\n') {
            true => format!(", and make it propagate as described below. {both}.\n{step}"),
            false => format!(", and {step}. {both}"),
        };
    }
    Explanation { cause: Cause::Covered, mount, message, fix }
}

/// Explains that `mount` sends to no other mount. Returns `None` if it is shared.
fn not_shared(mount: Mount<'_>) -> Option<Explanation<'_>> {
    let (state, point) = (mount.propagation(), printable(mount.mount_point()));
    let (cause, message) = match state.master() {
        _ if state.is_shared() => return None,
        Some(_) => (Cause::Slave, format!("{mount} is a slave: it receives mounts and sends none")),
        None => (Cause::Private, format!("{point} is {state}, so it does not propagate mounts")),
    };
    Some(Explanation { cause, mount, message, fix: restart_with_rshared(mount) })
}

/// Explains why a mount at `path` cannot leave its namespace, if its own table proves that.
pub(super) fn from_one_table<'t>(holder: Mount<'t>, path: &Path) -> Option<Explanation<'t>> {
    let explanation = not_shared(holder)?;
    let was_intended =
        |mount: &Mount<'_>| mount.point() != holder.point() || mount.propagation().is_shared();
    Some(match covered_mounts(holder, path).into_iter().find(was_intended) {
        Some(mount) => covered(mount, holder, not_shared(mount)),
        None => explanation,
    })
}

/// Explains that a copy arrives in the receiver, but that no path leads to it.
pub(super) fn covered_on_arrival<'t>(copy: &AffectedMountPoint<'t>) -> Explanation<'t> {
    let (parent, path) = (copy.mount, printable(&copy.path));
    let mount =
        parent.covered_by().or(parent.child_toward(bytes::of(&copy.path))).unwrap_or(parent);
    let message = format!("it arrives in the receiver at {path}, but is covered there by {mount}");
    let fix = format!("in the receiver, unmount {}", printable(mount.mount_point()));
    Explanation { cause: Cause::Covered, mount, message, fix }
}

/// A mount at `path` of which no copy arrives in `receiver`.
pub(super) struct MissingCopy<'a, 't> {
    pub(super) predictor: &'a Predictor<'t>,
    pub(super) path: &'a Path,
    pub(super) receiver: &'t MountTable,
}

impl<'t> MissingCopy<'_, 't> {
    /// Explains it, given the mount that contains the path.
    pub(super) fn explain(&self, holder: Mount<'t>) -> Explanation<'t> {
        // A stack can be thousands of mounts deep, so only the likeliest few are tried.
        for mount in covered_mounts(holder, self.path).into_iter().take(8) {
            let prediction = self.predictor.copies_seen_by(mount, self.path, self.receiver);
            if prediction.mount_points_in(self.receiver).next().is_some() {
                return covered(mount, holder, None);
            }
            if mount.point() != holder.point() && self.counterpart(mount).is_some() {
                return covered(mount, holder, Some(self.not_connected(mount)));
            }
        }
        self.not_connected(holder)
    }

    /// Returns the receiver's mount that contains the directory which the path names in `mount`.
    fn counterpart(&self, mount: Mount<'_>) -> Option<Mount<'t>> {
        let (directory, master) =
            (mount.path_in_filesystem(self.path)?, mount.propagation().master());
        let same_filesystem = self.receiver.on_device(mount.device());
        same_filesystem.filter(|other| other.path_to(&directory).is_some()).max_by_key(|other| {
            let is_master = master.is_some() && other.propagation().peer_group() == master;
            (other.covered_by().is_none(), is_master, other.root().as_os_str().len())
        })
    }

    fn not_connected(&self, mount: Mount<'t>) -> Explanation<'t> {
        let (other, restart) = (self.counterpart(mount), restart_with_rshared(mount));
        if let Some(mut ours) = not_shared(mount) {
            if let Some(other) = other.filter(|other| !other.propagation().is_shared()) {
                ours.message += &format!(", and the receiver's {other} is not shared either");
                ours.fix = fix_for_each_direction(mount, other);
            }
            return ours;
        }
        let Some(other) = other else { return self.outside_root(mount) };
        if self.predictor.groups.sends(other, mount) {
            let message = format!(
                "{mount} is a slave of the receiver's {other}: it is shared only with its own \
                 peers and slaves, and sends nothing back"
            );
            return Explanation { cause: Cause::Slave, mount, message, fix: restart };
        }
        if other.propagation().is_private() {
            let message = format!("{mount} is shared, but the receiver's {other} receives nothing");
            let fix = fix_for_each_direction(mount, other);
            return Explanation { cause: Cause::Private, mount: other, message, fix };
        }
        let message = format!("{mount} is not in the peer group of the receiver's {other}");
        let fix = format!("{restart}; making a mount shared later only starts a new group");
        Explanation { cause: Cause::OtherPeerGroup, mount, message, fix }
    }

    fn outside_root(&self, mount: Mount<'t>) -> Explanation<'t> {
        let receivers = self.predictor.groups.receivers(mount).certain;
        let other = receivers.into_iter().find(|other| std::ptr::eq(other.table(), self.receiver));
        let message = match other {
            Some(other) => format!(
                "the receiver's {other} shows only {} of that filesystem, and {} is outside it",
                printable(other.root()),
                printable(&mount.path_in_filesystem(self.path).unwrap_or_default())
            ),
            None => format!(
                "{} is on {mount}, and is outside the root of every mount in the receiver",
                printable(self.path)
            ),
        };
        let fix =
            "mount under a directory that both sides have, or bind this one into the receiver";
        let mount = other.unwrap_or(mount);
        Explanation { cause: Cause::OutsideRoot, mount, message, fix: fix.to_owned() }
    }
}
