//! Requests to the JSON APIs of Docker and Nomad, which answer far sooner than their clients start.

use std::io::{self, Read, Write};

use serde_json::Value;

/// Sends `request`, such as `GET /nodes`, and returns the JSON of a successful answer.
pub(crate) fn exchange(
    connection: io::Result<impl Read + Write>,
    request: &str,
    body: &Value,
) -> Result<Value, String> {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let headers = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
    let mut answer = String::new();
    let sent = connection.and_then(|mut connection| {
        // With HTTP/1.0 the answer is not chunked, and the server closes the connection after it.
        let message = format!("{request} HTTP/1.0\r\nHost: localhost\r\n{headers}\r\n\r\n{body}");
        connection.write_all(message.as_bytes())?;
        connection.read_to_string(&mut answer)
    });
    sent.map_err(|error| format!("{request}: {error}"))?;
    match answer.split_once("\r\n\r\n") {
        Some((head, body)) if head.starts_with("HTTP/1.0 2") => {
            Ok(serde_json::from_str(body).unwrap_or_default())
        }
        _ => Err(format!("{request}: {answer}")),
    }
}
