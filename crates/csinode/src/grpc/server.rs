//! Serving a plugin's services until it is told to stop.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tonic::server::NamedService;
use tonic::service::Routes;
use tower::Layer;

use super::incoming::{Expansion, Plugin};
use super::routes::{self, AnyService, ControllerRoute};
use super::workers::blocking;
use super::{Identity, NodeService, Registration, connection, registration, socket};
use crate::{Driver, Endpoint, Error, Result};

/// How long connections have to finish once the calls' work has ended.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

/// Serves a plugin's services on its Unix socket. The [module documentation](super) has an example.
pub struct Server {
    routes: Routes,
    /// Each wraps the routes in a layer. The first is the outermost.
    layers: Vec<Box<dyn Fn(Routes) -> Routes + Send + Sync>>,
    controller: Option<Expansion>,
    online_expansion: bool,
    name: String,
    registration: Option<Registration>,
}

impl Server {
    /// Creates a server with only the identity service.
    pub fn new(identity: Identity) -> Self {
        let (name, online_expansion) = (identity.name.clone(), identity.online_expansion);
        let (layers, controller, registration) = Default::default();
        let routes = Routes::new(identity);
        Self { routes, layers, controller, online_expansion, name, registration }
    }

    /// Registers the plugin with kubelet for as long as the server runs.
    #[must_use]
    pub fn register(self, registration: Registration) -> Self {
        Self { registration: Some(registration), ..self }
    }

    /// Adds the node service.
    #[must_use]
    pub fn node<D: Driver>(self, node: NodeService<D>) -> Self {
        self.service(node)
    }

    /// Adds the `ControllerService` of the `csicontroller` crate, which has an example.
    ///
    /// The identity service then advertises `CONTROLLER_SERVICE`, and the kind of expansion that
    /// the controller has.
    ///
    /// # Panics
    ///
    /// Panics if the server already has a controller.
    #[must_use]
    pub fn controller(self, controller: impl ControllerRoute) -> Self {
        let expansion = match controller.expansion() {
            Expansion::Never if self.online_expansion => Expansion::Online,
            other => other,
        };
        Self { controller: Some(expansion), routes: routes::add(self.routes, controller), ..self }
    }

    /// Adds another tonic service, with or without an interceptor.
    ///
    /// # Panics
    ///
    /// Panics if the server already has a service with that name.
    #[must_use]
    pub fn service<S>(self, service: S) -> Self
    where
        S: AnyService + NamedService,
    {
        Self { routes: routes::add(self.routes, service), ..self }
    }

    /// Puts a tower layer around all the services, whenever they are added. The first layer sees a
    /// request first. A layer's error becomes the call's status.
    ///
    /// ```
    /// use csinode::grpc::tonic::{Request, Status, service::InterceptorLayer};
    /// use csinode::grpc::{Identity, Server};
    ///
    /// let check = |request: Request<()>| match request.metadata().get("x-cluster") {
    ///     Some(cluster) if cluster != "east" => Err(Status::permission_denied("another cluster")),
    ///     _ => Ok(request),
    /// };
    /// let identity = Identity::new("nfs.example.com", "1.0.0")?;
    /// let server = Server::new(identity).layer(InterceptorLayer::new(check));
    /// # Ok::<(), csinode::Error>(())
    /// ```
    #[doc(alias("interceptor", "middleware"))]
    #[must_use]
    pub fn layer<L>(mut self, layer: L) -> Self
    where
        L: Layer<Routes, Service: AnyService> + Send + Sync + 'static,
    {
        self.layers.push(Box::new(move |inner| routes::all_to(layer.layer(inner.prepare()))));
        self
    }

    /// Returns the services inside their layers, and what the services share.
    pub(super) fn assemble(&self) -> (Routes, Arc<Plugin>) {
        let plugin = Arc::new(Plugin { controller: self.controller, ..Plugin::default() });
        let layered = self.layers.iter().rfold(self.routes.clone(), |inner, wrap| wrap(inner));
        (routes::with_incoming(layered, plugin.clone()).prepare(), plugin)
    }

    /// Serves at `endpoint` until `stop` completes. It requires a tokio runtime with I/O and time.
    ///
    /// The socket has mode 0600. A stale socket from a killed plugin is replaced. When `stop`
    /// completes, the socket is removed at once, so that a new plugin process can start. Each
    /// running call of the node and the controller then continues to its end or its time limit, and
    /// connections get two more seconds. The server unmounts nothing, and installs no signal
    /// handler.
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
        let (routes, plugin) = self.assemble();
        let stop = registration::until(self.registration, self.name, stop).await?;
        let incoming = connection::accept(listener);
        let (begin_shutdown, shutdown) = oneshot::channel::<()>();
        let server = tonic::transport::Server::builder();
        let shutdown = async { _ = shutdown.await };
        let mut served = pin!(server.serve_with_incoming_shutdown(routes, incoming, shutdown));
        let stopped = async {
            stop.await;
            // A new plugin process can serve the other volumes while a call here is stuck.
            drop((begin_shutdown, file));
            plugin.turns.close().await;
            // tonic would wait for ever for a client that has stopped reading.
            tokio::time::sleep(LAST_ANSWERS).await;
        };
        let served = tokio::select! { served = &mut served => served, () = stopped => Ok(()) };
        plugin.turns.close().await;
        served.map_err(|error| failed(std::io::Error::other(error)))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}
