//! kubelet's registration service over a real socket. tests/orchestrators has it under kubelet.

use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::Duration;

use csinode::Finding;
use csinode::grpc::proto::Empty;
use csinode::grpc::{Identity, Registration, Server};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

const SOCKET: &str = "test.example-reg.sock";

#[derive(Clone, prost::Message)]
struct RegistrationStatus {
    #[prost(bool, tag = "1")]
    plugin_registered: bool,
    #[prost(string, tag = "2")]
    error: String,
}

struct Plugin {
    findings: mpsc::UnboundedReceiver<Finding>,
    stop: oneshot::Sender<()>,
    server: JoinHandle<csinode::Result<()>>,
}

fn start(directory: &Path, registry: &Path) -> Plugin {
    let ((found, findings), (stop, stopped)) = (mpsc::unbounded_channel(), oneshot::channel());
    let registration = Registration::new(registry, "unix:///host/csi.sock".parse().unwrap())
        .observer(move |finding| found.send(finding.clone()).unwrap());
    let server = Server::new(Identity::new("test.example", "1").unwrap()).register(registration);
    let endpoint = format!("unix://{}/csi.sock", directory.display()).parse().unwrap();
    let server =
        tokio::spawn(async move { server.serve(&endpoint, async { _ = stopped.await }).await });
    Plugin { findings, stop, server }
}

async fn connect(socket: &Path) -> UnixStream {
    for _ in 0..1200 {
        if let Ok(stream) = UnixStream::connect(socket).await {
            return stream;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("nothing serves {socket:?}");
}

/// Makes a call with the `:authority` that kubelet sends, which no tonic client can. Returns the
/// response's message.
async fn call(socket: &Path, method: &str, request: impl prost::Message) -> Vec<u8> {
    let frame = |kind, flags, stream, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
    };
    let field = |name, value: &str| [&[name, value.len() as u8], value.as_bytes()].concat();
    let fields = [
        vec![0x83, 0x86],
        field(0x44, &format!("/pluginregistration.Registration/{method}")),
        field(0x41, "%2Fvar%2Flib%2Fkubelet%2Fplugins_registry%2Ftest.example-reg.sock"),
        field(0x5f, "application/grpc"),
    ];
    let message = [vec![0, 0, 0, 0, request.encoded_len() as u8], request.encode_to_vec()];
    let bytes = [
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
        frame(4, 0, 0, &[]),
        frame(1, 4, 1, &fields.concat()),
        frame(0, 1, 1, &message.concat()),
    ];
    let mut stream = connect(socket).await;
    stream.write_all(&bytes.concat()).await.unwrap();
    loop {
        let mut header = [0; 9];
        stream.read_exact(&mut header).await.unwrap();
        let mut payload = vec![0; u16::from_be_bytes([header[1], header[2]]).into()];
        stream.read_exact(&mut payload).await.unwrap();
        match header[3] {
            0 => return payload.split_off(5),
            3 | 7 => panic!("the server reset the call: {payload:?}"),
            _ => {}
        }
    }
}

async fn notify(socket: &Path, error: &str) {
    let status = RegistrationStatus { plugin_registered: error.is_empty(), error: error.into() };
    assert_eq!(call(socket, "NotifyRegistrationStatus", status).await, b"");
}

#[tokio::test]
async fn the_plugin_is_offered_while_it_serves() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join(SOCKET);
    drop(UnixListener::bind(&socket).unwrap());
    let mut plugin = start(directory.path(), directory.path());
    assert_eq!(
        call(&socket, "GetInfo", Empty::default()).await,
        b"\x0a\x09CSIPlugin\x12\x0ctest.example\x1a\x0e/host/csi.sock\x22\x051.0.0"
    );
    UnixStream::connect(directory.path().join("csi.sock")).await.unwrap();
    notify(&socket, "").await;
    assert_eq!(plugin.findings.recv().await.unwrap().code(), "registered");
    plugin.stop.send(()).unwrap();
    plugin.server.await.unwrap().unwrap();
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn a_refused_plugin_keeps_serving_and_makes_a_new_socket() {
    let directory = tempfile::tempdir().unwrap();
    let (socket, old) = (directory.path().join(SOCKET), directory.path().join("old"));
    let mut plugin = start(directory.path(), directory.path());
    notify(&socket, "the API server is away\x1b").await;
    std::fs::rename(&socket, old).unwrap();
    let finding = plugin.findings.recv().await.unwrap();
    assert_eq!(finding.code(), "not-registered");
    assert!(finding.message().contains("server is away") && !finding.message().contains('\x1b'));
    notify(&socket, "").await;
    assert_eq!(plugin.findings.recv().await.unwrap().code(), "registered");
    assert!(!plugin.server.is_finished());
}

#[tokio::test]
async fn a_missing_directory_fails_the_start() {
    let directory = tempfile::tempdir().unwrap();
    let plugin = start(directory.path(), &directory.path().join("missing"));
    let error = plugin.server.await.unwrap().unwrap_err();
    assert!(error.to_string().contains("missing/test.example-reg.sock"), "{error}");
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}
