//! The Connect protocol: unary calls and streams, in protobuf or JSON.

use std::{io::Read, pin::pin, time::Duration};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited, StreamBody};
use prost_reflect::MethodDescriptor;
use serde_json::json;
use tonic::{Code, Status, body::Body};

use super::{
    GRPC, GrpcService, build_response,
    connect_error::{build_error_response, error_to_json, to_error_response},
    envelope::{
        COMPRESSED_FLAG, END_STREAM_FLAG, check_grpc_status, encode_envelope,
        message_too_large_error, read_envelopes,
    },
    get_header, get_media_type,
    json::{MAX_JSON_BYTES, binary_to_json, json_to_binary},
    timeout::call_with_timeout,
};
use crate::{
    api::{descriptors::find_method, routes::MAX_REQUEST_BYTES},
    model::ApiError,
};

const BODY_TIMEOUT: Duration = Duration::from_mins(1);
const UNARY_MEDIA_TYPES: [(&str, Codec); 2] = [
    ("application/json", Codec::Json),
    ("application/proto", Codec::Proto),
];
const STREAM_MEDIA_TYPES: [(&str, Codec); 2] = [
    ("application/connect+json", Codec::Json),
    ("application/connect+proto", Codec::Proto),
];

#[derive(Clone, Copy)]
enum Codec {
    Json,
    Proto,
}

#[derive(Clone, Copy)]
enum Compression {
    Identity,
    Gzip,
}

/// What the head of a request says about its call.
#[derive(Clone)]
struct ConnectCall {
    method: MethodDescriptor,
    media_type: &'static str,
    codec: Codec,
    compression: Compression,
    timeout: Option<Duration>,
}

pub async fn serve_call(grpc: impl GrpcService, request: Request<Body>) -> Response<Body> {
    let call = match ConnectCall::parse_head(&request) {
        Ok(call) => call,
        Err((http_status, status)) => return build_error_response(http_status, &status),
    };
    let response = call_with_timeout(grpc, call.to_grpc_request(request), call.timeout).await;
    let messages = call.clone().read_responses(response);
    if call.method.is_server_streaming() {
        return build_response(call.media_type, build_stream_body(messages));
    }
    match messages.try_collect::<Vec<_>>().await {
        Ok(mut messages) => {
            let body = Body::new(Full::new(messages.pop().unwrap_or_default()));
            build_response(call.media_type, body)
        }
        Err(status) => to_error_response(&status),
    }
}

impl ConnectCall {
    fn parse_head(request: &Request<Body>) -> Result<Self, (StatusCode, Status)> {
        let reject =
            |http_status, code, message: &str| Err((http_status, Status::new(code, message)));
        let headers = request.headers();
        let Some(method) = find_method(request.uri().path()) else {
            let message = "no such method; paths look like /tasklease.v1.TaskService/CreateQueued";
            return reject(StatusCode::NOT_FOUND, Code::Unimplemented, message);
        };
        if request.method() != Method::POST {
            let message = "call methods with POST";
            return reject(StatusCode::METHOD_NOT_ALLOWED, Code::Unimplemented, message);
        }
        let (media_types, encoding_header, remedy) = if method.is_server_streaming() {
            let remedy = "this method streams; use a Connect or gRPC client, such as grpcurl";
            (STREAM_MEDIA_TYPES, "connect-content-encoding", remedy)
        } else {
            let remedy = "send the header `Content-Type: application/json`, as `curl --json` \
                          does, or `application/proto`";
            (UNARY_MEDIA_TYPES, "content-encoding", remedy)
        };
        let is_requested =
            |(name, _): &(&str, _)| get_media_type(headers).eq_ignore_ascii_case(name);
        let Some((media_type, codec)) = media_types.into_iter().find(is_requested) else {
            return reject(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                Code::InvalidArgument,
                remedy,
            );
        };
        let compression = match get_header(headers, encoding_header) {
            None | Some("identity") => Compression::Identity,
            Some("gzip") => Compression::Gzip,
            Some(_) => {
                let message = "send the body uncompressed or with gzip";
                return reject(StatusCode::NOT_IMPLEMENTED, Code::Unimplemented, message);
            }
        };
        let timeout_ms = get_header(headers, "connect-timeout-ms").map(str::parse);
        let Ok(timeout_ms) = timeout_ms.transpose() else {
            let message = "connect-timeout-ms must be an integer";
            return reject(StatusCode::BAD_REQUEST, Code::InvalidArgument, message);
        };
        Ok(Self {
            method,
            media_type,
            codec,
            compression,
            timeout: timeout_ms.map(Duration::from_millis),
        })
    }

    /// The body is read only when the service polls it, so an unauthenticated call costs no parsing.
    fn to_grpc_request(&self, request: Request<Body>) -> Request<Body> {
        let (mut head, body) = request.into_parts();
        head.headers
            .insert(header::CONTENT_TYPE, HeaderValue::from_static(GRPC));
        head.headers.remove(header::CONTENT_LENGTH);
        let call = self.clone();
        let messages = if self.method.is_server_streaming() {
            read_envelopes(body, self.get_max_message_bytes())
                .map(move |envelope| {
                    let envelope = envelope?;
                    let compression = match envelope.flags & COMPRESSED_FLAG {
                        0 => Compression::Identity,
                        _ => call.compression,
                    };
                    call.decode_request(envelope.message, compression)
                })
                .boxed()
        } else {
            stream::once(call.read_unary_request(body)).boxed()
        };
        let frames = messages.map_ok(|message| Frame::data(encode_envelope(0, &message)));
        Request::from_parts(head, Body::new(StreamBody::new(frames)))
    }

    fn get_max_message_bytes(&self) -> usize {
        match self.codec {
            Codec::Json => MAX_JSON_BYTES,
            Codec::Proto => MAX_REQUEST_BYTES,
        }
    }

    async fn read_unary_request(self, body: Body) -> Result<Bytes, Status> {
        let body = read_body(body, self.get_max_message_bytes()).await?;
        self.decode_request(body, self.compression)
    }

    /// Returns the uncompressed binary encoding of `message`.
    fn decode_request(&self, message: Bytes, compression: Compression) -> Result<Bytes, Status> {
        let message = match compression {
            Compression::Gzip if !message.is_empty() => {
                decompress_gzip(&message, self.get_max_message_bytes())?
            }
            _ => message,
        };
        match self.codec {
            Codec::Json => json_to_binary(&message, &self.method.input()),
            Codec::Proto => Ok(message),
        }
    }

    /// Yields the messages of a gRPC `response` in the call's codec.
    fn read_responses(self, response: Response<Body>) -> impl Stream<Item = Result<Bytes, Status>> {
        async_stream::try_stream! {
            check_grpc_status(response.headers())?;
            for await envelope in read_envelopes(response.into_body(), usize::MAX) {
                let message = envelope?.message;
                yield match self.codec {
                    Codec::Json => binary_to_json(&message, &self.method.output())?,
                    Codec::Proto => message,
                };
            }
        }
    }
}

pub async fn read_body(body: Body, max_bytes: usize) -> Result<Bytes, Status> {
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, max_bytes).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(message_too_large_error(max_bytes)),
        Ok(Err(error)) => Err(Status::from_error(error)),
        Err(_) => Err(Status::deadline_exceeded(
            "the body did not arrive within a minute",
        )),
    }
}

fn decompress_gzip(compressed: &[u8], max_bytes: usize) -> Result<Bytes, Status> {
    let mut message = Vec::new();
    MultiGzDecoder::new(compressed)
        .take(max_bytes as u64 + 1)
        .read_to_end(&mut message)
        .map_err(|error| ApiError::invalid_field("request", format!("is not gzip: {error}")))?;
    if message.len() > max_bytes {
        return Err(message_too_large_error(max_bytes));
    }
    Ok(message.into())
}

fn build_stream_body(messages: impl Stream<Item = Result<Bytes, Status>> + Send + 'static) -> Body {
    let envelopes = async_stream::stream! {
        let mut messages = pin!(messages);
        let end = loop {
            match messages.next().await {
                Some(Ok(message)) => yield encode_envelope(0, &message),
                Some(Err(status)) => break json!({ "error": error_to_json(&status) }),
                None => break json!({}),
            }
        };
        yield encode_envelope(END_STREAM_FLAG, end.to_string().as_bytes());
    };
    let frames = envelopes.map(|envelope| Ok::<_, Status>(Frame::data(envelope)));
    Body::new(StreamBody::new(frames))
}
