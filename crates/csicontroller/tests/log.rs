//! What the `tracing` feature records. It is alone in its process, because the subscriber is global.

#[allow(dead_code, reason = "it needs only some of the rig")]
#[path = "service/rig.rs"]
mod rig;

use std::sync::Arc;
use std::time::Duration;

use csicontroller::csinode::Request;
use rig::*;
use tracing_subscriber::fmt::format::FmtSpan;

#[tokio::test]
async fn each_call_has_a_span_and_one_event() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let lines = tracing_subscriber::fmt().without_time().with_target(false);
    let lines = lines.with_max_level(tracing::Level::DEBUG).with_span_events(FmtSpan::CLOSE);
    lines.with_writer(Arc::new(file.reopen().unwrap())).init();
    let log = || std::fs::read_to_string(file.path()).unwrap();

    let controller = Full::new();
    let client = client(controller.clone());
    client.probe().await.unwrap();
    client.create_volume(&named("two\nlines")).await.unwrap();
    client.node_stage(&Request::new("v", mount()), "/s").await.unwrap();
    client.node_stats("v", "/s").await.unwrap();
    client.clone().secrets([("key", "hunter2")]).delete_snapshot("s").await.unwrap_err();
    client.call::<()>("/other.Service/Method", ()).await.unwrap_err();
    let impatient = client.clone().timeout(Duration::from_millis(100));
    impatient.create_volume(&named("slow")).await.unwrap_err();
    impatient.delete_volume("slow").await.unwrap_err();
    controller.permits.add_permits(1);
    until(|| log().matches("}: close").count() == 8).await;

    let log = log();
    for (level, fields, event) in [
        ("DEBUG", r#""Probe" status=Ok"#, "): ok"),
        (" INFO", r#""CreateVolume" volume=two\x0alines status=Ok"#, "): ok"),
        (" INFO", r#""NodeStageVolume" volume=v}"#, "attaching"),
        (" INFO", r#""NodeStageVolume" volume=v status=Ok duration="#, "v at /s ("),
        ("DEBUG", r#""NodeGetVolumeStats" volume=v status=Ok"#, "): ok"),
        (" WARN", r#""DeleteSnapshot" snapshot=s status=InvalidArgument"#, "*** is wrong"),
        (" WARN", r#""Method" status=Unimplemented"#, "Method ("),
        (" INFO", r#""CreateVolume" volume=slow status=Ok"#, "): ok"),
        (" WARN", r#""DeleteVolume" volume=slow status=Cancelled"#, "stopped waiting"),
    ] {
        let start = format!("{level} call{{method={fields}");
        let found = log.lines().filter(|line| line.starts_with(&start) && line.contains(event));
        assert_eq!(found.count(), 1, "{start} in\n{log}");
    }
    assert!(!log.contains("hunter2"));
}
