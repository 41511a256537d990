//! Reads the state of a swarm through the `docker` client.
//!
//! `docker system dial-stdio` connects its standard streams to the engine that `DOCKER_HOST` or the
//! current context selects. The other subcommands cannot show a cluster volume if the manager has a
//! local volume of the same name.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsFd;
use std::time::Instant;

use anyhow::{Context, anyhow, bail, ensure};
use csiswarm::Snapshot;
use mountns::shared::{Program, Termination};
use nodekit_types::text::printable;
use rustix::fs::{MemfdFlags, memfd_create};

/// The filter is `{"desired-state":["running","ready"]}`, which leaves out the history of tasks.
const TASKS: &str = "/tasks?filters=%7B%22desired-state%22%3A%5B%22running%22%2C%22ready%22%5D%7D";
const MAX_HEADER_BYTES: usize = 64 << 10;

/// Returns the swarm's nodes, services, tasks and volumes.
pub fn gather(deadline: Instant) -> anyhow::Result<Snapshot> {
    let mut snapshot = Snapshot::default();
    let lists =
        [("nodes", "/nodes"), ("services", "/services"), ("tasks", TASKS), ("volumes", "/volumes")];
    for (what, path) in lists {
        let list = get(path, deadline).and_then(|body| Ok(Snapshot::parse(&body)?));
        snapshot.merge(list.with_context(|| format!("cannot list the swarm's {what}"))?);
    }
    Ok(snapshot)
}

/// Returns the body of the Engine API's answer to `GET path`.
fn get(path: &str, deadline: Instant) -> anyhow::Result<Vec<u8>> {
    // With HTTP/1.0 the answer is not chunked, and the engine closes the connection after it.
    let mut answer = exchange(&format!("GET {path} HTTP/1.0\r\nHost: docker\r\n\r\n"), deadline)?;
    let end = answer.windows(4).take(MAX_HEADER_BYTES).position(|bytes| bytes == b"\r\n\r\n");
    let end = end.filter(|_| answer.starts_with(b"HTTP/1."));
    let body = answer.split_off(end.context("the engine's answer is not HTTP")? + 4);
    let header = String::from_utf8_lossy(&answer);
    let status = header.lines().next().unwrap_or_default();
    if status.split(' ').nth(1) != Some("200") {
        let error: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        bail!("the engine answered: {}", printable(error["message"].as_str().unwrap_or(status)));
    }
    ensure!(!body.trim_ascii().is_empty(), "the engine's answer is empty");
    Ok(body)
}

/// Sends `request` to the engine, and returns what it sends until it closes the connection.
fn exchange(request: &str, deadline: Instant) -> anyhow::Result<Vec<u8>> {
    // The pipe stays open until the client exits. At its end, the engine cancels the request.
    let (stdin, mut writer) = io::pipe()?;
    writer.write_all(request.as_bytes())?;
    let mut stdout = File::from(memfd_create("answer", MemfdFlags::CLOEXEC)?);
    let mut client = Program::new("docker").args(["system", "dial-stdio"]);
    (client.stdin, client.stdout) = (Some(stdin.as_fd()), Some(stdout.as_fd()));
    let finished = client.run(deadline).map_err(|error| {
        anyhow!("cannot run docker: {error}. Install the client, or pass its output as files")
    })?;
    let Termination::Exited(status) = finished.termination else {
        bail!("docker did not answer in time. To wait longer, use --timeout");
    };
    if !status.success() {
        let said = finished.output?;
        bail!("docker failed ({status}): {}", printable(String::from_utf8_lossy(&said).trim()));
    }
    // Reading stops past the parser's limit, so that the parser refuses a longer answer.
    let mut answer = Vec::new();
    stdout.rewind()?;
    stdout.take((MAX_HEADER_BYTES + Snapshot::MAX_BYTES + 8) as u64).read_to_end(&mut answer)?;
    Ok(answer)
}
