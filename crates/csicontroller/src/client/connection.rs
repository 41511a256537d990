//! Reaching a plugin, and making one call.

use std::error::Error as _;
use std::fmt;
use std::time::Duration;

use csinode::grpc::{Server, shared};
use csinode::{Endpoint, Secret};
use tokio::time::{Instant, timeout_at};
use tonic::client::Grpc;
use tonic::service::Routes;
use tonic::transport::{self, Channel};
use tonic::{Code, Status};
use tonic_prost::ProstCodec;

use crate::types::map::{Map, collect};

#[derive(Clone)]
enum Transport {
    Socket(Channel),
    InProcess(Routes),
}

/// A client for a plugin's identity, controller and node services. It needs a tokio runtime, and a
/// clone shares the connection.
///
/// # Errors of every call
///
/// A call fails with the plugin's gRPC status. The status is `UNAVAILABLE` if the plugin cannot be
/// reached, `DEADLINE_EXCEEDED` after the [timeout](Self::timeout), and `INTERNAL` for a response
/// that lacks a required field.
///
/// # Example
///
/// This tests a whole plugin, without root and without a socket.
///
/// ```
/// use csicontroller::csinode::grpc::{Identity, NodeService, Server};
/// use csicontroller::csinode::{AccessMode, Capability, Driver, Request, Simulator};
/// use csicontroller::{Client, Controller, ControllerService, CreateRequest};
///
/// async fn a_new_volume_can_be_staged(controller: impl Controller, driver: impl Driver) {
///     let machine = Simulator::new();
///     let server = Server::new(Identity::new("test.example.com", "1").unwrap())
///         .controller(ControllerService::new(controller).unwrap())
///         .node(NodeService::new(machine.node(driver), "node-1"));
///     let client = Client::in_process(server);
///
///     let capability = Capability::mount(AccessMode::SingleNodeWriter);
///     let volume = client.create_volume(&CreateRequest::new("db", capability.clone())).await.unwrap();
///     let request = Request::new(volume.id(), capability).volume_context(volume.context());
///     client.node_stage(&request, "/staging").await.unwrap();
///     assert!(machine.source_at("/staging").is_some());
/// }
/// ```
#[derive(Clone)]
pub struct Client {
    transport: Transport,
    timeout: Option<Duration>,
    secrets: Secret<Map>,
}

/// tonic's own message is only "transport error".
fn unreachable(error: &transport::Error) -> Status {
    let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    Status::unavailable(format!("cannot reach the plugin: {}", cause.unwrap_or(error)))
}

/// tonic gives a lost connection one of several codes, depending on when it was lost.
fn unless_lost(status: Status) -> Status {
    status.source().and_then(|cause| cause.downcast_ref()).map(unreachable).unwrap_or(status)
}

/// The status for a response that could not be read.
pub(super) fn malformed(error: csinode::Error) -> Status {
    Status::internal(format!("the plugin's response is not valid: {error}"))
}

impl Client {
    /// Connects to a plugin's socket. If the plugin restarts, a later call connects again.
    ///
    /// # Errors
    ///
    /// `UNAVAILABLE` if nothing accepts the connection.
    pub async fn connect(endpoint: &Endpoint) -> Result<Self, Status> {
        let address = format!("unix://{}", endpoint.path().as_path().display());
        let connect = async { transport::Endpoint::try_from(address)?.connect().await };
        let channel = connect.await.map_err(|error| unreachable(&error))?;
        Ok(Self::new(Transport::Socket(channel)))
    }

    /// Calls the services of `server` directly, through its layers but with no socket.
    pub fn in_process(server: Server) -> Self {
        Self::new(Transport::InProcess(shared::into_routes(server)))
    }

    fn new(transport: Transport) -> Self {
        Self { transport, timeout: None, secrets: Secret::default() }
    }

    /// Sets how long to wait for each call, and tells the plugin. By default there is no limit.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        // This is the longest that gRPC's header can express.
        Self { timeout: Some(timeout.min(Duration::from_secs(99_999_999 * 3600))), ..self }
    }

    /// Sets the secrets of every controller call that takes any. A node's request has its own.
    #[must_use]
    pub fn secrets(
        self,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        Self { secrets: collect(pairs).into(), ..self }
    }

    pub(super) fn exposed_secrets(&self) -> Map {
        self.secrets.expose().clone()
    }

    /// Sends any message to `method`, such as `/csi.v1.Node/NodeStageVolume`. Use it for a request
    /// that the other methods cannot build, or a service that they do not know.
    ///
    /// # Errors
    ///
    /// `INVALID_ARGUMENT` if `method` is not a path, and the [errors of every
    /// call](Self#errors-of-every-call).
    pub async fn call<Out: prost::Message + Default + 'static>(
        &self,
        method: &str,
        message: impl prost::Message + 'static,
    ) -> Result<Out, Status> {
        let not_a_path = |_| Status::invalid_argument(format!("{method:?} is not a method's path"));
        let path = method.parse().map_err(not_a_path)?;
        let mut request = tonic::Request::new(message);
        if let Some(timeout) = self.timeout {
            request.set_timeout(timeout);
        }
        let exchange = async {
            let response = match self.transport.clone() {
                Transport::Socket(channel) => {
                    let mut grpc = Grpc::new(channel);
                    grpc.ready().await.map_err(|error| unreachable(&error))?;
                    grpc.unary(request, path, ProstCodec::default()).await.map_err(unless_lost)
                }
                Transport::InProcess(routes) => {
                    Grpc::new(routes).unary(request, path, ProstCodec::default()).await
                }
            };
            response.map(tonic::Response::into_inner)
        };
        let Some(timeout) = self.timeout else { return exchange.await };
        let deadline = Instant::now() + timeout;
        let late = || Status::deadline_exceeded(format!("no answer came within {timeout:?}"));
        let is_cut_off = |it: &Status| matches!(it.code(), Code::Cancelled | Code::Unavailable);
        match timeout_at(deadline, exchange).await.map_err(|_| late())? {
            // tonic has its own timer on each side, and gives those other codes.
            Err(status) if is_cut_off(&status) && Instant::now() >= deadline => Err(late()),
            answer => answer,
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
