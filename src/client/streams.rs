//! Paginated and server-streaming calls.

use async_stream::try_stream;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::uri::PathAndQuery;
use prost::Message;
use tonic::client::Grpc;
use tonic::transport::Channel;
use tonic::{Status, Streaming};

use super::codec::RawCodec;
use super::retry::RetryState;
use super::{Client, Error, Idempotency, PaginatedRpc, ResumableRpc, StreamingRpc};

impl Client {
    /// Streams every page of a list RPC. Pages are fetched on demand.
    pub fn list_pages<R: PaginatedRpc>(
        &self,
        mut request: R,
    ) -> BoxStream<'static, Result<R::Reply, Error>> {
        let client = self.clone();
        Box::pin(try_stream! {
            loop {
                let page = client.call(request.clone()).await?;
                let has_next_page = request.advance_page(&page);
                yield page;
                if !has_next_page {
                    break;
                }
            }
        })
    }

    /// Streams every item of a list RPC. Pages are fetched on demand.
    pub fn list_items<R: PaginatedRpc>(
        &self,
        request: R,
    ) -> BoxStream<'static, Result<R::Item, Error>> {
        self.list_pages(request)
            .map_ok(|page| stream::iter(R::into_items(page)).map(Ok))
            .try_flatten()
            .boxed()
    }

    /// Opens a stream that does not reconnect: a connection failure ends it with an error.
    pub fn open_stream<R: StreamingRpc>(
        &self,
        request: R,
    ) -> BoxStream<'static, Result<R::Reply, Error>> {
        let client = self.clone();
        Box::pin(try_stream! {
            let body = request.encode_to_vec().into();
            let (server_index, mut messages) =
                client.send_streaming(R::PATH, body, &mut RetryState::default()).await?;
            let address = &client.pool.get_server(server_index).address;
            let to_error = |status| Error::from_status(&status, address);
            while let Some(message) = messages.message().await.map_err(to_error)? {
                yield R::Reply::decode(message)?;
            }
        })
    }

    /// Opens a stream that reconnects to any available server and resumes after its last message.
    ///
    /// The stream connects when it is first polled, and each connection yields one message with no
    /// items. It ends only with an error, or after the last output of a task.
    pub fn follow<R: ResumableRpc>(
        &self,
        mut request: R,
    ) -> BoxStream<'static, Result<R::Reply, Error>> {
        let client = self.clone();
        Box::pin(try_stream! {
            let mut retry_state = RetryState::default();
            loop {
                let body = request.encode_to_vec().into();
                let (server_index, mut messages) =
                    client.send_streaming(R::PATH, body, &mut retry_state).await?;
                let status = loop {
                    match messages.message().await {
                        Ok(Some(message)) => {
                            let reply = R::Reply::decode(message)?;
                            request.resume_after(&reply);
                            retry_state = RetryState::default();
                            let is_last = R::is_last(&reply);
                            yield reply;
                            if is_last {
                                return;
                            }
                        }
                        Ok(None) => break Status::unavailable("the server closed the stream"),
                        Err(status) => break status,
                    }
                };
                client
                    .prepare_retry(server_index, status, Idempotency::Idempotent, &mut retry_state)
                    .await?;
            }
        })
    }

    /// Returns the index of the server that accepted the call, and its encoded messages.
    async fn send_streaming(
        &self,
        path: &'static str,
        body: Bytes,
        retry_state: &mut RetryState,
    ) -> Result<(usize, Streaming<Bytes>), Error> {
        let send_request = |mut grpc: Grpc<Channel>| {
            let request = self.build_request(body.clone());
            let path = PathAndQuery::from_static(path);
            async move { grpc.server_streaming(request, path, RawCodec).await }
        };
        self.send_with_retry(send_request, Idempotency::Idempotent, retry_state)
            .await
    }
}
