//! Checking a filesystem that is not mounted.

use std::time::Instant;

use mountns::shared::is_transient;
use nodekit_types::Outcome;
use nodekit_types::text::shell_word;
use rustix::io::Errno;
use rustix::mount::{FsOpenFlags, fsconfig_create, fsconfig_set_flag, fsconfig_set_string, fsopen};

use super::locked::LockedDisk;
use super::program::Finished;
use crate::{Error, ErrorKind, FsType, Result, sys, wait};

/// What the checkers print when the device fails them. They still exit as for damage, or as after a
/// repair.
const IO_ERRORS: [&str; 5] = [
    "Input/output error",
    "No space left on device",
    "Error writing block",
    "Error reading block",
    "unable to set superblock flags",
];

impl LockedDisk<'_> {
    /// `Changed` if it was repaired.
    pub(crate) fn check(&self, fs_type: FsType, deadline: Instant) -> Result<Outcome> {
        self.check_with(fs_type, None, deadline)
    }

    pub(super) fn check_with(
        &self,
        fs_type: FsType,
        more: Option<&str>,
        deadline: Instant,
    ) -> Result<Outcome> {
        let (name, args, by_hand): (_, &[&str], _) = match fs_type {
            FsType::Ext3 | FsType::Ext4 => ("e2fsck", &["-p"], "e2fsck"),
            FsType::Xfs => ("xfs_repair", &["-n"], "xfs_repair"),
            FsType::Btrfs => ("btrfs", &["check", "--readonly"], "btrfs check"),
        };
        let program = fs_type.program(name)?.args(args).args(more).args([&self.path]);
        if fs_type.is_ext() && self.needs_recovery(fs_type)? {
            self.replay_journal(fs_type, deadline)?;
        }
        let finished = program.run(&self.file, deadline)?;
        self.require_no_io_error(fs_type, &finished, deadline)?;
        let is_damaged = match (fs_type.is_ext(), finished.code()) {
            (_, Some(0)) => return Ok(Outcome::Unchanged),
            (true, Some(1..=3)) => return Ok(Outcome::Changed),
            (true, Some(code)) => code & 4 != 0,
            (false, code) => code.is_some(),
            (true, None) => false,
        };
        if !is_damaged {
            return Err(finished.failure());
        }
        let fault = format!("holds {fs_type} that needs repair: {}", finished.summary());
        let fix =
            format!("take a copy of the device, then run `{by_hand} {}`", shell_word(&self.path));
        Err(Error::refusal(ErrorKind::Precondition, "filesystem-damaged", &self.path, fault, fix))
    }

    /// Has the kernel replay the journal, by opening the filesystem without mounting it anywhere.
    ///
    /// e2fsck empties the journal even when the writes of its replay have failed, and so loses what
    /// only the journal held. The kernel keeps it.
    fn replay_journal(&self, fs_type: FsType, deadline: Instant) -> Result<()> {
        let replayed = sys::with_own_descriptors(|| {
            let context = fsopen(fs_type.as_str(), FsOpenFlags::FSOPEN_CLOEXEC)?;
            fsconfig_set_string(&context, "source", &self.path)?;
            fsconfig_set_string(&context, "errors", "remount-ro")?;
            fsconfig_set_flag(&context, "ro")?;
            fsconfig_create(&context)
        });
        let cause = match (self.file.sync_all(), replayed) {
            (Err(error), _) => error,
            (_, Err(errno @ (Errno::IO | Errno::NOSPC | Errno::DQUOT))) => errno.into(),
            (_, Err(errno)) if is_transient(errno) || errno == Errno::BUSY => {
                return Err(Error::io("replay the journal of", &self.path, errno));
            }
            // Damage, or a caller that may not mount, leaves the work to e2fsck.
            _ => return self.require_unclaimed(deadline),
        };
        Err(self.io_failed(format!("its journal could not be replayed, and was kept: {cause}")))
    }

    fn require_no_io_error(
        &self,
        fs_type: FsType,
        finished: &Finished,
        deadline: Instant,
    ) -> Result<()> {
        // Our descriptor is older than the checker's, so it is told of each failed write as well.
        let cause = match self.file.sync_all() {
            Err(error) => error.to_string(),
            // The others say "Input/output error" of a block with a wrong checksum too.
            Ok(())
                if fs_type.is_ext() && IO_ERRORS.iter().any(|it| finished.output.contains(it)) =>
            {
                finished.summary()
            }
            Ok(()) => return Ok(()),
        };
        let error = self.io_failed(format!("its check did not finish: {cause}"));
        if !fs_type.is_ext() || finished.code() == Some(0) {
            return Err(error);
        }
        // It may have marked the filesystem as clean although its repairs were lost.
        let tune = fs_type.program("tune2fs").and_then(|tune| {
            let tune = tune.args(["-E", "force_fsck"]).args([&self.path]);
            tune.run(&self.file, wait::at_most(10, deadline))?.success()
        });
        Err(match tune {
            Ok(()) => error.keeping("part of a repair, which the next check begins again"),
            Err(also) => error.leaving("part of a repair; run `e2fsck -f`".to_owned(), also),
        })
    }

    fn io_failed(&self, what: String) -> Error {
        let fix = "make room on the storage under it, or restore the path to it, then call again";
        let fault = format!("gave an I/O error, so {what}");
        Error::refusal(ErrorKind::Unavailable, "device-io-error", &self.path, fault, fix)
    }
}
