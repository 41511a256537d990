//! `nodekit mounts`.

mod partial;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anstyle::{AnsiColor, Style};
use csipath::ParsedPath;
use mountns::shared::{PastedTable, url_password};
use mountns::{Flags, Mount, MountTable};
use nodekit_types::text::printable;

use crate::input::TableSource;
use crate::output::{Output, Status};

/// Deeper mounts are not indented further, so that a stack of thousands prints in linear time.
const MAX_INDENT: usize = 24;

/// Show a mount table as a tree, with the propagation type of each mount
///
/// It also reads /proc/mounts, the output of `mount`, and excerpts with a line of dots. What those
/// cannot show is "unknown". Passwords in mount sources are masked.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nodekit mounts
  nodekit mounts 4242
  nodekit mounts bug-report.mountinfo
  mount | nodekit mounts -")]
pub struct Command {
    /// A process ID, a saved mount table, or - for standard input [default: this process]
    #[arg(value_name = "NS")]
    namespace: Option<TableSource>,
}

#[derive(serde::Serialize)]
struct Row<'t> {
    #[serde(flatten)]
    mount: Mount<'t>,
    csi: Option<ParsedPath>,
}

/// Builds each row as it is written, so that a large table is not in memory twice.
struct Rows<'t>(&'t MountTable);

impl serde::Serialize for Rows<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let row = |mount| Row { mount, csi: csi_volume(self.0, mount) };
        serializer.collect_seq(self.0.iter().map(row))
    }
}

/// Returns what the mount point says about its CSI volume, if it is a CSI path.
fn csi_volume(table: &MountTable, mount: Mount<'_>) -> Option<ParsedPath> {
    csipath::parse_mount_point(mount.mount_point(), |path| table.mounted_at(path).is_some())
}

impl Command {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        let table = match self.namespace {
            Some(source) => source.read_pasted()?,
            None => PastedTable::Whole(MountTable::current()?),
        };
        match &table {
            PastedTable::Whole(table) => out.json_or(&Rows(table), |out| print_tree(table, out)),
            PastedTable::Excerpt(table) => {
                out.json_or(&partial::ExcerptRows(table), |out| {
                    print_tree(table, out);
                    out.line("unknown: the mounts that were cut, and which of these they cover");
                });
            }
            PastedTable::List(mounts) => partial::print_list(mounts, out),
        }
        Ok(Status::Success)
    }
}

fn print_tree(table: &MountTable, out: &mut Output) {
    // The mounts from the root to the last one printed, each with its number of unprinted children.
    let mut branch: Vec<(Mount<'_>, usize)> = Vec::new();
    for mount in table.roots().flat_map(Mount::subtree) {
        while branch.pop_if(|(above, _)| Some(*above) != mount.parent()).is_some() {}
        if let Some(((_, left), above)) = branch.split_last_mut() {
            *left -= 1;
            for (_, left) in above.iter().take(MAX_INDENT) {
                out.raw(if *left > 0 { "│ " } else { "  " });
            }
            out.raw(if *left > 0 { "├─" } else { "└─" });
        }
        print_mount(table, mount, out);
        branch.push((mount, mount.children().count()));
    }
}

fn print_mount(table: &MountTable, mount: Mount<'_>, out: &mut Output) {
    let state = mount.propagation();
    let style = match (state.is_shared(), state.is_slave()) {
        (_, true) => AnsiColor::Yellow.on_default(),
        (true, _) => AnsiColor::Green.on_default(),
        _ => Style::new().dimmed(),
    };
    out.text(mount.mount_point()).raw("  ").styled(style, state);
    let source = url_password(mount.source().as_bytes());
    out.raw("  ").text(mount.fs_type()).raw(" ").text(OsStr::from_bytes(&source));
    if mount.root().as_os_str() != "/" {
        out.raw("[").text(mount.root()).raw("]");
    }
    if mount.flags().contains(Flags::READ_ONLY) {
        out.raw("  ro");
    }
    if let Some(cover) = mount.covered_by() {
        let (style, cover) = (AnsiColor::Red.on_default(), printable(cover.mount_point()));
        out.raw("  ").styled(style, format_args!("covered by {cover}"));
    }
    if let Some(volume) = csi_volume(table, mount) {
        out.raw("  ").styled(AnsiColor::Cyan.on_default(), format_args!("({volume})"));
    }
    out.raw("\n");
}
