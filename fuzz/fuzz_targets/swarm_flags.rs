//! Flags, one on each line, that give a volume are written back as flags that give the same one.
#![no_main]

use csiswarm::Volume;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let printed = match Volume::from_flags(text.lines()) {
        Ok((volume, _)) => {
            assert_eq!(Volume::from_flags(volume.to_flags().unwrap()).unwrap().0, volume);
            serde_json::from_str::<serde_json::Value>(&volume.to_body()).unwrap();
            volume.to_command()
        }
        Err(error) => error.to_string(),
    };
    assert!(!printed.contains(char::is_control), "{printed:?}");
});
