//! Rewriting never lengthens a client's stream, gives the same however the stream is cut into
//! reads, and changes nothing the second time.
#![no_main]

// The module is private, and needs none of the gRPC crates.
#[path = "../../crates/csinode/src/grpc/authority.rs"]
mod authority;

fn rewritten(stream: &[u8], read_size: usize) -> Vec<u8> {
    let (mut rewriter, mut output) = (authority::Rewriter::new(), Vec::new());
    stream.chunks(read_size).for_each(|read| rewriter.push(read, &mut output));
    output
}

libfuzzer_sys::fuzz_target!(|frames: &[u8]| {
    let stream = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", frames].concat();
    let whole = rewritten(&stream, usize::MAX);
    assert!(whole.len() <= stream.len());
    assert_eq!(rewritten(&stream, 1), whole);
    assert_eq!(rewritten(&whole, 7), whole);
});
