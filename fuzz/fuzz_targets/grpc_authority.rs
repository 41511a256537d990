//! Any bytes, as an HTTP/2 frame on the registration socket: overwriting its authority writes
//! nothing but `x` and a cleared Huffman bit, and doing it again changes nothing.
#![no_main]

#[path = "../../crates/csinode/src/grpc/authority.rs"]
mod authority;

libfuzzer_sys::fuzz_target!(|frame: &[u8]| {
    let Some((header, payload)) = frame.split_first_chunk() else { return };
    assert!(authority::payload_length(header).is_none_or(|length| length <= 1 << 14));
    let mut once = payload.to_vec();
    authority::overwrite(header, &mut once);
    assert!(payload.iter().zip(&once).all(|(old, new)| [*old, old & 0x7f, b'x'].contains(new)));
    let mut twice = once.clone();
    authority::overwrite(header, &mut twice);
    assert_eq!(once, twice);
});
