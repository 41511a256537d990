//! gRPC clients that send the socket's path as `:authority`.

use std::process::Command;

use testkit::{Need, Test, sh};

use crate::plugin::{self, Plugin};

/// Names a Python that has grpcio.
const PYTHON: &str = "NODEKIT_GRPCIO_PYTHON";

/// The metadata differs in each call, so that HPACK's table fills and evicts many times over.
const SCRIPT: &str = r#"
import grpc, sys
channel = grpc.insecure_channel("unix://" + sys.argv[1])
probe = channel.unary_unary("/csi.v1.Identity/Probe")
for n in range(500):
    assert probe(b"", timeout=60 + n, metadata=[(f"key-{n}", "v" * n)]) == b"\n\2\10\1"
print("answered")
"#;

pub fn tests() -> Vec<Test> {
    testkit::tests![curl_is_answered: [Need::Program("curl")], grpcio_is_answered: [Need::Env(PYTHON)]]
}

fn curl_is_answered() {
    let _plugin = Plugin::start(&[]);
    std::fs::write("empty", [0; 5]).unwrap();
    for authority in ["mnt%2Fa.sock", "/var/lib/kubelet/plugins/csi.sock", "localhost"] {
        let response = sh(&format!(
            "curl -q -sS -i --http2-prior-knowledge --unix-socket csi.sock --noproxy '*' \
             -H 'Host: {authority}' -H 'content-type: application/grpc' --data-binary @empty \
             http://localhost/csi.v1.Identity/GetPluginInfo"
        ));
        assert!(response.contains("nodekit-csi"), "{authority}: {response}");
    }
}

fn grpcio_is_answered() {
    let _plugin = Plugin::start(&[]);
    let mut python = Command::new(std::env::var_os(PYTHON).unwrap());
    let output = python.args(["-c", SCRIPT]).arg(plugin::socket()).output().unwrap();
    assert_eq!(output.stdout, b"answered\n", "{}", String::from_utf8_lossy(&output.stderr));
}
