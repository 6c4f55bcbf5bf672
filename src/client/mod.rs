//! The Rust client. The request type determines the RPC, so [`Client::call`] makes any unary call.
//!
//! ```no_run
//! use tasklease::client::{Client, generate_id};
//! use tasklease::proto::{CreateQueuedRequest, TaskSpec};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::new("127.0.0.1:7420", "TOKEN")?;
//! let task = TaskSpec { input: "hello".into(), run_id: generate_id(), ..Default::default() };
//! let created = client.call(CreateQueuedRequest { task: Some(task) }).await?;
//! # Ok(())
//! # }
//! ```

mod attempt;
mod batch;
mod codec;
mod error;
mod fields;
mod json;
mod options;
mod pool;
mod retry;
mod rpc;
mod streams;
mod token;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::uri::PathAndQuery;
use prost::Message;
use tonic::Request;
use tonic::client::Grpc;
use tonic::metadata::{AsciiMetadataKey, AsciiMetadataValue};
use tonic::transport::Channel;

pub use error::{Error, SetupError};
pub use fields::{generate_id, resolve_run_id, to_proto_duration, to_task_ref};
pub use json::{Json, to_json};
pub use options::{DEFAULT_ADDRESS, Options, Tls, is_local_address};
pub use rpc::{Idempotency, PaginatedRpc, ResumableRpc, Rpc, StreamingRpc};
pub use token::Token;

use crate::proto::CreateQueuedRequest;
use batch::CreateBatcher;
use codec::RawCodec;
use pool::ServerPool;
use retry::RetryState;
use token::AuthorizationHeader;

/// A connection to one server or to several replicas. Clones are cheap and share the connection.
#[derive(Clone)]
pub struct Client {
    pool: Arc<ServerPool>,
    authorization: Arc<AuthorizationHeader>,
    metadata: Vec<(AsciiMetadataKey, AsciiMetadataValue)>,
    retry_timeout: Duration,
    /// Shared only by exact clones, because a batch is sent with one token and one set of headers.
    batcher: Option<Arc<CreateBatcher>>,
}

impl Client {
    /// Creates a client with the default [`Options`]. `addresses` is a comma-separated list.
    pub fn new(addresses: &str, token: &str) -> Result<Self, SetupError> {
        Self::with_options(Options {
            addresses: addresses.split(',').map(str::to_owned).collect(),
            token: Token::Fixed(token.to_owned()),
            ..Options::default()
        })
    }

    /// Creates a client that connects on its first call. Must be called inside a tokio runtime.
    pub fn with_options(options: Options) -> Result<Self, SetupError> {
        Ok(Self {
            pool: Arc::new(ServerPool::new(&options)?),
            authorization: Arc::new(AuthorizationHeader::new(options.token)?),
            metadata: Vec::new(),
            retry_timeout: options.retry_timeout,
            batcher: options.batch_creates.then(Arc::default),
        })
    }

    /// Creates a client with no token, for a server in this process.
    #[cfg(feature = "server")]
    pub(crate) fn from_channel(channel: Channel) -> Self {
        Self {
            pool: Arc::new(ServerPool::from_channel(channel)),
            authorization: Arc::default(),
            metadata: Vec::new(),
            retry_timeout: Duration::ZERO,
            batcher: None,
        }
    }

    /// Returns a client that shares this connection but sends `token`, such as a lease token.
    pub fn with_token(&self, token: &str) -> Result<Self, SetupError> {
        let authorization = AuthorizationHeader::new(Token::Fixed(token.to_owned()))?;
        Ok(Self {
            authorization: Arc::new(authorization),
            ..self.clone_with_new_batcher()
        })
    }

    /// Returns a client that shares this connection and adds a header, such as `traceparent` or
    /// `tasklease-principal`, to each call.
    pub fn with_metadata(&self, key: &str, value: &str) -> Result<Self, SetupError> {
        let create_error = || SetupError::InvalidMetadata(key.to_owned());
        let header_name = key.parse().map_err(|_| create_error())?;
        let header_value = value.parse().map_err(|_| create_error())?;
        let mut client = self.clone_with_new_batcher();
        client.metadata.push((header_name, header_value));
        Ok(client)
    }

    /// Returns a client that shares this connection but has another [`Options::retry_timeout`].
    pub fn with_patience(&self, retry_timeout: Duration) -> Self {
        Self {
            retry_timeout,
            ..self.clone_with_new_batcher()
        }
    }

    fn clone_with_new_batcher(&self) -> Self {
        Self {
            batcher: self.batcher.is_some().then(Arc::default),
            ..self.clone()
        }
    }

    /// Makes a unary call, with retries across restarts, failovers and overload.
    ///
    /// A call that may have been executed is retried only if it is idempotent. A create is
    /// idempotent if it has a `run_id`. Start and Claim get a generated `request_id` if they have
    /// none.
    pub async fn call<R: Rpc>(&self, mut request: R) -> Result<R::Reply, Error> {
        let idempotency = request.make_idempotent();
        let body = Bytes::from(request.encode_to_vec());
        drop(request);
        let is_batchable =
            R::PATH == CreateQueuedRequest::PATH && body.len() <= batch::MAX_REQUEST_BYTES;
        let reply = match &self.batcher {
            Some(batcher) if is_batchable => {
                self.create_batched(batcher, body, idempotency).await?
            }
            _ => self.send_unary(R::PATH, body, idempotency).await?,
        };
        Ok(R::Reply::decode(reply)?)
    }

    async fn send_unary(
        &self,
        path: &'static str,
        body: Bytes,
        idempotency: Idempotency,
    ) -> Result<Bytes, Error> {
        let send_request = |mut grpc: Grpc<Channel>| {
            let request = self.build_request(body.clone());
            let path = PathAndQuery::from_static(path);
            async move { grpc.unary(request, path, RawCodec).await }
        };
        let (_, reply) = self
            .send_with_retry(send_request, idempotency, &mut RetryState::default())
            .await?;
        Ok(reply)
    }

    fn build_request(&self, body: Bytes) -> Request<Bytes> {
        let mut request = Request::new(body);
        if let Some(value) = self.authorization.get_value() {
            request.metadata_mut().insert("authorization", value);
        }
        for (key, value) in &self.metadata {
            request.metadata_mut().insert(key, value.clone());
        }
        request
    }
}
