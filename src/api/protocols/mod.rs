//! gRPC, gRPC-Web and Connect on one port.
//!
//! The last two are transcoded to gRPC calls to the same authenticated services, so no method needs
//! code here.

mod connect;
mod connect_error;
mod envelope;
mod json;
mod timeout;
mod unread_body;

use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, Either, FutureExt};
use http::{HeaderMap, HeaderValue, Request, Response, header};
use tonic::body::Body;
use tonic_web::GrpcWebLayer;
use tower::{Layer, Service, ServiceExt, service_fn};

pub use connect::read_body;
pub use connect_error::to_error_response;

const GRPC: &str = "application/grpc";
const GRPC_WEB_MEDIA_TYPES: [&str; 4] = [
    "application/grpc-web",
    "application/grpc-web+proto",
    "application/grpc-web-text",
    "application/grpc-web-text+proto",
];

/// The services behind this layer.
pub trait GrpcService:
    Service<Request<Body>, Response = Response<Body>, Error = !, Future: Send> + Clone + Send + 'static
{
}

impl<S> GrpcService for S where
    S: Service<Request<Body>, Response = Response<Body>, Error = !, Future: Send>
        + Clone
        + Send
        + 'static
{
}

#[derive(Clone, Copy)]
pub struct ProtocolLayer;

impl<S> Layer<S> for ProtocolLayer {
    type Service = ProtocolService<S>;

    fn layer(&self, grpc: S) -> ProtocolService<S> {
        ProtocolService { grpc }
    }
}

#[derive(Clone)]
pub struct ProtocolService<S> {
    grpc: S,
}

impl<S: GrpcService> Service<Request<Body>> for ProtocolService<S> {
    type Response = Response<Body>;
    type Error = !;
    type Future = Either<S::Future, BoxFuture<'static, Result<Response<Body>, !>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), !>> {
        self.grpc.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let headers = request.headers();
        let is_grpc = matches!(get_media_type(headers), GRPC | "application/grpc+proto");
        // The common case allocates no future.
        if is_grpc && !headers.contains_key(timeout::GRPC_TIMEOUT) {
            return Either::Left(self.grpc.call(request));
        }
        let grpc = self.grpc.clone();
        Either::Right(if is_grpc {
            timeout::call_with_grpc_timeout(grpc, request).boxed()
        } else {
            let response =
                unread_body::serve_and_drain(request, |request| transcode(grpc, request));
            response.map(Ok).boxed()
        })
    }
}

fn transcode(
    grpc: impl GrpcService,
    mut request: Request<Body>,
) -> BoxFuture<'static, Response<Body>> {
    let media_type = get_media_type(request.headers());
    let Some(media_type) = GRPC_WEB_MEDIA_TYPES
        .into_iter()
        .find(|&name| name == media_type)
    else {
        return connect::serve_call(grpc, request).boxed();
    };
    // tonic-web recognizes a media type only without its parameters.
    request
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    let grpc = service_fn(move |request| timeout::call_with_grpc_timeout(grpc.clone(), request));
    let call = GrpcWebLayer::new().layer(grpc).oneshot(request);
    call.map(|Ok(response)| response).boxed()
}

/// Returns the content type without its parameters, or the empty string.
fn get_media_type(headers: &HeaderMap) -> &str {
    let content_type = get_header(headers, header::CONTENT_TYPE).unwrap_or_default();
    content_type.split(';').next().unwrap_or_default().trim()
}

fn get_header(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn build_response(content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
