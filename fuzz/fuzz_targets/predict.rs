//! Predictions agree with one another on any tables, which are separated by a line of `=`.
#![no_main]

use mountns::{MountTable, Predictor, Verdict};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let tables = text.split(|byte| *byte == b'=').take(4).map(MountTable::parse);
    let Ok(tables) = tables.collect::<Result<Vec<_>, _>>() else { return };
    let predictor = Predictor::new(&tables);
    for (table, mount) in
        tables.iter().flat_map(|table| table.iter().take(8).map(move |m| (table, m)))
    {
        let path = mount.mount_point().join("new");
        let Ok(prediction) = predictor.mount(table, &path) else { continue };
        assert_eq!(Some(prediction.places()[0].mount()), table.holding(&path));
        let all = prediction.places().iter().chain(prediction.uncertain());
        let receivers: Vec<_> = all.map(|place| place.mount()).collect();
        assert!((1..receivers.len()).all(|n| !receivers[..n].contains(&receivers[n])));

        for receiver in &tables {
            let reach = predictor.reach(table, &path, receiver);
            assert_eq!(reach.verdict() == Verdict::Yes, reach.appears_at().len() > 0);
            assert_eq!(reach.verdict() == Verdict::Yes, reach.finding().is_none());
            assert_eq!(reach.verdict() == Verdict::No, reach.cause().is_some());
        }
        if table.reach_out(&path).verdict() == Verdict::No {
            assert_eq!(receivers.len(), 1);
        }
        if let Ok(removal) = predictor.unmount(table, mount.mount_point()) {
            let goes = |mount| removal.places().iter().any(|place| place.mount() == mount);
            assert!(table.holding(mount.mount_point()).unwrap().subtree().all(goes));
        }
    }
});
