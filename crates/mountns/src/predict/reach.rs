//! Whether a mount made in one namespace would appear in another.

use std::fmt;
use std::path::{Path, PathBuf};

use nodekit_types::text::printable;

use super::{Prediction, Predictor, explain};
use crate::{Finding, Mount, MountTable, Severity, Verdict, bytes};

/// Why a mount would not appear in another namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// A later mount hides the one that was meant to carry it, or hides the copy that arrives.
    Covered,
    /// The mount that holds the path, or its counterpart in the receiver, is private.
    Private,
    /// The mount that holds the path only receives from the other side.
    Slave,
    /// The two sides are in peer groups that are not connected.
    OtherPeerGroup,
    /// No mount in the receiver shows that directory.
    OutsideRoot,
}

impl Cause {
    pub(super) fn code(self) -> &'static str {
        match self {
            Self::Covered => "mount-covered",
            Self::Private => "mount-private",
            Self::Slave => "mount-slave",
            Self::OtherPeerGroup => "other-peer-group",
            Self::OutsideRoot => "outside-root",
        }
    }
}

/// Whether a mount would appear in another namespace: where, or else why not.
///
/// It serialises as `{verdict, appears_at, cause, fix, code, mount}`.
#[derive(Clone, Debug)]
pub struct Reach {
    verdict: Verdict,
    appears_at: Vec<PathBuf>,
    cause: Option<Cause>,
    finding: Option<Finding>,
}

impl Reach {
    fn yes(appears_at: Vec<PathBuf>) -> Self {
        Self { verdict: Verdict::Yes, appears_at, cause: None, finding: None }
    }

    fn no(fault: explain::Fault<'_>) -> Self {
        let finding = Finding::new(Severity::Error, fault.cause.code(), fault.message)
            .with_fix(fault.fix)
            .with_path(fault.mount.mount_point());
        let (cause, finding) = (Some(fault.cause), Some(finding));
        Self { verdict: Verdict::No, appears_at: Vec::new(), cause, finding }
    }

    fn unknown(message: String, fix: &str, path: &Path) -> Self {
        let finding = Finding::new(Severity::Warning, "reach-unknown", message);
        let finding = Some(finding.with_fix(fix).with_path(path));
        Self { verdict: Verdict::Unknown, appears_at: Vec::new(), cause: None, finding }
    }

    /// Yes, no, or unknown where the tables cannot settle it.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// The paths in the receiver that are sure to lead into the new mount.
    pub fn appears_at(&self) -> impl ExactSizeIterator<Item = &Path> {
        self.appears_at.iter().map(PathBuf::as_path)
    }

    /// For a no, the kind of fault.
    pub fn cause(&self) -> Option<Cause> {
        self.cause
    }

    /// For a no or an unknown, the reason and the fix. Its first path is the mount at fault.
    pub fn finding(&self) -> Option<&Finding> {
        self.finding.as_ref()
    }
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.verdict)?;
        for (number, path) in self.appears_at.iter().enumerate() {
            write!(f, "{}{}", if number == 0 { "it appears at " } else { ", " }, printable(path))?;
        }
        self.finding.iter().try_for_each(|finding| finding.fmt(f))
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Reach {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use nodekit_types::shared::{serialize_path, serialize_paths};
        use serde::ser::SerializeMap;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("verdict", &self.verdict)?;
        serialize_paths(&mut map, "appears_at", &self.appears_at)?;
        map.serialize_entry("cause", &self.finding().map(Finding::message))?;
        map.serialize_entry("fix", &self.finding().and_then(Finding::fix))?;
        map.serialize_entry("code", &self.finding().map(Finding::code))?;
        match self.finding().and_then(|finding| finding.paths().next()) {
            Some(path) => serialize_path(&mut map, "mount", path)?,
            None => map.serialize_entry("mount", &())?,
        }
        map.end()
    }
}

impl MountTable {
    /// Would a mount made at `path` in this table's namespace appear in `receiver`'s?
    ///
    /// The answer is unknown if it depends on a third namespace; [`Predictor::reach`] takes more.
    ///
    /// ```
    /// use mountns::{Cause, MountTable};
    ///
    /// let host = MountTable::parse(b"20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw")?;
    /// // Shared, but only onward: this is what `rshared` gives under a slave root.
    /// let plugin = MountTable::parse(b"90 80 8:1 /srv /csi rw shared:7 master:1 - ext4 /dev/sda1 rw")?;
    /// assert_eq!(plugin.reach("/csi/volume", &host).cause(), Some(Cause::Slave));
    /// # Ok::<(), mountns::Error>(())
    /// ```
    pub fn reach(&self, path: impl AsRef<Path>, receiver: &Self) -> Reach {
        Predictor::new([self, receiver]).reach(self, path, receiver)
    }

    /// Could a mount made at `path` leave this namespace at all?
    ///
    /// This is for a plugin that cannot see its host's table. The answer is no or unknown, never
    /// yes: that a mount is shared does not say with whom.
    pub fn reach_out(&self, path: impl AsRef<Path>) -> Reach {
        let predictor = Predictor::new([self]);
        let (holder, path) = match predictor.locate(self, path.as_ref()) {
            Ok(found) => found,
            Err(error) => return outside(&error, path.as_ref()),
        };
        match explain::alone(holder, &path) {
            Some(fault) => Reach::no(fault),
            None => {
                let message = format!(
                    "{} is held by {holder}, and only the receiver's table shows whether it has a \
                     peer there",
                    printable(&path)
                );
                Reach::unknown(message, "give the receiver's table too", holder.mount_point())
            }
        }
    }
}

fn outside(error: &crate::Error, path: &Path) -> Reach {
    let fix = "give an absolute path, and the whole table of a process that is not in a chroot";
    Reach::unknown(error.to_string(), fix, path)
}

/// The same mount in another table of its own namespace, perhaps read from another root.
fn itself_in<'t>(mount: Mount<'_>, table: &'t MountTable) -> Option<Mount<'t>> {
    let facts = |m: Mount<'_>| (m.parent_id(), m.device(), m.propagation());
    let ends_with = |long: &[u8], short: &[u8]| short == b"/" || long.ends_with(short);
    table.get(mount.id()).filter(|same| {
        facts(*same) == facts(mount)
            && same.root() == mount.root()
            && (ends_with(same.point(), mount.point()) || ends_with(mount.point(), same.point()))
    })
}

impl<'t> Predictor<'t> {
    /// Would a mount made at `path` in `table` appear in `receiver`? Both must be among its tables.
    pub fn reach(
        &self,
        table: &'t MountTable,
        path: impl AsRef<Path>,
        receiver: &'t MountTable,
    ) -> Reach {
        let (holder, path) = match self.locate(table, path.as_ref()) {
            Ok(found) => found,
            Err(error) => return outside(&error, path.as_ref()),
        };
        if receiver.is_empty() || !self.tables.iter().any(|other| std::ptr::eq(*other, receiver)) {
            let message = "the receiver's table is empty or was not given".to_owned();
            return Reach::unknown(message, "give the receiver's whole table", &path);
        }
        let prediction = self.copies_seen_by(holder, &path, receiver);
        let visible = prediction.places_in(receiver).filter(|place| place.visible == Verdict::Yes);
        let mut appears_at: Vec<_> = visible.map(|place| place.path.clone()).collect();
        if !appears_at.is_empty() {
            appears_at.sort_unstable();
            return Reach::yes(appears_at);
        }
        // An uncertain copy that would bury a sure one may be hidden itself.
        let in_doubt =
            prediction.places_in(receiver).any(|place| place.visible == Verdict::Unknown);
        let mut doubtful =
            prediction.uncertain.iter().filter(|place| in_doubt || place.visible != Verdict::No);
        if let Some(place) = doubtful.find(|place| std::ptr::eq(place.mount.table(), receiver)) {
            let message = format!(
                "the receiver's {} gets its mounts by way of a namespace whose table was not \
                 given, which may or may not receive from {holder}",
                place.mount
            );
            let fix = "give the tables of the other namespaces too";
            return Reach::unknown(message, fix, place.mount.mount_point());
        }
        Reach::no(explain::between(self, holder, &path, receiver, &prediction))
    }

    /// As `copies`, but from the receiver's side if both tables are of one namespace.
    pub(super) fn copies_seen_by(
        &self,
        holder: Mount<'t>,
        path: &Path,
        receiver: &'t MountTable,
    ) -> Prediction<'t> {
        let there = itself_in(holder, receiver).and_then(|same| {
            Some((same, bytes::join(same.point(), bytes::below(bytes::of(path), holder.point())?)))
        });
        match there {
            Some((same, path)) => self.copies(same, &path),
            None => self.copies(holder, path),
        }
    }
}
