//! Prints the tables that show less than mountinfo does, with "unknown" for the rest.

use std::collections::HashSet;
use std::path::Path;

use anstyle::{AnsiColor, Style};
use csipath::{ParsedPath, parse_mount_point};
use mountns::MountTable;
use mountns::shared::ListedMount;
use nodekit_types::shared::serialize_path;
use serde::ser::{Error, SerializeMap, SerializeSeq};
use serde::{Serialize, Serializer};

use crate::output::Output;

const UNKNOWN: &str = "unknown";

/// The fields of a row of mountinfo that `/proc/mounts` and `mount` lack.
const NOT_LISTED: [&str; 9] = [
    "id",
    "parent",
    "root",
    "shared",
    "master",
    "propagate_from",
    "unbindable",
    "device",
    "covered_by",
];

#[derive(Serialize)]
#[serde(untagged)]
enum Volume {
    Known(Option<Box<ParsedPath>>),
    Unknown(&'static str),
}

/// A `subPath` is a CSI volume's if that volume's target is mounted, and its line may be missing.
fn volume(mount_point: &Path, is_listed: impl FnMut(&Path) -> bool) -> Volume {
    match parse_mount_point(mount_point, is_listed) {
        None if parse_mount_point(mount_point, |_| true).is_some() => Volume::Unknown(UNKNOWN),
        known => Volume::Known(known.map(Box::new)),
    }
}

/// The rows of an excerpt, in which no mount is known to be uncovered.
pub struct ExcerptRows<'t>(pub &'t MountTable);

impl Serialize for ExcerptRows<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut rows = serializer.serialize_seq(None)?;
        for mount in self.0.iter() {
            let mut row = serde_json::to_value(mount).map_err(Error::custom)?;
            if mount.covered_by().is_none() {
                row["covered_by"] = UNKNOWN.into();
            }
            let csi = volume(mount.mount_point(), |path| self.0.mounted_at(path).is_some());
            row["csi"] = serde_json::to_value(csi).map_err(Error::custom)?;
            rows.serialize_element(&row)?;
        }
        rows.end()
    }
}

struct ListRow<'t>(&'t ListedMount, Volume);

impl Serialize for ListRow<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        serialize_path(&mut map, "mount_point", self.0.mount_point())?;
        serialize_path(&mut map, "fs_type", self.0.fs_type())?;
        serialize_path(&mut map, "source", self.0.source())?;
        map.serialize_entry("flags", self.0.flags())?;
        NOT_LISTED.iter().try_for_each(|field| map.serialize_entry(field, UNKNOWN))?;
        map.serialize_entry("csi", &self.1)?;
        map.end()
    }
}

struct ListRows<'t>(&'t [ListedMount]);

impl ListRows<'_> {
    fn rows(&self) -> impl Iterator<Item = ListRow<'_>> {
        let points: HashSet<_> = self.0.iter().map(ListedMount::mount_point).collect();
        self.0.iter().map(move |it| ListRow(it, volume(it.mount_point(), |at| points.contains(at))))
    }
}

impl Serialize for ListRows<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.rows())
    }
}

/// Prints the mounts in their order. Which is attached to which is not known, so there is no tree.
pub fn print_list(mounts: &[ListedMount], out: &mut Output) {
    let list = ListRows(mounts);
    out.json_or(&list, |out| {
        let mut seen = HashSet::new();
        for ListRow(mount, volume) in list.rows() {
            out.text(mount.mount_point()).raw("  ").styled(Style::new().dimmed(), UNKNOWN);
            out.raw("  ").text(mount.fs_type()).raw(" ").text(mount.source());
            if mount.flags().starts_with("ro") {
                out.raw("  ro");
            }
            if !seen.insert(mount.mount_point()) {
                out.raw("  ").styled(AnsiColor::Red.on_default(), "same mount point as above");
            }
            if let Volume::Known(Some(volume)) = volume {
                out.raw("  ").styled(AnsiColor::Cyan.on_default(), format_args!("({volume})"));
            }
            out.raw("\n");
        }
        out.line(
            "unknown: propagation, the source directories of binds, and which mount covers which. \
             /proc/PID/mountinfo shows them",
        );
    });
}
