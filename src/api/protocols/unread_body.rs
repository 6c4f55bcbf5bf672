//! Reads the body of an HTTP/1 request that was rejected without it. Otherwise the connection closes
//! while the client is still sending, and the client reports a broken pipe in place of the rejection.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use http::{Request, Response, Version};
use http_body_util::{BodyExt, BodyStream, Limited, StreamBody};
use parking_lot::Mutex;
use tonic::body::Body;

const MAX_DRAINED_BYTES: usize = 128 << 10;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn serve_and_drain<F: Future<Output = Response<Body>>>(
    request: Request<Body>,
    serve: impl FnOnce(Request<Body>) -> F,
) -> Response<Body> {
    if request.version() == Version::HTTP_2 {
        return serve(request).await;
    }
    let (head, body) = request.into_parts();
    let unread_body = Arc::new(Mutex::new(Some(body)));
    let frames = stream::iter([unread_body.clone()])
        .flat_map(|body| BodyStream::new(body.lock().take().unwrap_or_default()));
    let response = serve(Request::from_parts(
        head,
        Body::new(StreamBody::new(frames)),
    ))
    .await;
    let unread_body = unread_body.lock().take();
    if let Some(body) = unread_body {
        let drain = Limited::new(body, MAX_DRAINED_BYTES).collect();
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, drain).await;
    }
    response
}
