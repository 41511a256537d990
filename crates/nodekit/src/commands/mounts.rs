//! `nodekit mounts`.

use anstyle::{AnsiColor, Style};
use csipath::ParsedPath;
use mountns::{Flags, Mount, MountTable};
use nodekit_types::text::printable;

use crate::input::TableSource;
use crate::output::{Output, Status};

/// Deeper mounts are not indented further, so that a stack of thousands prints in linear time.
const DEEPEST_INDENT: usize = 24;

/// Show a mount table as a tree, with its propagation
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  nodekit mounts\n  nodekit mounts 4242\n  nodekit mounts bug-report.mountinfo"
)]
pub struct Command {
    /// A process id, or a saved mountinfo file (- for standard input) [default: this process]
    #[arg(value_name = "NS")]
    namespace: Option<TableSource>,
}

#[derive(serde::Serialize)]
struct Row<'t> {
    #[serde(flatten)]
    mount: Mount<'t>,
    csi: Option<ParsedPath>,
}

/// Makes each row as it is written, so that a large table is not held twice.
struct Rows<'t>(&'t MountTable);

impl serde::Serialize for Rows<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let row = |mount| Row { mount, csi: csi_volume(self.0, mount) };
        serializer.collect_seq(self.0.iter().map(row))
    }
}

/// What the mount point says of a CSI volume.
fn csi_volume(table: &MountTable, mount: Mount<'_>) -> Option<ParsedPath> {
    csipath::parse_mount_point(mount.mount_point(), |path| table.mounted_at(path).is_some())
}

impl Command {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        let table =
            self.namespace.map_or_else(|| Ok(MountTable::current()?), |source| source.read())?;
        if out.is_json() {
            out.json(&Rows(&table));
        } else {
            print_tree(&table, out);
        }
        Ok(Status::Well)
    }
}

fn print_tree(table: &MountTable, out: &mut Output) {
    // From the root down to the last mount printed: each one, and how many children it has left.
    let mut branch: Vec<(Mount<'_>, usize)> = Vec::new();
    for mount in table.roots().flat_map(Mount::subtree) {
        while branch.pop_if(|(above, _)| Some(*above) != mount.parent()).is_some() {}
        if let Some(((_, left), above)) = branch.split_last_mut() {
            *left -= 1;
            for (_, left) in above.iter().take(DEEPEST_INDENT) {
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
    out.raw("  ").text(mount.fs_type()).raw(" ").text(mount.source());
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
