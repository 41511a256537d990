//! Finding volumes whose server or daemon has died, and staging them again.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::mpsc;
use std::time::Instant;

use nodekit_types::Report;
use nodekit_types::text::printable;

use super::service::Node;
use crate::machine::interface::{Condition, MountJob, TopMount};
use crate::{Driver, Error, ErrorKind, Request, Result};

impl<D: Driver> Node<D> {
    /// Lists the plugin's volumes that have a broken or hung mount, with a finding for each mount.
    /// Call it at startup: the FUSE daemons of the previous plugin container died with it.
    ///
    /// The node keeps no list of volumes. `volume_of` gets the source and the mount point of each
    /// mount in this namespace, and returns the volume ID if the mount is one of this plugin's. No
    /// other mount is examined. A mount that cannot be examined is listed as unchecked.
    ///
    /// ```no_run
    /// # fn example(node: csinode::Node<impl csinode::Driver>, deadline: std::time::Instant) -> csinode::Result<()> {
    /// let broken = node.broken_volumes(deadline, |source, _| {
    ///     Some(source.to_str()?.strip_prefix("filer:/volumes/")?.to_owned())
    /// })?;
    /// for (volume_id, report) in broken {
    ///     eprint!("{volume_id}: {report}");
    /// }
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if the mount table cannot be read, and with [`ErrorKind::TimedOut`] if a server blocks
    /// a lookup past the deadline.
    pub fn broken_volumes(
        &self,
        deadline: Instant,
        volume_of: impl Fn(&OsStr, &Path) -> Option<String>,
    ) -> Result<BTreeMap<String, Report>> {
        let listed = self.machine.listed_mounts()?.into_iter();
        let ours: Vec<_> =
            listed.filter_map(|(source, path)| Some((volume_of(&source, &path)?, path))).collect();
        let (machine, (sender, receiver)) = (self.machine.clone(), mpsc::channel());
        let examine = move || {
            let mut reports = BTreeMap::<_, Report>::new();
            for (id, path) in ours {
                match machine.condition(&path, deadline).map(|it| it.finding(&path)) {
                    Ok(None) => {}
                    Ok(Some(finding)) => reports.entry(id).or_default().push(finding),
                    Err(error) => {
                        let what = format!("the mount at {}: {error}", printable(&path));
                        reports.entry(id).or_default().push_unchecked(what);
                    }
                }
            }
            let _ = sender.send(reports);
        };
        let due = deadline.checked_add(super::call::GRACE).unwrap_or(deadline);
        self.machine.run_with_deadline(due, Box::new(examine))?;
        let message = "the deadline passed while looking for broken volumes";
        receiver.try_recv().map_err(|_| Error::new(ErrorKind::TimedOut, message))
    }

    /// Returns the request with which a publish replaces the broken mount `staged`, if it may.
    pub(super) fn request_to_restage(
        &self,
        publish: &MountJob<'_>,
        staged: &TopMount,
        condition: &Condition,
    ) -> Result<Option<Request>> {
        if publish.request.is_block() || !self.machine.has_lost_its_server(&staged.mount_point)? {
            return Ok(None);
        }
        let Some(request) = self.driver.restage(publish.request, publish.deadline)? else {
            let why = "The driver does not stage it again from this publish (`Driver::restage`)";
            let refusal = condition.require_healthy(&staged.mount_point);
            return refusal.map(|()| None).map_err(|error| error.and(why));
        };
        if request.volume_id() != publish.request.volume_id() {
            return Err(Error::new(ErrorKind::Other, "the driver asked to stage another volume"));
        }
        // The other targets need the access that they had, whatever this one asks for.
        let request = request.read_only(staged.is_read_only);
        Ok((request.is_read_only() == staged.is_read_only).then_some(request))
    }
}
