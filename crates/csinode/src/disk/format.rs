//! Proving that a device is blank, and formatting it in a way that survives being killed.
//!
//! A killed mkfs leaves a device that is neither blank nor a filesystem, so it looks like damaged
//! user data. To tell the two apart, a few marker sectors are written before mkfs starts, at
//! offsets where it is unlikely to write. They are erased before anything else can write to the
//! device.

use std::fs::File;
use std::os::unix::fs::FileExt;

use nodekit_types::text::{printable, shell_word};

use super::locked::LockedDisk;
use super::tool::Tool;
use crate::{Contents, Error, FsType, Result, sys};

/// How many bytes at each end must be zero. Every signature that blkid knows lies within them.
const EDGE: u64 = (4 << 20) + 4096;
/// The device is divided into this many parts, and one block is read at each boundary.
const SAMPLES: u64 = 64;
const SECTOR: usize = 512;

/// Returns the marker for the sector at `offset`. It contains the offset, so that a copy elsewhere
/// is not a marker. Other releases read it, so the text must not change.
fn marker(offset: u64) -> [u8; SECTOR] {
    let text = format!("csinode found this device blank and is formatting it; byte {offset}\n");
    let mut sector = [0; SECTOR];
    sector[..text.len()].copy_from_slice(text.as_bytes());
    sector
}

impl LockedDisk<'_> {
    pub(crate) fn contents(&self) -> Result<Contents> {
        self.drop_cache()?;
        match self.signature()? {
            Some(Contents::Filesystem(_))
                if self.is_xfs_in_progress()? && self.has_markers()? =>
            {
                return Ok(Contents::Unfinished);
            }
            Some(contents) => return Ok(contents),
            None => {}
        }
        if self.is_zeroed()? {
            return Ok(if self.has_markers()? { Contents::Unfinished } else { Contents::Blank });
        }
        let contents = match (self.has_markers()?, self.disk.allow_nonzero_blank) {
            (true, _) => Contents::Unfinished,
            (false, true) => Contents::Blank,
            (false, false) => return Ok(Contents::Unknown),
        };
        // blkid also finds nothing if it cannot read. The blocks have now been read, so ask again.
        Ok(self.signature()?.unwrap_or(contents))
    }

    pub(super) fn fs_type(&self) -> Result<FsType> {
        match self.contents()? {
            Contents::Filesystem(name) => name.parse(),
            other => Err(self.refuse(&other, None)),
        }
    }

    /// Drops the device's page cache. It is stale if another node has written to the device, or if
    /// one of our writes failed.
    fn drop_cache(&self) -> Result<()> {
        rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed)
            .map_err(|errno| Error::io("drop the cache of", &self.path, errno))
    }

    fn signature(&self) -> Result<Option<Contents>> {
        let blkid = Tool::new("blkid", "util-linux")?.args(["-p", "-o", "export"]);
        let finished = blkid.args([&self.path]).run(&self.file, self.deadline)?;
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
            // For an empty partition, blkid still reports its entry in the partition table.
            (Some(0), None, None) if value("PART_ENTRY_SCHEME").is_some() => None,
            (Some(2), ..) if finished.output.trim().is_empty() => None,
            (Some(8), ..) => Some(Contents::Unknown),
            _ => return Err(finished.failure()),
        })
    }

    /// Whether the sampled ranges are all zeros. It never stops early, so that `false` also proves
    /// that the device is readable.
    fn is_zeroed(&self) -> Result<bool> {
        let edge = EDGE.min(self.size);
        let samples = (1..SAMPLES).map(|n| ((self.size / SAMPLES * n) & !4095, 4096));
        let ranges = [(0, edge), (self.size - edge, edge)].into_iter().chain(samples);
        let (zeros, mut buffer) = (vec![0; edge as usize], vec![0; edge as usize]);
        let mut is_zeroed = true;
        for (offset, length) in ranges {
            let part = &mut buffer[..length.min(self.size - offset) as usize];
            self.read_into(part, offset)?;
            is_zeroed &= *part == zeros[..part.len()];
        }
        Ok(is_zeroed)
    }

    /// Returns irregular offsets, because filesystems put their structures at round ones. They do
    /// not depend on the device's size, which can change between a killed format and its retry.
    fn marker_offsets(&self) -> impl Iterator<Item = u64> {
        let ranges = [701, 3_677, 12_043, 25_931, 47_119].map(|block| block * 4096);
        let size = self.size;
        ranges.into_iter().filter(move |offset| offset + 4096 <= size)
    }

    fn markers(&self) -> Result<Vec<u64>> {
        let mut found = Vec::new();
        for offset in self.marker_offsets() {
            if self.read(offset)? == marker(offset) {
                found.push(offset);
            }
        }
        Ok(found)
    }

    fn write_sectors(&self, sectors: &[(u64, [u8; SECTOR])]) -> Result<()> {
        let written = sys::with_own_descriptors(|| {
            let device = File::options().write(true).open(&self.path)?;
            sectors.iter().try_for_each(|(at, sector)| device.write_all_at(sector, *at))?;
            device.sync_all()
        });
        written.map_err(|error| Error::io("write to", &self.path, error))
    }

    pub(crate) fn has_markers_on_disk(&self) -> Result<bool> {
        self.drop_cache()?;
        self.has_markers()
    }

    fn has_markers(&self) -> Result<bool> {
        Ok(!self.markers()?.is_empty())
    }

    /// Erases the remaining markers. Nothing has overwritten those sectors, so no data is lost.
    /// Nobody may be writing to the device.
    pub(crate) fn erase_markers(&self) -> Result<()> {
        let zeros: Vec<_> = self.markers()?.into_iter().map(|at| (at, [0; SECTOR])).collect();
        if zeros.is_empty() { Ok(()) } else { self.write_sectors(&zeros) }
    }

    /// Formats a device whose `contents` are blank or unfinished.
    pub(crate) fn format(&self, fs_type: FsType, contents: &Contents) -> Result<()> {
        let mkfs = fs_type.mkfs(*contents == Contents::Unfinished)?;
        let mkfs = mkfs.args(&self.disk.format_args).args([&self.path]);
        let _place =
            self.disk.format_limit.as_ref().map(|it| it.enter(self.deadline)).transpose()?;
        let markers: Vec<_> = self.marker_offsets().map(|at| (at, marker(at))).collect();
        let format = || {
            self.write_sectors(&markers)?;
            mkfs.run(&self.file, self.deadline)?.success()?;
            self.file.sync_all().map_err(|error| Error::io("write to", &self.path, error))?;
            self.erase_markers()
        };
        format().map_err(|error| error.leaving("The format is unfinished, and a retry redoes it"))
    }

    /// Returns the error for a device that has `contents` and not the filesystem `wanted`.
    pub(crate) fn refuse(&self, contents: &Contents, wanted: Option<&str>) -> Error {
        let device = shell_word(&self.path);
        let (code, fix) = match contents {
            Contents::Blank | Contents::Unfinished => {
                ("device-blank", "mount the volume writable once, which formats it".to_owned())
            }
            Contents::Filesystem(name) => {
                ("other-filesystem", format!("set fs_type to {}", printable(name)))
            }
            _ => {
                let fix =
                    format!("inspect it with `wipefs {device}`; if it can be erased, zero it");
                ("device-not-blank", fix)
            }
        };
        let wanted = printable(wanted.unwrap_or("a filesystem"));
        let problem = format!("contains {contents}, not {wanted}, and was not changed");
        Error::precondition(code, &self.path, &problem, &fix)
    }
}
