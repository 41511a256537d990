//! Makes the `:authority` of an HTTP/2 request acceptable.
//!
//! kubelet's registration client sends the socket's path as the `:authority`, and the h2 crate
//! resets such a request before any service sees it. So the value is overwritten on its way in.

/// The length of a frame's header (RFC 9113, section 4.1).
pub(super) const HEADER_BYTES: usize = 9;

/// The longest payload that a client may send, which is HTTP/2's default.
const MAX_PAYLOAD_BYTES: usize = 1 << 14;

const HEADERS: u8 = 0x1;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;

/// The index of `:authority` in HPACK's static table.
const AUTHORITY: usize = 1;

/// Returns the length of the payload that follows `header`, unless it is over the limit.
pub(super) fn payload_length(header: &[u8; HEADER_BYTES]) -> Option<usize> {
    let length = u32::from_be_bytes([0, header[0], header[1], header[2]]) as usize;
    (length <= MAX_PAYLOAD_BYTES).then_some(length)
}

/// If the frame gives an `:authority`, overwrites that with as many `x` as it has bytes on the wire.
///
/// No length changes. The server's entry in HPACK's dynamic table may be smaller than the client's,
/// which is harmless, because entries are counted from the newest. What is not understood here is
/// left for the server to judge.
pub(super) fn overwrite(header: &[u8; HEADER_BYTES], payload: &mut [u8]) {
    if let Some(block) = field_block(header, payload) {
        let mut at = 0;
        while overwrite_field(block, &mut at).is_some() {}
    }
}

/// Returns the fields of a HEADERS frame, without its padding and priority.
fn field_block<'a>(header: &[u8; HEADER_BYTES], payload: &'a mut [u8]) -> Option<&'a mut [u8]> {
    let [_, _, _, HEADERS, flags, ..] = *header else { return None };
    let (is_padded, has_priority) = (flags & PADDED != 0, flags & PRIORITY != 0);
    let padding = if is_padded { usize::from(*payload.first()?) } else { 0 };
    let start = usize::from(is_padded) + 5 * usize::from(has_priority);
    let end = payload.len().checked_sub(padding)?;
    payload.get_mut(start..end)
}

/// Moves `at` past one field (RFC 7541, section 6), and overwrites it if it is the authority.
fn overwrite_field(block: &mut [u8], at: &mut usize) -> Option<()> {
    let name = match block.get(*at)? {
        0x80.. => return integer(block, at, 0x7f).map(drop),
        0x40.. => integer(block, at, 0x3f)?,
        0x20.. => return integer(block, at, 0x1f).map(drop),
        _ => integer(block, at, 0x0f)?,
    };
    if name == 0 {
        string(block, at)?;
    }
    let start = *at;
    let value = string(block, at)?;
    if name == AUTHORITY {
        value.fill(b'x');
        // The top bit of the length says that the value is Huffman-coded.
        block[start] &= 0x7f;
    }
    Some(())
}

/// Reads an integer of at most four bytes, which starts in the bits of `mask`.
fn integer(block: &[u8], at: &mut usize, mask: u8) -> Option<usize> {
    let mut next = || block.get(*at).copied().inspect(|_| *at += 1);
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

fn string<'a>(block: &'a mut [u8], at: &mut usize) -> Option<&'a mut [u8]> {
    let length = integer(block, at, 0x7f)?;
    *at += length;
    block.get_mut(*at - length..*at)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn overwritten(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        let mut payload = payload.to_vec();
        overwrite(&[0, 0, 0, kind, flags, 0, 0, 0, 1], &mut payload);
        payload
    }

    #[test]
    fn only_the_authority_changes() {
        let block = |authority: &[u8]| {
            [b"\x3f\xe1\x1f\x83\x44\x02/a", authority, b"\x40\x02te\x02\x41\x01\xbe"].concat()
        };
        for kind in [0x41, 0x01, 0x11] {
            let (before, after) = (block(&[kind, 0x82, 1, 2]), block(&[kind, 2, b'x', b'x']));
            assert_eq!(overwritten(HEADERS, 0, &before), after);
            assert_eq!(overwritten(0, 0, &before), before, "a DATA frame");
            let framed = |block: &[u8]| [b"\x03\x41\x01abc", block, b"\x41\x01a"].concat();
            assert_eq!(overwritten(HEADERS, PADDED | PRIORITY, &framed(&before)), framed(&after));
        }
    }

    #[test]
    fn a_long_authority_keeps_its_length() {
        let field = |first, byte| [&[0x41, first, 3][..], &[byte; 130]].concat();
        assert_eq!(overwritten(HEADERS, 0, &field(0xff, b'/')), field(0x7f, b'x'));
    }

    #[test]
    fn a_field_that_is_cut_short_is_left() {
        for block in [&b"\x41"[..], b"\x41\x85abc", b"\x41\xff\xff\xff\xff\xff\x01"] {
            assert_eq!(overwritten(HEADERS, 0, block), block);
            assert_eq!(overwritten(HEADERS, PADDED, block), block);
        }
    }
}
