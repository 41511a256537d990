//! Taking turns, cancellation and shutdown.

use std::sync::{Arc, Barrier};
use std::time::Duration;

use csicontroller::csinode::grpc::blocking;
use csicontroller::csinode::{Endpoint, Request, Result};
use csicontroller::*;
use tokio::sync::oneshot;
use tonic::Code;

use crate::rig::*;

const BRIEFLY: Duration = Duration::from_millis(100);

/// Starts a call that waits in the controller, and cancels it.
async fn abandon<T: Send + 'static>(
    controller: &Full,
    call: impl Future<Output = T> + Send + 'static,
) {
    let (before, call) = (controller.begun().len(), tokio::spawn(call));
    until(|| controller.begun().len() > before).await;
    call.abort();
}

#[tokio::test]
async fn a_cancelled_call_keeps_its_turn_and_one_that_waits_never_runs() {
    let controller = Full::new();
    let client = client(controller.clone());
    let (other, impatient) = (client.clone(), client.clone().timeout(BRIEFLY));
    abandon(&controller, async move { other.create_volume(&named("slow")).await }).await;
    assert_eq!(code(impatient.delete_volume("slow").await), Code::DeadlineExceeded);
    assert_eq!(code(impatient.node_unstage("slow", "/s").await), Code::DeadlineExceeded);
    client.create_volume(&named("other")).await.unwrap();
    controller.permits.add_permits(1);
    client.get_volume("slow").await.unwrap();
    assert_eq!(controller.begun(), ["create slow", "create other"]);
}

#[tokio::test]
async fn a_source_is_not_deleted_or_staged_while_it_is_copied() {
    let controller = Full::new();
    let client = client(controller.clone());
    let impatient = client.clone().timeout(BRIEFLY);
    client.create_volume(&named("v")).await.unwrap();
    client.create_snapshot(&SnapshotRequest::new("s", "v")).await.unwrap();

    let other = client.clone();
    abandon(
        &controller,
        async move { other.create_snapshot(&SnapshotRequest::new("slow", "v")).await },
    )
    .await;
    let stage = impatient.node_stage(&Request::new("v", mount()), "/s").await;
    assert_eq!(code(stage), Code::DeadlineExceeded);
    assert_eq!(code(impatient.delete_snapshot("slow").await), Code::DeadlineExceeded);
    controller.permits.add_permits(1);

    let (other, restore) =
        (client.clone(), named("slow").with_source(ContentSource::Snapshot("s".into())));
    abandon(&controller, async move { other.create_volume(&restore).await }).await;
    assert_eq!(code(impatient.delete_snapshot("s").await), Code::DeadlineExceeded);
    client.delete_volume("s").await.expect("a volume is not a snapshot of the same name");
}

#[tokio::test]
async fn clones_of_each_other_and_of_themselves_do_not_deadlock() {
    let controller = Full::new();
    let client = client(controller.clone());
    let other = client.clone();
    abandon(&controller, async move { other.delete_volume("slow").await }).await;
    let clone = async |name, source: &str| {
        code(
            client
                .create_volume(&named(name).with_source(ContentSource::Volume(source.into())))
                .await,
        )
    };
    let release = async {
        tokio::time::sleep(BRIEFLY).await;
        controller.permits.add_permits(1);
    };
    let (one, two, three, ()) =
        tokio::join!(clone("slow", "z"), clone("z", "slow"), clone("z", "z"), release);
    assert_eq!([one, two, three], [Code::NotFound; 3]);
}

#[tokio::test]
async fn a_stuck_call_is_aborted_and_a_panic_frees_the_volume() {
    let service = ControllerService::new(Full::new()).unwrap().time_limit(BRIEFLY);
    let client = Client::in_process(server(service));
    for _ in 0..2 {
        assert_eq!(code(client.delete_volume("slow").await), Code::Aborted);
        let status = client.delete_volume("panic").await.unwrap_err();
        assert_eq!((status.code(), status.message()), (Code::Internal, "the plugin panicked"));
    }
}

#[tokio::test]
async fn blocking_work_keeps_the_turn_after_its_method_has_given_up() {
    struct Stuck(Arc<Barrier>);

    impl Controller for Stuck {
        async fn create_volume(&self, request: &CreateRequest, _: &Context) -> Result<Volume> {
            let (barrier, volume) = (self.0.clone(), Volume::new(request.name(), 0));
            let work = move || {
                barrier.wait();
                Ok(volume)
            };
            blocking(std::time::Instant::now(), work).await
        }

        async fn delete_volume(&self, _: &str, _: &Context) -> Result<()> {
            Ok(())
        }
    }

    let barrier = Arc::new(Barrier::new(2));
    let client = client(Stuck(barrier.clone()));
    assert_eq!(code(client.create_volume(&named("v")).await), Code::Aborted);
    let impatient = client.clone().timeout(BRIEFLY);
    assert_eq!(code(impatient.delete_volume("v").await), Code::DeadlineExceeded);
    barrier.wait();
    client.delete_volume("v").await.unwrap();
}

#[tokio::test]
async fn shutdown_waits_for_a_call_and_answers_it() {
    let (directory, controller) = (tempfile::tempdir().unwrap(), Full::new());
    let socket = directory.path().join("csi.sock");
    let endpoint: Endpoint = format!("unix://{}", socket.display()).parse().unwrap();
    assert_eq!(code(Client::connect(&endpoint).await), Code::Unavailable);
    let (server, (stop, stopped)) =
        (server(ControllerService::new(controller.clone()).unwrap()), oneshot::channel::<()>());
    let serving = endpoint.clone();
    let server =
        tokio::spawn(async move { server.serve(&serving, async { _ = stopped.await }).await });
    until(|| std::os::unix::net::UnixStream::connect(&socket).is_ok()).await;
    let client = Client::connect(&endpoint).await.unwrap();
    let other = client.clone();
    let call = tokio::spawn(async move { other.create_volume(&named("slow")).await });
    until(|| !controller.begun().is_empty()).await;
    drop(stop);
    // Connections alone get two seconds.
    tokio::time::sleep(Duration::from_millis(2500)).await;
    assert!(!server.is_finished() && !socket.exists());
    assert_eq!(code(client.probe().await), Code::Unavailable);
    controller.permits.add_permits(1);
    assert_eq!(call.await.unwrap().unwrap().id(), "slow");
    server.await.unwrap().unwrap();
}
