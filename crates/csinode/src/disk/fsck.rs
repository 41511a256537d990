//! Checking a filesystem that is not mounted.

use std::io;

use mountns::shared::is_transient;
use nodekit_types::Outcome;
use nodekit_types::text::shell_word;
use rustix::io::Errno;
use rustix::mount::{FsOpenFlags, fsconfig_create, fsconfig_set_flag, fsconfig_set_string, fsopen};

use super::locked::LockedDisk;
use super::tool::Finished;
use crate::{Error, ErrorKind, FsType, Result, sys, wait};

/// What e2fsck prints after an I/O error. Its exit status then still means damage or a repair.
const IO_ERRORS: [&str; 5] = [
    "Input/output error",
    "No space left on device",
    "Error writing block",
    "Error reading block",
    "unable to set superblock flags",
];

impl LockedDisk<'_> {
    /// Runs the filesystem's checker, and returns `Changed` if that repaired it.
    pub(crate) fn fsck(&self, fs_type: FsType, extra_arg: Option<&str>) -> Result<Outcome> {
        let (name, args, manual_command): (_, &[&str], _) = match fs_type {
            FsType::Ext3 | FsType::Ext4 => ("e2fsck", &["-p"], "e2fsck"),
            FsType::Xfs => ("xfs_repair", &["-n"], "xfs_repair"),
            FsType::Btrfs => ("btrfs", &["check", "--readonly"], "btrfs check"),
        };
        let program = fs_type.tool(name)?.args(args).args(extra_arg).args([&self.path]);
        if fs_type.is_ext() && self.needs_recovery(fs_type)? {
            self.replay_journal(fs_type)?;
        }
        let finished = program.run(&self.file, self.deadline)?;
        self.require_no_io_error(fs_type, &finished)?;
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
        let problem = format!("has a damaged {fs_type} filesystem: {}", finished.summary());
        let fix =
            format!("back up the device, then run `{manual_command} {}`", shell_word(&self.path));
        Err(Error::precondition("filesystem-damaged", &self.path, &problem, &fix))
    }

    /// Makes the kernel replay the journal, by opening the filesystem without attaching it
    /// anywhere.
    ///
    /// e2fsck empties the journal even if the writes of its replay failed, which loses the data
    /// that was only in the journal. The kernel keeps the journal in that case.
    fn replay_journal(&self, fs_type: FsType) -> Result<()> {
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
            // If the filesystem is damaged or the caller may not mount, e2fsck has to do it.
            _ => return self.require_unclaimed(),
        };
        let what = format!("its journal could not be replayed, and was kept: {cause}");
        Err(self.io_failed(what).caused_by(&cause))
    }

    fn require_no_io_error(&self, fs_type: FsType, finished: &Finished) -> Result<()> {
        // The other checkers also print "Input/output error" for a block with a wrong checksum.
        let reports_io_error =
            fs_type.is_ext() && IO_ERRORS.iter().any(|it| finished.output.contains(it));
        // Our descriptor was opened before the checker's, so fsync reports its failed writes too.
        let cause = match self.file.sync_all() {
            Err(error) => error,
            Ok(()) if reports_io_error => io::Error::other(finished.summary()),
            Ok(()) => return Ok(()),
        };
        let error = self.io_failed(format!("its check did not finish: {cause}")).caused_by(&cause);
        if !fs_type.is_ext() || finished.code() == Some(0) {
            return Err(error);
        }
        // e2fsck may have marked the filesystem as clean although its repairs were lost.
        let tune = fs_type.tool("tune2fs").and_then(|tune| {
            let tune = tune.args(["-E", "force_fsck"]).args([&self.path]);
            tune.run(&self.file, wait::at_most(10, self.deadline))?.success()
        });
        Err(match tune {
            Ok(()) => error.leaving("The repair is incomplete, and the next check starts it again"),
            failed => error.unless_undone("The repair is incomplete: run `e2fsck -f`", failed),
        })
    }

    fn io_failed(&self, what: String) -> Error {
        let fix = "free space on the underlying storage, or restore the connection, then retry";
        let problem = format!("gave an I/O error, so {what}");
        Error::refusal(ErrorKind::Unavailable, "device-io-error", &self.path, problem, fix)
    }
}
