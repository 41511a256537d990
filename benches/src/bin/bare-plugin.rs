//! The least that a node service can do for a directory volume: the mount calls, with no check, no
//! lock and no log. It uses the same gRPC server as the example plugin. With `--thread`, it hands
//! each call to a waiting thread, as it must if a hung filesystem is not to stop the server.
//!
//! Usage: `bare-plugin SOURCE [--thread] --endpoint unix://PATH`

use std::convert::Infallible;
use std::future::pending;
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::{env, fs};

use csicontroller::csinode::grpc::proto::*;
use csicontroller::csinode::grpc::tonic::body::Body;
use csicontroller::csinode::grpc::tonic::codegen::{Service, http};
use csicontroller::csinode::grpc::tonic::server::NamedService;
use csicontroller::csinode::grpc::{self, Identity, ResponseFuture, Server, prost, tonic};
use rustix::mount::{UnmountFlags, mount_bind, unmount};

static SOURCE: LazyLock<String> = LazyLock::new(|| env::args().nth(1).unwrap());
static USES_THREAD: LazyLock<bool> = LazyLock::new(|| env::args().any(|it| it == "--thread"));

#[derive(Clone)]
struct Bare;

impl NamedService for Bare {
    const NAME: &'static str = "csi.v1.Node";
}

fn answer<In: prost::Message + Default + 'static, Out: prost::Message + 'static>(
    request: http::Request<Body>,
    work: fn(In) -> Out,
) -> ResponseFuture {
    grpc::unary(request, move |request: tonic::Request<In>| async move {
        let work = move || work(request.into_inner());
        Ok(if *USES_THREAD { tokio::task::spawn_blocking(work).await.unwrap() } else { work() })
    })
}

impl Service<http::Request<Body>> for Bare {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> ResponseFuture {
        match request.uri().path().rsplit('/').next().unwrap() {
            "NodeStageVolume" => answer(request, |it: NodeStageVolumeRequest| {
                mount_bind(&*SOURCE, it.staging_target_path).unwrap();
            }),
            "NodePublishVolume" => answer(request, |it: NodePublishVolumeRequest| {
                fs::create_dir(&it.target_path).unwrap();
                mount_bind(it.staging_target_path, it.target_path).unwrap();
            }),
            "NodeGetVolumeStats" => answer(request, |it: NodeGetVolumeStatsRequest| {
                let (mut usage, mut response) =
                    <(VolumeUsage, NodeGetVolumeStatsResponse)>::default();
                usage.total = rustix::fs::statvfs(it.volume_path).unwrap().f_blocks.cast_signed();
                response.usage.push(usage);
                response
            }),
            "NodeUnpublishVolume" => answer(request, |it: NodeUnpublishVolumeRequest| {
                unmount(&it.target_path, UnmountFlags::empty()).unwrap();
                fs::remove_dir(it.target_path).unwrap();
            }),
            "NodeUnstageVolume" => answer(request, |it: NodeUnstageVolumeRequest| {
                unmount(it.staging_target_path, UnmountFlags::empty()).unwrap();
            }),
            _ => grpc::unimplemented(),
        }
    }
}

fn main() {
    let endpoint = env::args().next_back().unwrap().parse().unwrap();
    let server = Server::new(Identity::new("bare", "1").unwrap()).service(Bare);
    nodekit_benches::plugin::runtime().block_on(server.serve(&endpoint, pending())).unwrap();
}
