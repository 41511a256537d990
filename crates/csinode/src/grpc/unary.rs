//! Serving one unary RPC, and turning an error into a gRPC status.

use std::convert::Infallible;
use std::future::ready;
use std::pin::Pin;

use tonic::body::Body;
use tonic::codegen::http;
use tonic::{Code, Status};

use super::proto::Empty;
use crate::Error;

/// The future that a service's `call` returns. It is also exported under its earlier name,
/// `Answer`. See [`unary`] for an example.
pub type ResponseFuture =
    Pin<Box<dyn Future<Output = Result<http::Response<Body>, Infallible>> + Send>>;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        // The message is sent in a header. Clients accept 8 KiB of headers, escapes included.
        const MAX_BYTES: usize = 2000;
        let mut message = error.to_string();
        if message.len() > MAX_BYTES {
            let cut = |at: usize| (0..=at).rfind(|at| message.is_char_boundary(*at)).unwrap_or(0);
            message.replace_range(cut(MAX_BYTES / 2)..cut(message.len() - MAX_BYTES / 2), "...");
        }
        Self::new(Code::from_i32(error.kind().grpc_code()), message)
    }
}

/// Serves one unary RPC with `handler`, for a service that is written without generated code.
///
/// ```
/// use std::time::{Duration, Instant};
/// use csinode::grpc::proto::{Empty, ProbeResponse};
/// use csinode::grpc::tonic::{self, body::Body, codegen::http};
/// use csinode::grpc::{ResponseFuture, blocking, unary, unimplemented};
///
/// fn call(request: http::Request<Body>) -> ResponseFuture {
///     match request.uri().path() {
///         "/csi.v1.Identity/Probe" => unary(request, |_: tonic::Request<Empty>| {
///             blocking(Instant::now() + Duration::from_secs(10), || Ok(ProbeResponse::default()))
///         }),
///         _ => unimplemented(),
///     }
/// }
/// ```
pub fn unary<In, Out, Work>(
    request: http::Request<Body>,
    handler: impl FnOnce(tonic::Request<In>) -> Work + Send + 'static,
) -> ResponseFuture
where
    In: prost::Message + Default + 'static,
    Out: prost::Message + 'static,
    Work: Future<Output = crate::Result<Out>> + Send + 'static,
{
    let mut grpc = tonic::server::Grpc::new(tonic_prost::ProstCodec::<Out, In>::default());
    let mut handler = Some(handler);
    let service = tower::service_fn(move |request| {
        let work = handler.take().map(|handler| handler(request));
        async move {
            let work = work.ok_or_else(|| Status::internal("one call was handled twice"))?;
            Ok(tonic::Response::new(work.await?))
        }
    });
    Box::pin(async move { Ok(grpc.unary(service, request).await) })
}

/// Returns the `UNIMPLEMENTED` response. See [`unary`] for an example.
pub fn unimplemented() -> ResponseFuture {
    Box::pin(ready(Ok(Status::unimplemented("this plugin does not support that call").into_http())))
}

/// Serves a call that has an empty request and a fixed response.
pub fn constant(
    request: http::Request<Body>,
    response: impl prost::Message + 'static,
) -> ResponseFuture {
    unary(request, |_: tonic::Request<Empty>| ready(Ok(response)))
}

/// Returns the name of the RPC, which is the last component of the request's path.
pub fn method(request: &http::Request<Body>) -> &str {
    request.uri().path().rsplit('/').next().unwrap_or_default()
}
