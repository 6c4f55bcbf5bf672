//! The framing that gRPC and Connect streams share: a flags byte, a length and a message.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::Stream;
use http::HeaderMap;
use http_body_util::BodyExt;
use tonic::{Code, Status, body::Body};

use crate::model::{ApiError, ErrorReason};

pub const COMPRESSED_FLAG: u8 = 1;
/// Marks the last envelope of a Connect response, which carries its error.
pub const END_STREAM_FLAG: u8 = 2;
const HEADER_BYTES: usize = 5;

pub struct Envelope {
    pub flags: u8,
    pub message: Bytes,
}

pub fn encode_envelope(flags: u8, message: &[u8]) -> Bytes {
    let mut bytes = BytesMut::with_capacity(HEADER_BYTES + message.len());
    bytes.put_u8(flags);
    bytes.put_u32(message.len() as u32);
    bytes.put_slice(message);
    bytes.freeze()
}

/// Yields the envelopes of `body`, and then the gRPC error in its trailers, if there is one.
pub fn read_envelopes(
    mut body: Body,
    max_message_bytes: usize,
) -> impl Stream<Item = Result<Envelope, Status>> {
    async_stream::try_stream! {
        let mut buffer = BytesMut::new();
        while let Some(frame) = body.frame().await {
            let frame = frame?;
            if let Some(trailers) = frame.trailers_ref() {
                check_grpc_status(trailers)?;
            }
            if let Some(data) = frame.data_ref() {
                buffer.extend_from_slice(data);
            }
            while let Some(envelope) = split_envelope(&mut buffer, max_message_bytes)? {
                yield envelope;
            }
        }
        if !buffer.is_empty() {
            Err(ApiError::invalid_field("request", "ends inside an envelope"))?;
        }
    }
}

pub fn check_grpc_status(headers: &HeaderMap) -> Result<(), Status> {
    match Status::from_header_map(headers) {
        Some(status) if status.code() != Code::Ok => Err(status),
        _ => Ok(()),
    }
}

pub fn message_too_large_error(max_bytes: usize) -> Status {
    let message = format!(
        "the body is over {} MiB; send less in one call",
        max_bytes >> 20
    );
    ErrorReason::TooLarge.with_message(message).into()
}

/// Returns `None` until `buffer` holds a whole envelope.
fn split_envelope(
    buffer: &mut BytesMut,
    max_message_bytes: usize,
) -> Result<Option<Envelope>, Status> {
    let Some(&[flags, ref length @ ..]) = buffer.first_chunk::<HEADER_BYTES>() else {
        return Ok(None);
    };
    let length = u32::from_be_bytes(*length) as usize;
    if length > max_message_bytes {
        return Err(message_too_large_error(max_message_bytes));
    }
    if buffer.len() < HEADER_BYTES + length {
        return Ok(None);
    }
    buffer.advance(HEADER_BYTES);
    let message = buffer.split_to(length).freeze();
    Ok(Some(Envelope { flags, message }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn envelope_is_split_only_when_complete() {
        let encoded = encode_envelope(COMPRESSED_FLAG, b"abc");
        let mut buffer = BytesMut::new();
        for &byte in &encoded {
            assert!(split_envelope(&mut buffer, 3).unwrap().is_none());
            buffer.put_u8(byte);
        }
        let envelope = split_envelope(&mut buffer, 3).unwrap().unwrap();
        assert_eq!(envelope.flags, COMPRESSED_FLAG);
        assert_eq!(envelope.message, "abc");
        assert!(buffer.is_empty());
    }

    #[test]
    fn oversized_envelope_is_rejected_by_its_header() {
        let mut buffer = BytesMut::from(&encode_envelope(0, b"abc")[..HEADER_BYTES]);
        assert!(split_envelope(&mut buffer, 2).is_err());
    }
}
