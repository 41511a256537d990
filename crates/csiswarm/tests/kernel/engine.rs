//! A Unix socket that answers the `docker` client as a manager would, and keeps what it is sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Command, Output};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::{env, fs, thread};

use serde_json::{Value, json};
use tempfile::TempDir;

/// Each POST's path, without the API version, and its body.
pub type Posts = Vec<(String, Value)>;

pub struct Engine {
    directory: TempDir,
    posts: Receiver<(String, Value)>,
}

impl Engine {
    pub fn start() -> Self {
        let directory = tempfile::tempdir_in("/tmp").unwrap();
        fs::create_dir(directory.path().join("config")).unwrap();
        let listener = UnixListener::bind(directory.path().join("engine.sock")).unwrap();
        let (sender, posts) = channel();
        thread::spawn(move || {
            for stream in listener.incoming() {
                let sender = sender.clone();
                thread::spawn(move || serve(&stream.unwrap(), &sender));
            }
        });
        Self { directory, posts }
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Runs a script in which `docker` knows of this socket alone, and has an empty config.
    pub fn run(&self, script: &str) -> (Output, Posts) {
        let directory = self.directory();
        let output = Command::new("bash")
            .args(["--norc", "-ec", script])
            .current_dir(directory)
            .env_clear()
            .env("PATH", env::var_os("PATH").unwrap())
            .env("HOME", directory)
            .env("DOCKER_CONFIG", directory.join("config"))
            .env("DOCKER_HOST", format!("unix://{}/engine.sock", directory.display()))
            .output()
            .unwrap();
        (output, self.posts.try_iter().collect())
    }
}

/// Answers one request, and closes.
fn serve(mut stream: &UnixStream, posts: &Sender<(String, Value)>) {
    let mut reader = BufReader::new(stream);
    let head = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head: Vec<_> = head.map(|line| line.to_ascii_lowercase()).collect();
    let Some(request) = head.first() else { return };
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).unwrap();

    let path = request.split([' ', '?']).nth(1).unwrap();
    let path = path.strip_prefix("/v1.").map_or(path, |rest| &rest[2..]);
    let answer = if request.starts_with("post") {
        posts.send((path.to_owned(), serde_json::from_slice(&body).unwrap())).unwrap();
        json!({"ID": "made", "Name": "made"})
    } else if path == "/info" {
        json!({"Swarm": {"LocalNodeState": "active", "ControlAvailable": true}})
    } else {
        json!([])
    };
    let answer = if request.starts_with("head") { String::new() } else { answer.to_string() };
    let headers = "Api-Version: 1.47\r\nOstype: linux\r\nSwarm: active/manager\r\n\
        Content-Type: application/json\r\nConnection: close";
    let length = answer.len();
    write!(stream, "HTTP/1.1 200 OK\r\n{headers}\r\nContent-Length: {length}\r\n\r\n{answer}")
        .unwrap();
}
