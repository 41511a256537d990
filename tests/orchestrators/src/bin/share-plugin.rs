//! A Swarm plugin whose volumes are directories in `/volumes`, which every host of a test shares.
//!
//! Unlike the example plugin, it accepts every access mode. The parameter `topology` is the value
//! of a volume's one topology segment, and with the parameter `refuse` the volume is never created.
//!
//! Its controller is not built on `csicontroller`, which refuses the access mode `UNKNOWN`. Swarm
//! sends that for some volumes, and the tests need those to be created.

use std::collections::HashMap;
use std::future::{pending, ready};
use std::time::Instant;
use std::{env, fs};

use csinode::grpc::proto::{Empty, ServiceCapability, Topology};
use csinode::grpc::tonic::body::Body;
use csinode::grpc::tonic::codegen::{Service, http};
use csinode::grpc::{Identity, NodeService, ResponseFuture, Server, tonic, unary, unimplemented};
use csinode::{Driver, Error, ErrorKind, Node, Request, Result, Source};

#[derive(Clone)]
struct Shares;

impl Driver for Shares {
    fn attach(&self, request: &Request, _: Instant) -> Result<Source> {
        Ok(Source::Directory(format!("/volumes/{}", request.volume_id()).into()))
    }
}

#[derive(prost::Message)]
struct Create {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(map = "string, string", tag = "4")]
    parameters: HashMap<String, String>,
}
#[derive(prost::Message)]
struct Created {
    #[prost(message, optional, tag = "1")]
    volume: Option<Volume>,
}
#[derive(prost::Message)]
struct Volume {
    #[prost(string, tag = "2")]
    id: String,
    #[prost(message, repeated, tag = "5")]
    topology: Vec<Topology>,
}
#[derive(prost::Message)]
struct Capabilities {
    #[prost(message, repeated, tag = "1")]
    list: Vec<ServiceCapability>,
}

fn create(request: Create) -> Result<Created> {
    if request.parameters.contains_key("refuse") {
        return Err(Error::new(ErrorKind::InvalidInput, "the parameters ask for a refusal"));
    }
    fs::create_dir_all(format!("/volumes/{}", request.name)).unwrap();
    let topology = request.parameters.get("topology").map(|value| {
        let mut topology = Topology::default();
        topology.segments.insert("place".into(), value.clone());
        topology
    });
    Ok(Created { volume: Some(Volume { id: request.name, topology: Vec::from_iter(topology) }) })
}

impl tonic::server::NamedService for Shares {
    const NAME: &'static str = "csi.v1.Controller";
}

impl Service<http::Request<Body>> for Shares {
    type Response = http::Response<Body>;
    type Error = std::convert::Infallible;
    type Future = ResponseFuture;

    fn poll_ready(
        &mut self,
        _: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Result<(), Self::Error>> {
        Ok(()).into()
    }

    fn call(&mut self, request: http::Request<Body>) -> ResponseFuture {
        match request.uri().path().rsplit('/').next().unwrap() {
            "CreateVolume" => {
                unary(request, |it: tonic::Request<Create>| ready(create(it.into_inner())))
            }
            "DeleteVolume" => unary(request, |it: tonic::Request<Create>| {
                fs::remove_dir_all(format!("/volumes/{}", it.into_inner().name)).unwrap();
                ready(Ok(Empty::default()))
            }),
            "ControllerGetCapabilities" => unary(request, |_: tonic::Request<Empty>| {
                ready(Ok(Capabilities { list: vec![1.into()] }))
            }),
            _ => unimplemented(),
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let hostname = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let identity = Identity::new("share-plugin", "1")?.controller(true).topology(true);
    let node = NodeService::new(Node::new(Shares), hostname.trim());
    let endpoint = env::var("CSI_ENDPOINT").unwrap().parse()?;
    Server::new(identity).node(node).service(Shares).serve(&endpoint, pending()).await
}
