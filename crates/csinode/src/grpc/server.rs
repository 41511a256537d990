//! Serving a plugin's services until it is told to stop.

use std::convert::Infallible;
use std::fmt;
use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::server::NamedService;
use tonic::service::Routes;

use super::work::Workers;
use super::{Identity, NodeService, blocking, socket};
use crate::{Driver, Endpoint, Error, Result};

/// How long connections have to finish once the node's work has ended.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

/// How long to wait after `accept` has failed, as it does again at once while no descriptor is free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// A plugin's services on its socket.
pub struct Server {
    routes: Routes,
    workers: Option<Workers>,
}

impl Server {
    /// A server of the identity service.
    pub fn new(identity: Identity) -> Self {
        Self { routes: Routes::new(identity), workers: None }
    }

    /// Adds the node service.
    #[must_use]
    pub fn node<D: Driver>(self, node: NodeService<D>) -> Self {
        Self { workers: Some(node.workers.clone()), ..self }.service(node)
    }

    /// Adds another tonic service, such as a controller.
    ///
    /// # Panics
    ///
    /// If it has one of that name already.
    #[must_use]
    pub fn service<S>(self, service: S) -> Self
    where
        S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible>,
        S: NamedService + Clone + Send + Sync + 'static,
        S::Future: Send + 'static,
    {
        Self { routes: self.routes.add_service(service), ..self }
    }

    /// Serves at `endpoint` until `stop` is ready. It needs a tokio runtime with I/O and time.
    ///
    /// The socket has mode 0600. One that a killed plugin left is replaced, and one that is being
    /// served is refused. On `stop` it removes the socket, so that a successor can start. It then lets
    /// each node call that has begun run to its end or its time limit, and gives the connections two
    /// more seconds. It unmounts nothing, and installs no signal handler.
    pub async fn serve(self, endpoint: &Endpoint, stop: impl Future<Output = ()>) -> Result<()> {
        let path = endpoint.path().as_path();
        let failed = |error: std::io::Error| Error::io("serve at", path, error);
        let owned = path.to_owned();
        let patience = Instant::now() + Duration::from_secs(30);
        let (listener, file) = blocking(patience, move || socket::bind(&owned)).await?;
        let listener = tokio::net::UnixListener::from_std(listener).map_err(failed)?;
        let incoming = UnixListenerStream::new(listener).then(async |accepted| {
            if accepted.is_err() {
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
            accepted
        });
        let (begin_shutdown, shutdown) = oneshot::channel::<()>();
        let server = tonic::transport::Server::builder();
        let mut served =
            pin!(server.serve_with_incoming_shutdown(self.routes.prepare(), incoming, async {
                let _ = shutdown.await;
            }));
        let close = async || {
            if let Some(workers) = &self.workers {
                workers.close().await;
            }
        };
        let stopped = async {
            stop.await;
            // A successor can serve the other volumes while a call here is stuck.
            drop((begin_shutdown, file));
            close().await;
            // tonic would wait for ever for a client that has stopped reading.
            tokio::time::sleep(LAST_ANSWERS).await;
        };
        let served = tokio::select! { served = &mut served => served, () = stopped => Ok(()) };
        close().await;
        served.map_err(|error| failed(std::io::Error::other(error)))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}
