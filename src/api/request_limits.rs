//! Limits on the memory that requests use before they reach the write queue, which has its own.

use std::{
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame};
use prost::{
    Message, Name,
    encoding::{self, DecodeContext, WireType},
};
use prost_reflect::MessageDescriptor;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Sleep, sleep},
};
use tonic::{
    Status,
    codec::{BufferSettings, Codec, DecodeBuf, Decoder},
};
use tonic_prost::ProstEncoder;

use super::descriptors::DESCRIPTORS;
use crate::model::{ApiResult, ErrorReason};

/// A full batch of renewals fits in this size, so it is never rejected here.
const UNMETERED_BYTES: usize = 256 << 10;
/// One permit for each byte beyond `UNMETERED_BYTES`, over all requests in progress.
static UPLOAD_PERMITS: Semaphore = Semaphore::const_new(64 << 20);
const UPLOAD_TIMEOUT: Duration = Duration::from_mins(1);
/// An empty item takes two bytes to send, and hundreds once it is decoded.
const MAX_ITEMS: usize = 128 << 10;

/// A request body that fails if too many bytes are in flight, or if it arrives too slowly.
pub struct MeteredBody<B> {
    body: B,
    received_bytes: usize,
    large_upload: Option<LargeUpload>,
}

struct LargeUpload {
    permit: SemaphorePermit<'static>,
    timeout: Pin<Box<Sleep>>,
}

impl<B> MeteredBody<B> {
    pub fn new(body: B) -> Self {
        Self {
            body,
            received_bytes: 0,
            large_upload: None,
        }
    }

    fn reserve_bytes(&mut self, bytes: usize) -> ApiResult<()> {
        self.received_bytes += bytes;
        if self.received_bytes <= UNMETERED_BYTES {
            return Ok(());
        }
        let permit = UPLOAD_PERMITS.try_acquire_many(bytes as u32).map_err(|_| {
            ErrorReason::Overloaded.with_message(
                "too many large requests are arriving; nothing was changed, so try again shortly",
            )
        })?;
        match &mut self.large_upload {
            Some(upload) => upload.permit.merge(permit),
            None => {
                self.large_upload = Some(LargeUpload {
                    permit,
                    timeout: Box::pin(sleep(UPLOAD_TIMEOUT)),
                })
            }
        }
        Ok(())
    }
}

impl<B: Body<Data = Bytes, Error: Into<tower::BoxError>> + Unpin> Body for MeteredBody<B> {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if let Some(upload) = &mut self.large_upload
            && upload.timeout.as_mut().poll(context).is_ready()
        {
            return Poll::Ready(Some(Err(Status::deadline_exceeded(
                "the request did not arrive within a minute",
            ))));
        }
        let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(context)) else {
            return Poll::Ready(None);
        };
        let frame = frame.map_err(|error| Status::from_error(error.into()))?;
        self.reserve_bytes(frame.data_ref().map_or(0, Bytes::len))
            .map_err(Status::from)?;
        Poll::Ready(Some(Ok(frame)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

/// A protobuf codec that counts the list and map items of a request before decoding any.
pub struct ItemLimitCodec<Response, Request>(PhantomData<(Response, Request)>);

impl<Response, Request> Default for ItemLimitCodec<Response, Request> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Response: Message + 'static, Request: Name + Default + 'static> Codec
    for ItemLimitCodec<Response, Request>
{
    type Encode = Response;
    type Decode = Request;
    type Encoder = ProstEncoder<Response>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::default())
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Response, Request: Name + Default> Decoder for ItemLimitCodec<Response, Request> {
    type Item = Request;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Request>, Status> {
        let bytes = buffer.copy_to_bytes(buffer.remaining());
        if bytes.len() > 2 * MAX_ITEMS
            && let Some(message) = DESCRIPTORS.get_message_by_name(&Request::full_name())
            && count_items(&message, &bytes) > MAX_ITEMS
        {
            let message = format!(
                "the request has over {MAX_ITEMS} items in its lists and maps; send several smaller ones"
            );
            return Err(ErrorReason::TooLarge.with_message(message).into());
        }
        Request::decode(bytes)
            .map(Some)
            .map_err(|error| Status::internal(error.to_string()))
    }
}

/// Stops counting past `MAX_ITEMS`, and at malformed input, which the decoder then rejects.
fn count_items(message: &MessageDescriptor, mut bytes: &[u8]) -> usize {
    let mut item_count = 0;
    while item_count <= MAX_ITEMS
        && !bytes.is_empty()
        && let Some((tag, body)) = read_field(&mut bytes)
    {
        let Some(field) = message.get_field(tag) else {
            continue;
        };
        item_count += usize::from(field.is_list() || field.is_map());
        item_count += field
            .kind()
            .as_message()
            .map_or(0, |inner| count_items(inner, body));
    }
    item_count
}

/// Returns the next field's tag and body. Only a length-delimited field has a body.
fn read_field<'a>(bytes: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    match encoding::decode_key(bytes).ok()? {
        (tag, WireType::LengthDelimited) => {
            let length = encoding::decode_varint(bytes).ok()?.try_into().ok()?;
            Some((tag, bytes.split_off(..length)?))
        }
        (tag, other) => encoding::skip_field(other, tag, bytes, DecodeContext::default())
            .ok()
            .map(|()| (tag, &[][..])),
    }
}
