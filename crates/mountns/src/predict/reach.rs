//! Answers whether a mount made in one namespace would appear in another.

use std::fmt;
use std::path::{Path, PathBuf};

use nodekit_types::text::printable;

use super::explain::{self, Cause, Explanation, MissingCopy};
use super::predictor::Predictor;
use crate::{Finding, MountTable, Severity, Verdict};

/// Says whether a mount would appear in another namespace, and either where or why not.
///
/// It serialises as `{verdict, appears_at, cause, fix, code, mount}`.
///
/// ```
/// use mountns::{MountTable, Verdict};
///
/// let host = MountTable::parse(b"20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw")?;
/// let plugin = MountTable::parse(b"90 80 8:1 /srv /csi rw shared:1 - ext4 /dev/sda1 rw")?;
/// let reach = plugin.reach("/csi/volume", &host);
/// assert_eq!(reach.verdict(), Verdict::Yes);
/// assert_eq!(reach.to_string(), "yes: it appears at /srv/volume");
/// # Ok::<(), mountns::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Reach {
    verdict: Verdict,
    appears_at: Vec<PathBuf>,
    cause: Option<Cause>,
    finding: Option<Finding>,
}

impl Reach {
    fn no(Explanation { cause, mount, message, fix }: Explanation<'_>) -> Self {
        let code = match cause {
            Cause::Covered => "mount-covered",
            Cause::Private => "mount-private",
            Cause::Slave => "mount-slave",
            Cause::OtherPeerGroup => "other-peer-group",
            Cause::OutsideRoot => "outside-root",
        };
        let finding = Finding::new(Severity::Error, code, message);
        let finding = Some(finding.with_fix(fix).with_path(mount.mount_point()));
        Self { verdict: Verdict::No, appears_at: Vec::new(), cause: Some(cause), finding }
    }

    fn unknown(message: String, fix: &str, path: &Path) -> Self {
        let finding = Finding::new(Severity::Warning, "reach-unknown", message);
        let finding = Some(finding.with_fix(fix).with_path(path));
        Self { verdict: Verdict::Unknown, appears_at: Vec::new(), cause: None, finding }
    }

    fn outside_table(error: &crate::Error, path: &Path) -> Self {
        let fix = "give an absolute path, and the whole table of a process that is not in a chroot";
        Self::unknown(error.to_string(), fix, path)
    }

    /// Returns whether the mount would appear. It is unknown if the tables cannot decide that.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Returns the paths in the receiver that are certain to lead into the new mount.
    pub fn appears_at(&self) -> impl ExactSizeIterator<Item = &Path> {
        self.appears_at.iter().map(PathBuf::as_path)
    }

    /// Returns the kind of fault, if the verdict is no.
    pub fn cause(&self) -> Option<Cause> {
        self.cause
    }

    /// Returns the reason and the fix, if the verdict is no or unknown.
    ///
    /// The finding's first path is the mount point of the mount at fault.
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
        self.finding.as_ref().map_or(Ok(()), |finding| finding.fmt(f))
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
    /// Predicts whether a mount made at `path` in this table's namespace would appear in `receiver`.
    ///
    /// The answer is unknown if it depends on a third namespace. [`Predictor::reach`] accepts more
    /// tables.
    ///
    /// ```
    /// use mountns::{Cause, MountTable};
    ///
    /// let host = MountTable::parse(b"20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw")?;
    /// // An `rshared` bind under a slave root is shared, but is still a slave of the host.
    /// let plugin = MountTable::parse(b"90 80 8:1 /srv /csi rw shared:7 master:1 - ext4 /dev/sda1 rw")?;
    /// assert_eq!(plugin.reach("/csi/volume", &host).cause(), Some(Cause::Slave));
    /// # Ok::<(), mountns::Error>(())
    /// ```
    pub fn reach(&self, path: impl AsRef<Path>, receiver: &Self) -> Reach {
        Predictor::new([self, receiver]).reach(self, path, receiver)
    }

    /// Predicts whether a mount made at `path` could leave this table's namespace at all.
    ///
    /// This is for a plugin that cannot read its host's table. The answer is no or unknown, and
    /// never yes, because one table does not show where a shared mount has peers.
    ///
    /// ```
    /// use mountns::{MountTable, Verdict};
    ///
    /// let plugin = MountTable::parse(b"90 80 8:1 /srv /csi rw master:1 - ext4 /dev/sda1 rw")?;
    /// assert_eq!(plugin.reach_out("/csi/volume").verdict(), Verdict::No);
    /// # Ok::<(), mountns::Error>(())
    /// ```
    pub fn reach_out(&self, path: impl AsRef<Path>) -> Reach {
        let (holder, path) = match Predictor::new([self]).locate(self, path.as_ref()) {
            Ok(found) => found,
            Err(error) => return Reach::outside_table(&error, path.as_ref()),
        };
        if let Some(explanation) = explain::from_one_table(holder, &path) {
            return Reach::no(explanation);
        }
        let message = format!(
            "{} is on {holder}, and only the receiver's table shows whether that has a peer there",
            printable(&path)
        );
        Reach::unknown(message, "give the receiver's table too", holder.mount_point())
    }
}

impl<'t> Predictor<'t> {
    /// Predicts whether a mount made at `path` in `table` would appear in `receiver`.
    ///
    /// The answer is unknown unless both are among the predictor's tables.
    ///
    /// ```
    /// use mountns::{MountTable, Predictor, Verdict};
    ///
    /// let host = MountTable::parse(b"20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw")?;
    /// let outer = MountTable::parse(b"50 40 8:1 /srv /srv rw shared:7 master:1 - ext4 /dev/sda1 rw")?;
    /// let inner = MountTable::parse(b"90 80 8:1 /srv /data rw master:7 - ext4 /dev/sda1 rw")?;
    /// let reach = Predictor::new([&host, &outer, &inner]).reach(&host, "/srv/volume", &inner);
    /// assert_eq!(reach.verdict(), Verdict::Yes);
    /// # Ok::<(), mountns::Error>(())
    /// ```
    pub fn reach(
        &self,
        table: &'t MountTable,
        path: impl AsRef<Path>,
        receiver: &'t MountTable,
    ) -> Reach {
        let (holder, path) = match self.locate(table, path.as_ref()) {
            Ok(found) => found,
            Err(error) => return Reach::outside_table(&error, path.as_ref()),
        };
        if receiver.is_empty() || !self.has_table(receiver) {
            let message = "the receiver's table is empty or was not given".to_owned();
            return Reach::unknown(message, "give the receiver's whole table", &path);
        }
        let prediction = self.copies_seen_by(holder, &path, receiver);
        let copies = || prediction.mount_points_in(receiver);
        let visible = copies().filter(|copy| copy.visible == Verdict::Yes);
        let mut appears_at: Vec<_> = visible.map(|copy| copy.path.clone()).collect();
        if !appears_at.is_empty() {
            appears_at.sort_unstable();
            return Reach { verdict: Verdict::Yes, appears_at, cause: None, finding: None };
        }
        // An uncertain copy that is covered itself still matters if it would cover a certain one.
        let may_be_covered = copies().any(|copy| copy.visible == Verdict::Unknown);
        let mut uncertain = prediction
            .uncertain
            .iter()
            .filter(|copy| may_be_covered || copy.visible != Verdict::No);
        if let Some(copy) = uncertain.find(|copy| std::ptr::eq(copy.mount.table(), receiver)) {
            let message = format!(
                "the receiver's {} gets its mounts through a namespace whose table was not given, \
                 which may or may not receive from {holder}",
                copy.mount
            );
            let fix = "give the tables of the other namespaces too";
            return Reach::unknown(message, fix, copy.mount.mount_point());
        }
        Reach::no(match copies().next() {
            Some(copy) => explain::covered_on_arrival(copy),
            None => MissingCopy { predictor: self, path: &path, receiver }.explain(holder),
        })
    }
}
