//! A plugin advertises what it implements, and nothing else.

use csicontroller::ControllerCapability::*;
use csicontroller::csinode::grpc::{NodeService, Server};
use csicontroller::csinode::{ExpandRequest, Result, Simulator};
use csicontroller::*;
use tonic::Code;

use crate::rig::*;

async fn node_expands(client: &Client) -> bool {
    let is_advertised =
        client.node_capabilities().await.unwrap().contains(&NodeCapability::ExpandVolume);
    let expected = if is_advertised { Code::NotFound } else { Code::Unimplemented };
    assert_eq!(code(client.node_expand(&ExpandRequest::new("v"), "/t").await), expected);
    is_advertised
}

#[tokio::test]
async fn a_minimal_controller_offers_only_creating_and_deleting() {
    let client = client(Minimal);
    let offered = client.controller_capabilities().await.unwrap();
    assert_eq!(offered, [CreateDeleteVolume, SingleNodeMultiWriter]);
    assert_eq!(client.plugin_capabilities().await.unwrap(), [PluginCapability::ControllerService]);
    assert!(!node_expands(&client).await);
    assert_eq!(code(client.list_volumes(0, "").await), Code::Unimplemented);
    assert_eq!(code(client.delete_snapshot("s").await), Code::Unimplemented);
    // None of these may quietly become an ordinary empty volume.
    for request in [
        named("v").with_source(ContentSource::Snapshot("s".into())),
        named("v").with_source(ContentSource::Volume("o".into())),
        named("v").with_mutable_parameters([("iops", "1")]),
    ] {
        assert_eq!(code(client.create_volume(&request).await), Code::InvalidArgument);
    }
}

#[tokio::test]
async fn a_full_controller_offers_each_of_its_methods() {
    let client = client(Full::new());
    let offered = client.controller_capabilities().await.unwrap();
    let numbers: Vec<_> = offered.into_iter().map(|it| it as i32).collect();
    assert_eq!(numbers, [1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 14, 15]);
    let plugin = [PluginCapability::ControllerService, PluginCapability::OfflineExpansion];
    assert_eq!(client.plugin_capabilities().await.unwrap(), plugin);
    assert!(node_expands(&client).await);
}

#[tokio::test]
async fn what_is_turned_off_is_neither_offered_nor_served() {
    let service = ControllerService::new(Full::new()).unwrap();
    let client =
        Client::in_process(server(service.without(PublishUnpublishVolume).without(ExpandVolume)));
    let offered = client.controller_capabilities().await.unwrap();
    assert!(
        [PublishUnpublishVolume, PublishReadonly, ExpandVolume]
            .iter()
            .all(|it| !offered.contains(it))
    );
    assert_eq!(code(client.unpublish_volume("v", None).await), Code::Unimplemented);
    assert!(!node_expands(&client).await);
}

#[tokio::test]
async fn a_node_can_expand_without_its_controller() {
    let node = || NodeService::new(Simulator::new().node(Directories), "n1");
    let with =
        |identity| Server::new(identity).controller(ControllerService::new(Minimal).unwrap());
    for (server, expands) in [
        (Server::new(identity()).node(node()), true),
        (Server::new(identity()).node(node().expansion(false)), false),
        (with(identity()).node(node().expansion(true)), true),
        (with(identity().online_expansion(true)).node(node()), true),
    ] {
        assert_eq!(node_expands(&Client::in_process(server)).await, expands);
    }
}

#[test]
fn half_of_a_capability_is_refused_at_the_start() {
    struct Half;
    impl Controller for Half {
        async fn create_volume(&self, request: &CreateRequest, cx: &Context) -> Result<Volume> {
            Minimal.create_volume(request, cx).await
        }

        async fn delete_volume(&self, _: &str, _: &Context) -> Result<()> {
            Ok(())
        }

        // A method that does its work before it returns a future must not be called to find it.
        fn publish_volume(
            &self,
            _: &PublishRequest,
            _: &Context,
        ) -> impl Future<Output = Result<Map>> {
            std::future::ready(Ok(None::<Map>.into_iter().next().expect("it was called")))
        }
    }
    let error = ControllerService::new(Half).unwrap_err().to_string();
    assert!(
        error.ends_with("publish_volume, so it must implement unpublish_volume too"),
        "{error}"
    );
}
