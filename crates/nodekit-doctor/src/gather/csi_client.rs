//! Asking a plugin for its name and its node capabilities.
//!
//! The two calls take no arguments and change nothing. The request is a constant, and the answers
//! need no header to be decoded, so this does without a gRPC stack and its async runtime.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::net::SendFlags;

use crate::facts::NodeService;

/// The most bytes that are read from a plugin.
const MAX_BYTES: usize = 64 << 10;

// HTTP/2's frame types and flags.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const END_STREAM: u8 = 0x1;
const END_HEADERS: u8 = 0x4;

/// Each call, with the id of its stream.
const CALLS: [(u8, &str); 2] =
    [(1, "/csi.v1.Identity/GetPluginInfo"), (3, "/csi.v1.Node/NodeGetCapabilities")];
/// `NodeServiceCapability.RPC.Type.STAGE_UNSTAGE_VOLUME`, as the whole `RPC` message.
const STAGE_UNSTAGE_VOLUME: [u8; 2] = [0x08, 1];

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Answers {
    pub(crate) driver: Option<String>,
    pub(crate) node_service: Option<NodeService>,
    is_complete: bool,
}

fn request() -> Vec<u8> {
    let mut bytes = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    let mut frame = |kind, flags, stream, payload: &[u8]| {
        bytes.extend([0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream]);
        bytes.extend(payload);
    };
    frame(SETTINGS, 0, 0, &[]);
    for (stream, path) in CALLS {
        let headers = [
            (":method", "POST"),
            (":scheme", "http"),
            (":path", path),
            (":authority", "localhost"),
            ("content-type", "application/grpc"),
            ("te", "trailers"),
        ];
        // Each is a literal field with a literal name.
        let literal = |(name, value): (&str, &str)| {
            [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()]
                .concat()
        };
        frame(HEADERS, END_HEADERS, stream, &headers.map(literal).concat());
        // An empty message that is not compressed.
        frame(DATA, END_STREAM, stream, &[0; 5]);
    }
    bytes
}

/// Returns the values of field 1 at the start of a message, if they are strings or messages. Every
/// value that is wanted is one of those, and encoders write fields in order.
fn first_fields(mut message: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        // A driver's name has at most 63 bytes, and a capability has 4, so each length is one byte.
        let [0x0a, length @ ..0x80, rest @ ..] = message else { return None };
        let value;
        (value, message) = rest.split_at_checked(usize::from(*length))?;
        Some(value)
    })
}

/// Decodes as much of the answers as `bytes` has.
pub(crate) fn read_answers(mut bytes: &[u8]) -> Answers {
    let (mut bodies, mut has_ended) = ([Vec::new(), Vec::new()], [false; 2]);
    while let Some((&[a, b, c, kind, flags, ref stream @ ..], rest)) =
        bytes.split_first_chunk::<9>()
        && let Some((payload, rest)) =
            rest.split_at_checked(u32::from_be_bytes([0, a, b, c]) as usize)
    {
        bytes = rest;
        let Some(call) = CALLS.iter().position(|(id, _)| *stream == [0, 0, 0, *id]) else {
            continue;
        };
        if kind == DATA {
            bodies[call].extend(payload);
        }
        has_ended[call] |= matches!(kind, DATA | HEADERS) && flags & END_STREAM != 0;
    }
    // A failed call has no message. One that is compressed was not asked for.
    let message =
        |call: usize| bodies[call].get(5..).filter(|_| has_ended[call] && bodies[call][0] == 0);
    let name = message(0).and_then(|message| first_fields(message).next());
    let stages = |capability| first_fields(capability).any(|rpc| rpc == STAGE_UNSTAGE_VOLUME);
    Answers {
        driver: name
            .filter(|name| !name.is_empty())
            .map(|name| String::from_utf8_lossy(name).into()),
        node_service: match message(1) {
            Some(message) if first_fields(message).any(stages) => Some(NodeService::Stages),
            Some(_) => Some(NodeService::PublishesOnly),
            None => has_ended[1].then_some(NodeService::Refused),
        },
        is_complete: has_ended == [true; 2],
    }
}

/// Sends both calls. A plugin that has hung up gives no answer, which says the same.
pub(super) fn ask(plugin: &UnixStream) {
    let _ = rustix::net::send(plugin, &request(), SendFlags::NOSIGNAL);
}

/// Waits for the answers. Those that have already arrived are read even after the deadline.
pub(super) fn wait(mut plugin: UnixStream, deadline: Instant) -> io::Result<Answers> {
    plugin.set_nonblocking(false)?;
    let (mut received, mut buffer) = (Vec::new(), [0; 4096]);
    let mut answers = Answers::default();
    // The limit on reads is for a peer that sends a byte at a time.
    for _ in 0..256 {
        let time_left = deadline.saturating_duration_since(Instant::now());
        plugin.set_read_timeout(Some(time_left.max(Duration::from_millis(1))))?;
        match plugin.read(&mut buffer) {
            Ok(length @ 1..) => received.extend(&buffer[..length]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            _ => break,
        }
        answers = read_answers(&received);
        if answers.is_complete || received.len() >= MAX_BYTES {
            break;
        }
    }
    Ok(answers)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(stream: u8, message: Option<&[u8]>) -> Vec<u8> {
        let data = message.map(|message| {
            let length = message.len() as u8;
            [&[0, 0, length + 5, DATA, 0, 0, 0, 0, stream, 0, 0, 0, 0, length], message].concat()
        });
        [data.unwrap_or_default(), vec![0, 0, 1, HEADERS, 5, 0, 0, 0, stream, 0x88]].concat()
    }

    #[test]
    fn each_kind_of_node_service_is_told_apart() {
        let cases: [(Option<&[u8]>, _); 4] = [
            (Some(b"\x0a\x04\x0a\x02\x08\x02\x0a\x04\x0a\x02\x08\x01"), NodeService::Stages),
            (Some(b"\x0a\x02\x0a\x00\x0a\x04\x0a\x02\x08\x02"), NodeService::PublishesOnly),
            (Some(b""), NodeService::PublishesOnly),
            (None, NodeService::Refused),
        ];
        for (capabilities, expected) in cases {
            let bytes =
                [answer(1, Some(b"\x0a\x03nfs\x12\x011")), answer(3, capabilities)].concat();
            let (driver, node_service) = (Some("nfs".to_owned()), Some(expected));
            assert_eq!(read_answers(&bytes), Answers { driver, node_service, is_complete: true });
            for length in 0..bytes.len() {
                assert_eq!(read_answers(&bytes[..length]).node_service, None);
            }
        }
    }
}
