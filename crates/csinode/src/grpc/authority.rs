//! Makes the `:authority` of every HTTP/2 request acceptable.
//!
//! gRPC's C core and older Go clients send the socket's path as the `:authority`, and the h2 crate
//! resets such a request before any service sees it. A Unix socket has no use for the value, so it
//! is replaced on its way in.
//!
//! That needs no HPACK table. The new value is no longer than the old, so the server's dynamic table
//! evicts an entry no sooner than the client's does, and both count their entries from the newest.

use std::ops::Range;

/// What a client sends before its first frame (RFC 9113, section 3.4).
const PREFACE_BYTES: usize = 24;

/// The length of a frame's header (RFC 9113, section 4.1).
const HEADER_BYTES: usize = 9;

/// The longest payload that a client may send, which is HTTP/2's default. A longer one is passed on
/// as it arrives, and the server refuses it.
const MAX_PAYLOAD_BYTES: usize = 1 << 14;

const HEADERS: u8 = 0x1;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;

/// The index of `:authority` in HPACK's static table.
const AUTHORITY: usize = 1;

/// The name as an HPACK string, plain and Huffman-coded.
const AUTHORITY_NAMES: [&[u8]; 2] = [b"\x0a:authority", b"\x88\xb8\x3b\x53\x39\xec\x32\x7d\x7f"];

/// The HPACK string `x`.
const REPLACEMENT: &[u8] = b"\x01x";

/// Rewrites the bytes that one client sends. It holds back at most one HEADERS frame. What is not
/// understood here is left for the server to judge.
pub(super) struct Rewriter {
    /// How many more bytes pass unread.
    passing: usize,
    /// The start of the current frame.
    held: Vec<u8>,
}

impl Rewriter {
    pub(super) fn new() -> Self {
        Self { passing: PREFACE_BYTES, held: Vec::new() }
    }

    /// Takes the client's next bytes, and appends what the server should read to `output`.
    pub(super) fn push(&mut self, mut input: &[u8], output: &mut Vec<u8>) {
        while !input.is_empty() {
            let wanted = if self.passing > 0 { self.passing } else { self.missing() };
            let taken;
            (taken, input) = input.split_at(wanted.min(input.len()));
            if self.passing > 0 {
                self.passing -= taken.len();
                output.extend(taken);
                continue;
            }
            self.held.extend(taken);
            let Some(&[.., kind, _, _, _, _, _]) = self.held.first_chunk::<HEADER_BYTES>() else {
                continue;
            };
            if kind != HEADERS || self.missing() > MAX_PAYLOAD_BYTES {
                self.passing = self.missing();
                output.append(&mut self.held);
            } else if self.missing() == 0 {
                replace_authority(&mut self.held);
                output.append(&mut self.held);
            }
        }
    }

    /// Returns how many bytes complete the frame's header, or after that the frame.
    fn missing(&self) -> usize {
        let payload = match self.held.first_chunk::<HEADER_BYTES>() {
            Some(&[high, middle, low, ..]) => u32::from_be_bytes([0, high, middle, low]) as usize,
            None => 0,
        };
        HEADER_BYTES + payload - self.held.len()
    }
}

fn replace_authority(frame: &mut Vec<u8>) {
    // An empty value is one byte, and must not grow.
    if let Some(value) = find_authority(frame).filter(|value| value.len() >= REPLACEMENT.len()) {
        frame.splice(value, REPLACEMENT.iter().copied());
        let length = (frame.len() - HEADER_BYTES) as u32;
        frame[..3].copy_from_slice(&length.to_be_bytes()[1..]);
    }
}

/// Returns where a HEADERS frame spells out the value of `:authority` (RFC 7541, section 6).
fn find_authority(frame: &[u8]) -> Option<Range<usize>> {
    let (is_padded, has_priority) = (frame[4] & PADDED != 0, frame[4] & PRIORITY != 0);
    let padding = if is_padded { usize::from(*frame.get(HEADER_BYTES)?) } else { 0 };
    let bytes = frame.get(..frame.len().checked_sub(padding)?)?;
    let at = HEADER_BYTES + usize::from(is_padded) + 5 * usize::from(has_priority);
    let mut fields = Reader { bytes, at };
    loop {
        let (mask, is_literal) = match bytes.get(fields.at)? {
            0x80.. => (0x7f, false),
            0x40.. => (0x3f, true),
            0x20.. => (0x1f, false),
            _ => (0x0f, true),
        };
        let is_authority = match fields.integer(mask)? {
            _ if !is_literal => continue,
            0 => AUTHORITY_NAMES.contains(&&bytes[fields.string()?]),
            index => index == AUTHORITY,
        };
        let value = fields.string()?;
        if is_authority {
            return Some(value);
        }
    }
}

struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Reader<'_> {
    /// Reads an integer of at most four bytes, which starts in the bits of `mask`.
    fn integer(&mut self, mask: u8) -> Option<usize> {
        let mut next = || self.bytes.get(self.at).copied().inspect(|_| self.at += 1);
        let mut value = usize::from(next()? & mask);
        if value < usize::from(mask) {
            return Some(value);
        }
        for shift in [0, 7, 14] {
            let byte = next()?;
            value += usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    /// Passes a string, and returns where it is, its length included.
    fn string(&mut self) -> Option<Range<usize>> {
        let start = self.at;
        let length = self.integer(0x7f)?;
        self.at += length;
        (self.at <= self.bytes.len()).then_some(start..self.at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        let length = (payload.len() as u32).to_be_bytes();
        [&length[1..], &[kind, flags, 0, 0, 0, 1], payload].concat()
    }

    /// Checks that `before` becomes `after`, twice in a row, however the bytes are cut into reads.
    #[track_caller]
    fn assert_rewrites(before: &[u8], after: &[u8]) {
        let stream = |frame| [&[1; PREFACE_BYTES][..], frame, frame].concat();
        for size in [1, 2, 7, 9, 10, usize::MAX] {
            let (mut rewriter, mut output) = (Rewriter::new(), Vec::new());
            stream(before).chunks(size).for_each(|read| rewriter.push(read, &mut output));
            assert_eq!(output, stream(after), "in reads of {size}");
        }
    }

    #[test]
    fn only_the_authority_changes() {
        let literal = AUTHORITY_NAMES.map(|name| [b"\x40", name].concat());
        let long = [&[0x7f, 3][..], &[b'/'; 130]].concat();
        for name in [&b"\x41"[..], b"\x01", b"\x11", &literal[0], &literal[1]] {
            let block = |value: &[u8]| {
                [b"\x3f\xe1\x1f\x83\x44\x02/a", name, value, b"\x40\x02te\x02\x41\x01\xbe"].concat()
            };
            let padded = |value| [&b"\x03\x41\x01abc"[..], &block(value), b"\x41\x01a"].concat();
            for value in [&b"\x82\x01\x02"[..], b"\x04a%2F", &long] {
                let plain = frame(HEADERS, 0, &block(value));
                assert_rewrites(&plain, &frame(HEADERS, 0, &block(REPLACEMENT)));
                let framed = |value| frame(HEADERS, PADDED | PRIORITY, &padded(value));
                assert_rewrites(&framed(value), &framed(REPLACEMENT));
                let data = frame(0, 0, &plain);
                assert_rewrites(&data, &data);
            }
        }
    }

    #[test]
    fn what_is_empty_cut_short_or_too_long_is_left() {
        let too_long = [&b"\x41\x02/a"[..], &[0x83; MAX_PAYLOAD_BYTES]].concat();
        let cut = [&b""[..], b"\x41", b"\x41\x85abc", b"\x41\xff\xff\xff\xff\xff\x01"];
        for block in cut.into_iter().chain([&b"\x41\x00"[..], &too_long]) {
            for flags in [0, PADDED] {
                assert_rewrites(&frame(HEADERS, flags, block), &frame(HEADERS, flags, block));
            }
        }
    }
}
