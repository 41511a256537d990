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

use super::workers::{Workers, blocking};
use super::{Identity, NodeService, Registration, registration, socket};
use crate::{Driver, Endpoint, Error, Result};

/// How long connections have to finish once the node's work has ended.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

/// The pause after `accept` fails. Without a free descriptor, it would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Serves a plugin's services on its Unix socket. The [module documentation](super) has an example.
pub struct Server {
    routes: Routes,
    workers: Option<Workers>,
    name: String,
    registration: Option<Registration>,
}

impl Server {
    /// Creates a server with only the identity service.
    pub fn new(identity: Identity) -> Self {
        let name = identity.name.clone();
        Self { routes: Routes::new(identity), workers: None, name, registration: None }
    }

    /// Registers the plugin with kubelet for as long as the server runs.
    #[must_use]
    pub fn register(self, registration: Registration) -> Self {
        Self { registration: Some(registration), ..self }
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
    /// Panics if the server already has a service with that name.
    #[must_use]
    pub fn service<S>(self, service: S) -> Self
    where
        S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible>,
        S: NamedService + Clone + Send + Sync + 'static,
        S::Future: Send + 'static,
    {
        Self { routes: self.routes.add_service(service), ..self }
    }

    /// Serves at `endpoint` until `stop` completes. It requires a tokio runtime with I/O and time.
    ///
    /// The socket has mode 0600. A stale socket from a killed plugin is replaced. When `stop`
    /// completes, the socket is removed at once, so that a new plugin process can start. Each
    /// running node call then continues to its end or its time limit, and connections get two more
    /// seconds. The server unmounts nothing, and installs no signal handler.
    ///
    /// # Errors
    ///
    /// Fails with the code `socket-taken` if another process serves the endpoint, or if the path is
    /// not a socket. It also fails if the socket cannot be created. The same goes for the socket of
    /// a [`Registration`].
    pub async fn serve(self, endpoint: &Endpoint, stop: impl Future<Output = ()>) -> Result<()> {
        let path = endpoint.path().as_path();
        let failed = |error: std::io::Error| Error::io("serve at", path, error);
        let owned = path.to_owned();
        let timeout = Instant::now() + Duration::from_secs(30);
        let (listener, file) = blocking(timeout, move || socket::bind(&owned)).await?;
        let listener = tokio::net::UnixListener::from_std(listener).map_err(failed)?;
        let stop = registration::until(self.registration, self.name, stop).await?;
        let incoming = UnixListenerStream::new(listener).then(async |accepted| {
            if accepted.is_err() {
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
            accepted
        });
        let (begin_shutdown, shutdown) = oneshot::channel::<()>();
        let (server, routes) = (tonic::transport::Server::builder(), self.routes.prepare());
        let shutdown = async { _ = shutdown.await };
        let mut served = pin!(server.serve_with_incoming_shutdown(routes, incoming, shutdown));
        let close = async || {
            if let Some(workers) = &self.workers {
                workers.close().await;
            }
        };
        let stopped = async {
            stop.await;
            // A new plugin process can serve the other volumes while a call here is stuck.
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
