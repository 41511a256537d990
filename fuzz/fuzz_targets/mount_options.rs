//! Options print as they were written, a value stays one value, and a password never prints.
#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use mountns::Options;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let text = OsStr::from_bytes(text);
    if let Ok(options) = Options::parse(text) {
        assert_eq!(options.expose(), text);
        // Joining lists must not merge or split an option.
        let joined = options.clone().then(Options::parse("last").unwrap());
        assert!(Options::parse(joined.expose()).unwrap().iter().eq(joined.iter()));
    }
    for name in ["size", "password", "lowerdir", "context"] {
        let built = Options::new().with(name, text).and_then(|options| options.with("last", "1"));
        let Ok(built) = built else { continue };
        let read = Options::parse(built.expose()).unwrap();
        let expected = [(name.as_ref(), Some(text)), ("last".as_ref(), Some("1".as_ref()))];
        assert!(read.iter().eq(expected));
        assert!(name != "password" || read.to_string() == "password=***,last=1");
    }
});
