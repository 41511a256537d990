//! The parts of a secret are linear in its size, and a password on a later line is among them.
#![no_main]

use mountns::shared::secret_parts;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    assert!(secret_parts(text).concat().len() <= 5 * text.len());
    let longer = [text, b"\npass = \"hunter2\""].concat();
    assert!(secret_parts(&longer).contains(&&b"hunter2"[..]));
});
