//! kubelet's plugin registration service, which the node-driver-registrar sidecar otherwise serves.

use std::convert::Infallible;
use std::fmt;
use std::future::ready;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};
use tokio::net::UnixListener;
use tokio::sync::Notify;
use tonic::body::Body;
use tonic::codegen::http;

use super::connection;
use super::proto::Empty;
use super::socket::{self, SocketFile};
use super::unary::{ResponseFuture, constant, unary, unimplemented};
use super::workers::blocking;
use crate::{Endpoint, Error, Result};

/// The pause before the plugin offers itself again after a failure.
const RETRY_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, prost::Message)]
struct PluginInfo {
    #[prost(string, tag = "1")]
    r#type: String,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, tag = "3")]
    endpoint: String,
    #[prost(string, repeated, tag = "4")]
    supported_versions: Vec<String>,
}

#[derive(Clone, prost::Message)]
struct RegistrationStatus {
    #[prost(bool, tag = "1")]
    plugin_registered: bool,
    #[prost(string, tag = "2")]
    error: String,
}

/// Registers the plugin with kubelet, so that it needs no node-driver-registrar sidecar.
///
/// While the [`Server`](super::Server) runs, it keeps the socket `<plugin name>-reg.sock` in the
/// directory that kubelet watches. kubelet registers the plugin when it finds that socket, also
/// after its own restart, and unregisters the plugin when the socket is removed. If kubelet refuses
/// the plugin, the server keeps running, and makes the socket anew so that kubelet tries again.
///
/// ```
/// use csinode::grpc::{Identity, Registration, Server};
///
/// let on_host = "unix:///var/lib/kubelet/plugins/nfs.example.com/csi.sock".parse()?;
/// let registration = Registration::new("/registration", on_host).observer(|it| eprintln!("{it}"));
/// let server = Server::new(Identity::new("nfs.example.com", "1.0.0")?).register(registration);
/// # Ok::<(), csinode::Error>(())
/// ```
#[doc(alias("node-driver-registrar", "plugins_registry"))]
#[derive(Clone)]
pub struct Registration {
    directory: PathBuf,
    host_endpoint: Endpoint,
    observer: Arc<dyn Fn(&Finding) + Send + Sync>,
}

impl Registration {
    /// `directory` is the plugin's path to kubelet's `plugins_registry`. `host_endpoint` is
    /// kubelet's path to the socket that the server serves.
    pub fn new(directory: impl Into<PathBuf>, host_endpoint: Endpoint) -> Self {
        Self { directory: directory.into(), host_endpoint, observer: Arc::new(|_| {}) }
    }

    /// Sets a function to call with the result of each attempt: the note `registered`, or the error
    /// `not-registered`. It must not block.
    #[must_use]
    pub fn observer(self, observer: impl Fn(&Finding) + Send + Sync + 'static) -> Self {
        Self { observer: Arc::new(observer), ..self }
    }

    fn report(&self, finding: &Finding) {
        // A log that can no longer be written must not stop the plugin.
        let _ = catch_unwind(AssertUnwindSafe(|| (self.observer)(finding)));
    }

    fn report_failure(&self, why: &str) {
        let message = format!("the plugin is not registered with kubelet: {}", printable(why));
        let fix = format!(
            "the plugin will try again; if this repeats, check that {} is the plugin's socket on \
             the host, and that {} is a hostPath volume of kubelet's plugins_registry",
            self.host_endpoint.path(),
            printable(&self.directory)
        );
        self.report(&Finding::new(Severity::Error, "not-registered", message).with_fix(fix));
    }

    async fn listen(&self, name: &str) -> Result<(UnixListener, SocketFile)> {
        let path = self.directory.join(format!("{name}-reg.sock"));
        let (owned, deadline) = (path.clone(), Instant::now() + Duration::from_secs(30));
        let (listener, file) = blocking(deadline, move || socket::bind(&owned)).await?;
        let listener = UnixListener::from_std(listener);
        Ok((listener.map_err(|error| Error::io("listen at", &path, error))?, file))
    }

    /// Answers one call of kubelet, and notifies `refused` if it says that the registration failed.
    fn answer(
        &self,
        name: &str,
        refused: &Arc<Notify>,
        request: http::Request<Body>,
    ) -> ResponseFuture {
        match request.uri().path() {
            "/pluginregistration.Registration/GetInfo" => {
                let info = PluginInfo {
                    r#type: "CSIPlugin".into(),
                    name: name.into(),
                    endpoint: self.host_endpoint.path().to_string(),
                    supported_versions: vec!["1.0.0".into()],
                };
                constant(request, info)
            }
            "/pluginregistration.Registration/NotifyRegistrationStatus" => {
                let (this, refused) = (self.clone(), refused.clone());
                unary(request, move |status: tonic::Request<RegistrationStatus>| {
                    if status.get_ref().plugin_registered {
                        let message = "kubelet has registered the plugin";
                        this.report(&Finding::new(Severity::Info, "registered", message));
                    } else {
                        this.report_failure(&status.get_ref().error);
                        refused.notify_one();
                    }
                    ready(Ok(Empty {}))
                })
            }
            _ => unimplemented(),
        }
    }

    /// Serves one socket until a while after kubelet has refused the plugin, and then removes it.
    async fn offer(&self, name: &str, (listener, _file): (UnixListener, SocketFile)) {
        let refused = Arc::new(Notify::new());
        let (this, name, notify) = (self.clone(), name.to_owned(), refused.clone());
        let service = tower::service_fn(move |request| this.answer(&name, &notify, request));
        let incoming = connection::accept(listener);
        let refusal = async {
            refused.notified().await;
            tokio::time::sleep(RETRY_PAUSE).await;
        };
        tokio::select! {
            served = tonic::transport::Server::builder().serve_with_incoming(service, incoming) => {
                served.unwrap_or_else(|error| self.report_failure(&error.to_string()));
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            () = refusal => {}
        }
    }

    async fn keep_offering(&self, name: &str, first: (UnixListener, SocketFile)) -> Infallible {
        self.offer(name, first).await;
        loop {
            match self.listen(name).await {
                Ok(socket) => self.offer(name, socket).await,
                Err(error) => {
                    self.report_failure(&error.to_string());
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        }
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registration")
            .field("directory", &self.directory)
            .field("host_endpoint", &self.host_endpoint)
            .finish_non_exhaustive()
    }
}

/// Makes the registration's socket, if there is a registration. The future that it returns keeps
/// the plugin `name` registered until `stop` completes.
pub(super) async fn until(
    registration: Option<Registration>,
    name: String,
    stop: impl Future<Output = ()>,
) -> Result<impl Future<Output = ()>> {
    let socket = match &registration {
        Some(registration) => Some(registration.listen(&name).await?),
        None => None,
    };
    Ok(async move {
        let Some((registration, socket)) = registration.zip(socket) else { return stop.await };
        tokio::select! {
            () = stop => {}
            never = registration.keep_offering(&name, socket) => match never {},
        }
    })
}
