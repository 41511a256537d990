//! Putting services and layers together.

use std::convert::Infallible;
use std::sync::Arc;

use tonic::Status;
use tonic::body::Body;
use tonic::codegen::{self, Bytes, Service, StdError, http};
use tonic::server::NamedService;
use tonic::service::{AxumBody, Routes};
use tower::ServiceExt;

use super::incoming::{Expansion, Incoming, Plugin};
use super::panics::catch_async;
use super::unary::ResponseFuture;

/// An HTTP response with any body that tonic can send. An interceptor has a body type of its own.
pub trait AnyResponse {
    /// Hides the type of the body.
    fn boxed(self) -> http::Response<Body>;
}

impl<B> AnyResponse for http::Response<B>
where
    B: codegen::Body<Data = Bytes, Error: Into<StdError>> + Send + 'static,
{
    fn boxed(self) -> http::Response<Body> {
        self.map(Body::new)
    }
}

/// A service that can be given a route. Every tonic service, with or without layers, is one.
pub trait AnyService:
    Service<http::Request<Body>, Response: AnyResponse, Error: Into<StdError>, Future: Send>
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<S> AnyService for S where
    S: Service<http::Request<Body>, Response: AnyResponse, Error: Into<StdError>, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static
{
}

/// The `ControllerService` of the `csicontroller` crate.
pub trait ControllerRoute: AnyService + NamedService {
    /// Returns when the controller can expand a volume.
    fn expansion(&self) -> Expansion;
}

fn answer(service: &impl AnyService, request: http::Request<AxumBody>) -> ResponseFuture {
    let response = service.clone().oneshot(request.map(Body::new));
    Box::pin(async {
        Ok(match response.await {
            Ok(response) => response.boxed(),
            Err(error) => Status::from_error(error.into()).into_http(),
        })
    })
}

pub(super) fn add<S: AnyService + NamedService>(routes: Routes, service: S) -> Routes {
    let service = tower::service_fn(move |request| answer(&service, request));
    routes.into_axum_router().route_service(&format!("/{}/{{*rest}}", S::NAME), service).into()
}

/// Returns routes that give every call to `service`.
pub(super) fn all_to(service: impl AnyService) -> Routes {
    let service = tower::service_fn(move |request| answer(&service, request));
    Routes::default().into_axum_router().fallback_service(service).into()
}

/// Gives each call its [`Incoming`] before any layer sees it.
pub(super) fn with_incoming(routes: Routes, plugin: Arc<Plugin>) -> Routes {
    let routes = routes.prepare();
    all_to(tower::service_fn(move |mut request: http::Request<Body>| {
        let incoming = Incoming::new(plugin.clone(), &request);
        request.extensions_mut().insert(incoming.clone());
        let (response, trace) = (routes.clone().oneshot(request), incoming.trace.clone());
        incoming.scope(async move {
            let response = match catch_async(response).await {
                Ok(Ok(response)) => response,
                Err(panicked) => Status::from(panicked).into_http(),
            };
            trace.record_response(&response);
            Ok::<_, Infallible>(response)
        })
    }))
}
