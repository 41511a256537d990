//! Checking requests and responses, paging, and secrets.

use csicontroller::csinode::grpc::proto::VolumeCapability;
use csicontroller::csinode::{AccessMode, Capability};
use csicontroller::*;
use tonic::Code;

use crate::rig::*;

#[tokio::test]
async fn a_bad_request_never_reaches_the_controller() {
    let (controller, range) = (Full::new(), CapacityRange::new(1, 0));
    let (client, block) =
        (client(controller.clone()), Capability::block(AccessMode::SingleNodeWriter));
    let mut codes = Vec::new();
    for request in [
        named(""),
        named("bell\u{7}"),
        named("next line\u{85}"),
        named(&"n".repeat(4097)),
        named("v").with_capacity_range(CapacityRange::new(2, 1)),
        named("v").with_capability(block.clone()),
        named("v").with_capability(Capability::mount(AccessMode::MultiNodeReaderOnly)),
        named("v").with_source(ContentSource::Volume(String::new())),
        named("v").with_source(ContentSource::Snapshot(String::new())),
    ] {
        codes.push(code(client.create_volume(&request).await));
    }
    for (volume, node, capability) in [("", "n", mount()), ("v", "", mount()), ("v", "n", block)] {
        codes.push(code(
            client.publish_volume(&PublishRequest::new(volume, node, capability)).await,
        ));
    }
    codes.extend([
        code(client.delete_volume("").await),
        code(client.get_volume("").await),
        code(client.validate_volume("", &[mount()]).await),
        code(client.validate_volume("v", &[]).await),
        code(client.unpublish_volume("", None).await),
        code(client.expand_volume("", range).await),
        code(client.expand_volume("v", CapacityRange::default()).await),
        code(client.modify_volume("", [("a", "b")]).await),
        code(client.list_volumes(-1, "").await),
        code(client.create_snapshot(&SnapshotRequest::new("", "v")).await),
        code(client.create_snapshot(&SnapshotRequest::new("s", "")).await),
        code(client.delete_snapshot("").await),
        code(client.get_snapshot("").await),
        // A string is a message with only its first field, here the name.
        code(client.call::<()>("/csi.v1.Controller/CreateVolume", "v".to_owned()).await),
    ]);
    assert_eq!(codes, [Code::InvalidArgument; 26]);
    assert_eq!(controller.begun(), [""; 0]);
    client.create_volume(&named("tab\tand é/..")).await.unwrap();
}

#[tokio::test]
async fn a_repeat_succeeds_and_a_different_request_conflicts() {
    let client = client(Full::new());
    let sized =
        |required, limit| named("v").with_capacity_range(CapacityRange::new(required, limit));
    let volume = client.create_volume(&sized(11, 0)).await.unwrap();
    assert_eq!(volume.capacity_bytes(), 20);
    assert_eq!(client.create_volume(&sized(1, 20)).await.unwrap(), volume);
    assert_eq!(client.get_volume("v").await.unwrap(), volume);
    let snapshot = client.create_snapshot(&SnapshotRequest::new("s", "v")).await.unwrap();
    assert_eq!(client.get_snapshot("s").await.unwrap(), snapshot);
    let restore = |name| named(name).with_source(ContentSource::Snapshot("s".into()));
    client.create_volume(&restore("copy")).await.unwrap();
    for request in [sized(21, 0), sized(0, 19), restore("v"), named("copy")] {
        assert_eq!(code(client.create_volume(&request).await), Code::AlreadyExists);
    }
    let other = client.create_snapshot(&SnapshotRequest::new("s", "copy")).await;
    assert_eq!(code(other), Code::AlreadyExists);
    for _ in 0..2 {
        client.delete_volume("v").await.unwrap();
        client.delete_snapshot("s").await.unwrap();
    }
    assert_eq!(code(client.create_volume(&sized(11, 19)).await), Code::OutOfRange);
    assert_eq!(
        code(client.expand_volume("copy", CapacityRange::new(501, 0)).await),
        Code::Internal
    );
}

#[tokio::test]
async fn capabilities_are_confirmed_only_for_a_volume_that_exists() {
    let shared = [mount(), Capability::mount(AccessMode::MultiNodeMultiWriter)];
    let service = || ControllerService::new(Full::new()).unwrap();
    for service in [service(), service().without(ControllerCapability::GetVolume)] {
        let client = Client::in_process(server(service));
        client.create_volume(&named("v")).await.unwrap();
        assert_eq!(client.validate_volume("v", &[mount()]).await.unwrap(), Ok(()));
        let why = client.validate_volume("v", &shared).await.unwrap().unwrap_err();
        assert!(why.contains("multi-node-multi-writer"), "{why}");
        for capabilities in [&shared[..1], &shared] {
            assert_eq!(code(client.validate_volume("w", capabilities).await), Code::NotFound);
        }
    }
}

#[tokio::test]
async fn publishing_and_capacity_pass_their_fields_on() {
    #[derive(prost::Message)]
    struct CapacityRequest {
        #[prost(message, repeated, tag = "1")]
        capabilities: Vec<VolumeCapability>,
    }
    let (controller, pair) = (Full::new(), Map::from([("a".into(), "b".into())]));
    let client = client(controller.clone());
    let request =
        PublishRequest::new("v", "n", mount()).with_read_only(true).with_volume_context(&pair);
    let context = client.publish_volume(&request).await.unwrap();
    assert_eq!([&context["a"], &context["n"]], ["b", "true"]);
    client.unpublish_volume("v", None).await.unwrap();
    assert_eq!(controller.begun()[1], "unpublish from None v");

    assert_eq!(client.available_capacity(&[mount()], &pair, &Map::new()).await.unwrap(), 110);
    let block = [Capability::block(AccessMode::SingleNodeWriter)];
    assert_eq!(client.available_capacity(&block, &pair, &pair).await.unwrap(), 0);
    let mut unknown = VolumeCapability::from(&mount());
    unknown.access_mode = Some(Default::default());
    let request = CapacityRequest { capabilities: vec![unknown] };
    assert_eq!(client.call::<i64>("/csi.v1.Controller/GetCapacity", request).await.unwrap(), 100);
}

#[tokio::test]
async fn pages_have_each_entry_once_while_the_list_changes() {
    let controller = Full::new();
    let client = client(controller.clone());
    *controller.volumes.lock().unwrap() =
        ["e", "c", "a", "b", "b", "f"].map(|id| Volume::new(id, 1)).into();
    let ids = |page: &Page<Volume>| page.entries().iter().map(Volume::id).collect::<String>();
    let first = client.list_volumes(2, "").await.unwrap();
    client.delete_volume("a").await.and(client.delete_volume("c").await).unwrap();
    client.create_volume(&named("d")).await.unwrap();
    let second = client.list_volumes(3, first.next_token().unwrap()).await.unwrap();
    assert_eq!((ids(&first), ids(&second), second.next_token()), ("ab".into(), "def".into(), None));
    assert_eq!(code(client.list_volumes(0, "b").await), Code::Aborted);

    for (name, source) in [("z", "b"), ("y", "d"), ("x", "b")] {
        client.create_snapshot(&SnapshotRequest::new(name, source)).await.unwrap();
    }
    let first = client.list_snapshots(Some("b"), 1, "").await.unwrap();
    let second = client.list_snapshots(Some("b"), 1, first.next_token().unwrap()).await.unwrap();
    assert_eq!([first.entries()[0].id(), second.entries()[0].id()], ["x", "z"]);
    assert_eq!(second.next_token(), None);
}

#[tokio::test]
async fn no_call_repeats_a_secret() {
    let client = client(Full::new()).secrets([("key", "hunter2")]);
    let refusals = [
        client.create_volume(&named("v")).await.unwrap_err(),
        client.delete_volume("v").await.unwrap_err(),
        client.publish_volume(&PublishRequest::new("v", "n", mount())).await.unwrap_err(),
        client.unpublish_volume("v", None).await.unwrap_err(),
        client.expand_volume("v", CapacityRange::new(1, 0)).await.unwrap_err(),
        client.modify_volume("v", [("a", "b")]).await.unwrap_err(),
        client.create_snapshot(&SnapshotRequest::new("s", "v")).await.unwrap_err(),
        client.delete_snapshot("s").await.unwrap_err(),
        client.get_snapshot("s").await.unwrap_err(),
        client.list_snapshots(None, 0, "").await.unwrap_err(),
    ];
    let unconfirmed = client.validate_volume("v", &[mount()]).await.unwrap().unwrap_err();
    for message in refusals.iter().map(|it| it.message()).chain([&*unconfirmed]) {
        assert!(message.starts_with("*** is wrong") && !message.contains("hunter2"), "{message}");
    }
    assert!(!format!("{client:?}").contains("hunter2"));
}
