//! Proving a device blank, and formatting it in a way that survives being killed.
//!
//! A mkfs that is killed leaves a device that is neither blank nor a filesystem, and so looks like
//! one with damaged data. To tell the two apart, a few sectors are marked before mkfs starts, where
//! it is unlikely to write. They are wiped before anything else can write to the device.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use nodekit_types::text::{printable, shell_word};

use super::locked::LockedDisk;
use super::program::Program;
use crate::{Contents, Error, ErrorKind, FsType, Result, sys};

/// How much of each end must be zero. Every signature that blkid knows lies within it.
const EDGE: u64 = (4 << 20) + 4096;
/// How many blocks between the ends are read too.
const SAMPLES: u64 = 64;
const SECTOR: usize = 512;

/// The mark for the sector at `offset`. It names its place, so that a copy elsewhere is not a mark.
fn mark(offset: u64) -> [u8; SECTOR] {
    let text = format!("csinode found this device blank and is formatting it; byte {offset}\n");
    let mut sector = [0; SECTOR];
    sector[..text.len()].copy_from_slice(text.as_bytes());
    sector
}

impl LockedDisk<'_> {
    pub(crate) fn contents(&self, deadline: Instant) -> Result<Contents> {
        self.drop_cache()?;
        match self.signature(deadline)? {
            Some(Contents::Filesystem(_)) if self.is_xfs_in_progress()? && self.is_marked()? => {
                return Ok(Contents::Unfinished);
            }
            Some(contents) => return Ok(contents),
            None => {}
        }
        if self.is_zeroed()? {
            return Ok(if self.is_marked()? { Contents::Unfinished } else { Contents::Blank });
        }
        let contents = match (self.is_marked()?, self.disk.blank_is_noise) {
            (true, _) => Contents::Unfinished,
            (false, true) => Contents::Blank,
            (false, false) => return Ok(Contents::Unknown),
        };
        // blkid also finds nothing where it cannot read. Those blocks have now been read.
        Ok(self.signature(deadline)?.unwrap_or(contents))
    }

    pub(super) fn fs_type(&self, deadline: Instant) -> Result<FsType> {
        match self.contents(deadline)? {
            Contents::Filesystem(name) => name.parse(),
            other => Err(self.refuse(&other, None)),
        }
    }

    /// Another node may have written since these pages were cached, or a write of ours have failed.
    fn drop_cache(&self) -> Result<()> {
        rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed)
            .map_err(|errno| Error::io("drop the cache of", &self.path, errno))
    }

    fn signature(&self, deadline: Instant) -> Result<Option<Contents>> {
        let blkid = Program::new("blkid", "util-linux")?.args(["-p", "-o", "export"]);
        let finished = blkid.args([&self.path]).run(&self.file, deadline)?;
        let value = |key: &str| {
            let mut lines = finished.output.lines();
            lines.find_map(|line| Some(line.strip_prefix(key)?.strip_prefix('=')?.to_owned()))
        };
        Ok(match (finished.code(), value("PTTYPE"), value("TYPE")) {
            (Some(0), Some(table), _) => Some(Contents::PartitionTable(table)),
            (Some(0), None, Some(name)) if value("USAGE").as_deref() == Some("filesystem") => {
                Some(Contents::Filesystem(name))
            }
            (Some(0), None, Some(name)) => Some(Contents::Other(name)),
            // An empty partition still has its entry in the disk's table to report.
            (Some(0), None, None) if value("PART_ENTRY_SCHEME").is_some() => None,
            (Some(2), ..) if finished.output.trim().is_empty() => None,
            (Some(8), ..) => Some(Contents::Unknown),
            _ => return Err(finished.failure()),
        })
    }

    /// Reads all that it looks at, so that a "no" also proves the device readable.
    fn is_zeroed(&self) -> Result<bool> {
        let edge = EDGE.min(self.size);
        let samples = (1..SAMPLES).map(|n| ((self.size / SAMPLES * n) & !4095, 4096));
        let places = [(0, edge), (self.size - edge, edge)].into_iter().chain(samples);
        let (zeros, mut buffer) = (vec![0; edge as usize], vec![0; edge as usize]);
        let mut is_zeroed = true;
        for (offset, length) in places {
            let part = &mut buffer[..length.min(self.size - offset) as usize];
            self.read_into(part, offset)?;
            is_zeroed &= *part == zeros[..part.len()];
        }
        Ok(is_zeroed)
    }

    /// Odd places, since filesystems put their structures at round ones. They do not depend on the
    /// size, which can change between a killed format and its retry.
    fn mark_places(&self) -> impl Iterator<Item = u64> {
        let places = [701, 3_677, 12_043, 25_931, 47_119].map(|block| block * 4096);
        let size = self.size;
        places.into_iter().filter(move |offset| offset + 4096 <= size)
    }

    fn marks(&self) -> Result<Vec<u64>> {
        let marked = |at| self.read(at).map(|it| (it == mark(at)).then_some(at)).transpose();
        self.mark_places().filter_map(marked).collect()
    }

    fn write_sectors(&self, sectors: &[(u64, [u8; SECTOR])]) -> Result<()> {
        let written = sys::with_own_descriptors(|| {
            let device = File::options().write(true).open(&self.path)?;
            sectors.iter().try_for_each(|(at, sector)| device.write_all_at(sector, *at))?;
            device.sync_all()
        });
        written.map_err(|error| Error::io("write to", &self.path, error))
    }

    pub(crate) fn has_marks(&self) -> Result<bool> {
        self.drop_cache()?;
        self.is_marked()
    }

    fn is_marked(&self) -> Result<bool> {
        Ok(!self.marks()?.is_empty())
    }

    /// Wipes the marks that are still there. Nothing has written to those sectors since they were
    /// made, so nothing is lost. No one may be writing to the device.
    pub(crate) fn wipe_marks(&self) -> Result<()> {
        let zeros: Vec<_> = self.marks()?.into_iter().map(|at| (at, [0; SECTOR])).collect();
        if zeros.is_empty() { Ok(()) } else { self.write_sectors(&zeros) }
    }

    /// Formats a device whose `contents` are blank or unfinished.
    pub(crate) fn format(
        &self,
        fs_type: FsType,
        contents: &Contents,
        deadline: Instant,
    ) -> Result<()> {
        let mkfs = fs_type.mkfs(*contents == Contents::Unfinished)?;
        let mkfs = mkfs.args(&self.disk.format_args).args([&self.path]);
        let marks: Vec<_> = self.mark_places().map(|at| (at, mark(at))).collect();
        let format = || {
            self.write_sectors(&marks)?;
            mkfs.run(&self.file, deadline)?.success()?;
            self.file.sync_all().map_err(|error| Error::io("write to", &self.path, error))?;
            self.wipe_marks()
        };
        format().map_err(|error| error.keeping("part of a format, which the next call finishes"))
    }

    /// The refusal to treat `contents` as a filesystem of the type `wanted`.
    pub(crate) fn refuse(&self, contents: &Contents, wanted: Option<&str>) -> Error {
        let device = shell_word(&self.path);
        let (code, fix) = match contents {
            Contents::Blank | Contents::Unfinished => {
                ("device-blank", "use it for writing once, which formats it".to_owned())
            }
            Contents::Filesystem(name) => {
                ("other-filesystem", format!("ask for {}", printable(name)))
            }
            _ => (
                "device-not-blank",
                format!(
                    "see what it holds with `wipefs {device}`; if none of it is needed, zero it"
                ),
            ),
        };
        let wanted = wanted.map_or("a filesystem".to_owned(), |name| printable(name).to_string());
        let fault = format!("holds {contents}, not {wanted}, and was left as it is");
        Error::refusal(ErrorKind::Precondition, code, &self.path, fault, fix)
    }
}
