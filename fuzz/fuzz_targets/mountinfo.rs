//! Any table that parses is a forest, prints to text that reads the same, and agrees with itself
//! about which mounts a path leads to. The other forms that people paste give absolute mount points.
#![no_main]

use mountns::shared::PastedTable;
use mountns::{Mount, MountTable};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let table = match PastedTable::parse(text) {
        Ok(PastedTable::Whole(table) | PastedTable::Excerpt(table)) => table,
        Ok(PastedTable::List(list)) => {
            return assert!(list.iter().all(|mount| mount.mount_point().is_absolute()));
        }
        Err(_) => return,
    };
    assert_eq!(table.roots().flat_map(Mount::subtree).count(), table.len());

    let again = MountTable::parse(&table.to_masked_bytes()).expect("what we write must parse");
    assert_eq!(again.len(), table.len());
    for (one, other) in table.iter().zip(again.iter()) {
        let fields = |m: Mount<'_>| {
            let names = [m.root().as_os_str(), m.mount_point().as_os_str(), m.fs_type()];
            let numbers = (m.id(), m.parent_id(), m.device(), m.propagation(), m.propagate_from());
            (numbers, m.flags(), m.atime(), names.map(ToOwned::to_owned))
        };
        assert_eq!(fields(one), fields(other));
        if let Some(holder) = table.holding(one.mount_point()) {
            assert_eq!(holder.covered_by(), None, "a path leads into {holder:?}");
        }
        assert!(one.same_source().chain(one.peers()).all(|mount| mount != one));
    }
});
