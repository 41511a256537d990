//! Layers, probes, deadlines, and a simulated node in an asynchronous test.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use csicontroller::csinode::grpc::{NodeService, Server, blocking, client_deadline};
use csicontroller::csinode::{Error, ErrorKind, Request, Simulator, Source};
use csicontroller::*;
use tonic::service::InterceptorLayer;
use tonic::service::interceptor::InterceptedService;
use tonic::{Code, Status};

use crate::rig::*;

fn refuse(_: tonic::Request<()>) -> Result<tonic::Request<()>, Status> {
    Err(Status::permission_denied("no"))
}

#[tokio::test]
async fn layers_wrap_every_service_in_order() {
    let seen = Arc::new(Mutex::new(String::new()));
    let note = |letter| {
        let seen = seen.clone();
        InterceptorLayer::new(move |request| {
            seen.lock().unwrap().push(letter);
            Ok(request)
        })
    };
    let server = Server::new(identity()).layer(note('a')).layer(note('b'));
    let client = Client::in_process(server.controller(ControllerService::new(Minimal).unwrap()));
    client.probe().await.unwrap();
    client.delete_volume("v").await.unwrap();
    assert_eq!(*seen.lock().unwrap(), "abab");

    let fail = tower::util::MapResultLayer::new(|answer: Result<_, _>| {
        answer.map_err(tower::BoxError::from).and_then(|response| match client_deadline() {
            Some(_) => Err(Status::resource_exhausted("busy").into()),
            None => Ok::<_, tower::BoxError>(response),
        })
    });
    let client = Client::in_process(Server::new(identity()).layer(fail));
    client.probe().await.unwrap();
    assert_eq!(
        code(client.timeout(Duration::from_secs(60)).probe().await),
        Code::ResourceExhausted
    );
}

#[tokio::test]
async fn one_service_can_have_an_interceptor() {
    let node = NodeService::new(Simulator::new().node(Directories), "n1");
    let client =
        Client::in_process(Server::new(identity()).service(InterceptedService::new(node, refuse)));
    assert_eq!(code(client.node_info().await), Code::PermissionDenied);
    assert_eq!(client.plugin_info().await.unwrap().name, "test.example");
}

#[tokio::test]
async fn the_driver_answers_probe() {
    let answers =
        Mutex::new(vec![Err(Error::new(ErrorKind::Precondition, "down")), Ok(true), Ok(false)]);
    let probe = move || std::future::ready(answers.lock().unwrap().pop().unwrap());
    let client = Client::in_process(Server::new(identity().probe(probe)));
    assert_eq!([client.probe().await.unwrap(), client.probe().await.unwrap()], [false, true]);
    assert_eq!(code(client.probe().await), Code::FailedPrecondition);
}

#[tokio::test]
async fn a_panic_in_a_probe_a_layer_or_a_method_fails_only_its_call() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let (service, log) = (ControllerService::new(Full::new()).unwrap(), seen.clone());
    let service = service.observer(move |call| log.lock().unwrap().push(call.to_string()));
    let layer = InterceptorLayer::new(|request| match client_deadline() {
        Some(_) => panic!("hunter2"),
        None => Ok(request),
    });
    let server = Server::new(identity().probe(async || panic!("hunter2")));
    let client = Client::in_process(server.controller(service).layer(layer));
    let answers = [
        client.probe().await.map(drop),
        client.clone().timeout(Duration::from_secs(600)).plugin_info().await.map(drop),
        client.delete_volume("panic").await,
    ];
    for status in answers.map(Result::unwrap_err) {
        assert_eq!((status.code(), status.message()), (Code::Internal, "the plugin panicked"));
    }
    client.plugin_info().await.unwrap();
    let seen = seen.lock().unwrap();
    assert!(matches!(&seen[..], [call] if call.ends_with("the plugin panicked")), "{seen:?}");
}

#[tokio::test]
async fn the_controller_and_the_driver_see_the_deadline_of_the_client() {
    let client = client(Full::new());
    let patient = client.clone().timeout(Duration::MAX);
    assert_eq!(client.create_volume(&named("a")).await.unwrap().context()["deadline"], "None");
    assert_ne!(patient.create_volume(&named("b")).await.unwrap().context()["deadline"], "None");
    let refusal = patient.node_stage(&Request::new("a", mount()), "/s").await.unwrap_err();
    assert!(refusal.message().ends_with("the client has a deadline"), "{refusal}");

    let (sent, timeout) = (Instant::now(), Duration::from_secs(600));
    let is_right = move || async move {
        Ok((sent + timeout..=Instant::now() + timeout).contains(&client_deadline().unwrap()))
    };
    let client = Client::in_process(Server::new(identity().probe(is_right)));
    assert!(client.timeout(timeout).probe().await.unwrap());
}

#[tokio::test]
async fn a_simulated_node_works_in_an_asynchronous_test() {
    let (machine, request) = (Simulator::new(), Request::new("v", mount()).staging_path("/s"));
    let (node, staged) = (machine.node(Directories), request.clone());
    let client =
        Client::in_process(Server::new(identity()).node(NodeService::new(node.clone(), "n1")));
    let deadline = Instant::now() + Duration::from_secs(60);
    blocking(deadline, move || node.stage(&staged, "/s", deadline)).await.unwrap();
    client.node_publish(&request.read_only(true), "/t").await.unwrap();
    assert_eq!(machine.source_at("/t"), Some(Source::Directory("/volumes/v".into())));
    assert!(machine.is_read_only("/t"));
    assert_eq!(client.node_stats("v", "/t").await.unwrap().usage[0].total, 1 << 30);
    client.node_unpublish("v", "/t").await.and(client.node_unstage("v", "/s").await).unwrap();
    assert!(machine.mounts().is_empty());
}

#[tokio::test]
async fn a_simulated_node_can_be_called_directly_in_an_asynchronous_test() {
    struct Waiting;

    impl csinode::Driver for Waiting {
        fn attach(&self, _: &Request, _: Instant) -> csinode::Result<Source> {
            // This panics on a thread that is running asynchronous code.
            tokio::runtime::Handle::current().block_on(async { Ok(Source::Directory("/v".into())) })
        }
    }

    let (machine, deadline) = (Simulator::new(), Instant::now() + Duration::from_secs(60));
    machine.node(Waiting).stage(&Request::new("v", mount()), "/s", deadline).unwrap();
    assert_eq!(machine.source_at("/s"), Some(Source::Directory("/v".into())));
}
