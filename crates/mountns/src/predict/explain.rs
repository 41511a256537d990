//! Naming the mount at fault when a mount will not reach a receiver, and the fix.

use std::path::Path;

use nodekit_types::text::{printable, shell_word};

use super::{Cause, Prediction, Predictor};
use crate::{Mount, MountTable, bytes};

pub(super) struct Fault<'t> {
    pub(super) cause: Cause,
    pub(super) mount: Mount<'t>,
    pub(super) message: String,
    pub(super) fix: String,
}

/// A link to the outside that was cut when the namespace was made cannot be restored from inside.
fn rebind_shared(mount: Mount<'_>) -> String {
    format!(
        "start the container again with {} bound rshared (Bidirectional) and rootfsPropagation \
         shared, and with rprivate on its other binds",
        printable(mount.mount_point())
    )
}

/// The covered mounts that `path` would be in but for `holder`, the deepest first.
fn hidden_by<'t>(holder: Mount<'t>, path: &Path) -> Vec<Mount<'t>> {
    let on_the_way = |mount: &Mount<'_>| {
        mount.point().len() >= holder.point().len()
            && bytes::below(bytes::of(path), mount.point()).is_some()
            && mount.covered_by().is_some()
    };
    let mut hidden: Vec<_> = holder.table().iter().rev().filter(on_the_way).collect();
    hidden.sort_by_key(|mount| std::cmp::Reverse(mount.point().len()));
    hidden
}

/// `more` is what would still be wrong if `hidden` were not covered.
fn covered<'t>(hidden: Mount<'t>, holder: Mount<'t>, more: Option<Fault<'t>>) -> Fault<'t> {
    let cover = hidden.covered_by().unwrap_or(holder);
    let (under, over) = (printable(hidden.mount_point()), printable(cover.mount_point()));
    let mut message = format!("{under} is covered by the later mount {over}");
    let mut fix = match hidden.point() == cover.point() {
        true => format!("remove the upper of the mounts on {over}"),
        false => format!("mount {over} before {under}"),
    };
    if let Some(more) = more {
        message += &format!(", and would not pass mounts on even if it were not: {}", more.message);
        fix += &format!(
            ", and {}. Either step alone lets a workload write to the node's disk",
            more.fix
        );
    }
    Fault { cause: Cause::Covered, mount: hidden, message, fix }
}

/// The fault of a mount that sends to no one.
fn not_shared(mount: Mount<'_>) -> Option<Fault<'_>> {
    let (state, point) = (mount.propagation(), printable(mount.mount_point()));
    let (cause, message) = match state.master() {
        _ if state.is_shared() => return None,
        Some(_) => (Cause::Slave, format!("{mount} is a slave: it receives mounts and sends none")),
        None => (
            Cause::Private,
            format!("{point} is {state}, so mounts under it stay where they are made"),
        ),
    };
    Some(Fault { cause, mount, message, fix: rebind_shared(mount) })
}

/// What one table alone proves.
pub(super) fn alone<'t>(holder: Mount<'t>, path: &Path) -> Option<Fault<'t>> {
    let fault = not_shared(holder)?;
    let meant =
        |mount: &Mount<'_>| mount.point() != holder.point() || mount.propagation().is_shared();
    Some(match hidden_by(holder, path).into_iter().find(meant) {
        Some(hidden) => covered(hidden, holder, not_shared(hidden)),
        None => fault,
    })
}

pub(super) fn between<'t>(
    predictor: &Predictor<'t>,
    holder: Mount<'t>,
    path: &Path,
    receiver: &'t MountTable,
    prediction: &Prediction<'t>,
) -> Fault<'t> {
    if let Some(fault) = arrives_hidden(prediction, receiver) {
        return fault;
    }
    // A stack can be thousands deep, so only the likeliest few are tried.
    for hidden in hidden_by(holder, path).into_iter().take(8) {
        let prediction = predictor.copies_seen_by(hidden, path, receiver);
        if prediction.places_in(receiver).next().is_some() {
            return covered(hidden, holder, None);
        }
        if hidden.point() != holder.point() && counterpart(hidden, path, receiver).is_some() {
            return covered(hidden, holder, Some(unconnected(predictor, hidden, path, receiver)));
        }
    }
    unconnected(predictor, holder, path, receiver)
}

fn arrives_hidden<'t>(prediction: &Prediction<'t>, receiver: &'t MountTable) -> Option<Fault<'t>> {
    let place = prediction.places_in(receiver).next()?;
    let in_the_way = place.mount.child_toward(bytes::of(&place.path));
    let cover = place.mount.covered_by().or(in_the_way).unwrap_or(place.mount);
    Some(Fault {
        cause: Cause::Covered,
        mount: cover,
        message: format!(
            "it arrives in the receiver at {}, but is covered there by {cover}",
            printable(&place.path)
        ),
        fix: format!("in the receiver, unmount {}", printable(cover.mount_point())),
    })
}

/// The receiver's mount that shows the directory which `path` names in `mount`.
fn counterpart<'t>(mount: Mount<'_>, path: &Path, receiver: &'t MountTable) -> Option<Mount<'t>> {
    let spot = mount.path_in_filesystem(path)?;
    let showing = receiver.on_device(mount.device()).filter(|other| other.path_to(&spot).is_some());
    let master = mount.propagation().master();
    showing.max_by_key(|other| {
        let feeds = master.is_some() && other.propagation().peer_group() == master;
        (other.covered_by().is_none(), feeds, other.root().as_os_str().len())
    })
}

fn unconnected<'t>(
    predictor: &Predictor<'t>,
    mount: Mount<'t>,
    path: &Path,
    receiver: &'t MountTable,
) -> Fault<'t> {
    let other = counterpart(mount, path, receiver);
    let share_theirs = |other: Mount<'_>| {
        format!("run `mount --make-shared {}` in the receiver", shell_word(other.mount_point()))
    };
    if let Some(mut fault) = not_shared(mount) {
        if let Some(other) = other.filter(|other| !other.propagation().is_shared()) {
            fault.message += &format!(", and the receiver's {other} is not shared either");
            fault.fix = format!(
                "if the receiver is the host, {}, then {}; if it is the container, run `mount \
                 --make-shared {}` here and start it again with that bind rslave",
                share_theirs(other),
                fault.fix,
                shell_word(mount.mount_point())
            );
        }
        return fault;
    }
    let Some(other) = other else { return outside_root(predictor, mount, path, receiver) };
    let feeds = mount.propagation().peer_group().zip(other.propagation().peer_group());
    if feeds.is_some_and(|(ours, theirs)| predictor.groups.upstream(ours).0.contains(&theirs)) {
        let message = format!(
            "{mount} is a slave of the receiver's {other}: it is shared only onward, and sends \
             nothing back"
        );
        return Fault { cause: Cause::Slave, mount, message, fix: rebind_shared(mount) };
    }
    if other.propagation().is_private() {
        let message = format!("{mount} is shared, but the receiver's {other} receives nothing");
        let fix = format!(
            "if the receiver is the container, start it again with {} bound rslave \
             (HostToContainer) or rshared; if it is the host, {}, then {}",
            printable(other.mount_point()),
            share_theirs(other),
            rebind_shared(mount)
        );
        return Fault { cause: Cause::Private, mount: other, message, fix };
    }
    let message = format!("{mount} is in another peer group than the receiver's {other}");
    let fix =
        format!("{}; making a mount shared later only starts a new group", rebind_shared(mount));
    Fault { cause: Cause::OtherPeerGroup, mount, message, fix }
}

fn outside_root<'t>(
    predictor: &Predictor<'t>,
    mount: Mount<'t>,
    path: &Path,
    receiver: &'t MountTable,
) -> Fault<'t> {
    let audience = predictor.audience(mount).sure;
    let narrow = audience.into_iter().find(|other| std::ptr::eq(other.table(), receiver));
    let spot = mount.path_in_filesystem(path).unwrap_or_default();
    let message = match narrow {
        Some(other) => format!(
            "the receiver's {other} shows only {} of that filesystem, and {} is outside its root",
            printable(other.root()),
            printable(&spot)
        ),
        None => format!(
            "{} is on {mount}, and that directory is outside the root of every mount in the receiver",
            printable(path)
        ),
    };
    let fix = "mount under a directory that both sides have, or bind this one into the receiver";
    Fault {
        cause: Cause::OutsideRoot,
        mount: narrow.unwrap_or(mount),
        message,
        fix: fix.to_owned(),
    }
}
