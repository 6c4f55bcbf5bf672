//! A client that retries indefinitely while the server is unavailable.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::sleep;
use tonic::Code;
use tracing::{info, warn};

use crate::backoff::Backoff;
use crate::client::{Client, Error, Rpc};

/// The inner client retries for this long, so a shorter outage is not logged.
const SILENT_RETRY_TIMEOUT: Duration = Duration::from_secs(1);
/// The maximum is low, because leases must be renewed soon after the server returns.
const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(125), Duration::from_millis(250));

pub(super) struct RetryingClient {
    inner: Client,
    /// Ensures that each outage is logged once.
    is_server_unavailable: AtomicBool,
}

impl RetryingClient {
    pub(super) fn new(client: &Client) -> Self {
        Self {
            inner: client.with_patience(SILENT_RETRY_TIMEOUT),
            is_server_unavailable: AtomicBool::new(false),
        }
    }

    pub(super) fn inner(&self) -> &Client {
        &self.inner
    }

    /// Returns a plain client on the same connection.
    pub(super) fn with_retry_timeout(&self, retry_timeout: Duration) -> Client {
        self.inner.with_patience(retry_timeout)
    }

    /// Sends `request`, which must be idempotent, until the server accepts or rejects it.
    pub(super) async fn call<R: Rpc>(&self, request: &R) -> Result<R::Reply, Error> {
        let mut failure_count: u32 = 0;
        loop {
            match self.inner.call(request.clone()).await {
                Err(error) if is_retryable(&error) => self.mark_unavailable(&error),
                result => {
                    self.mark_available();
                    return result;
                }
            }
            failure_count = failure_count.saturating_add(1);
            sleep(RETRY_BACKOFF.get_delay(failure_count, fastrand::u64(..))).await;
        }
    }

    pub(super) fn mark_available(&self) {
        let was_unavailable = self.is_server_unavailable.swap(false, Relaxed);
        if was_unavailable {
            info!("the server is available");
        }
    }

    fn mark_unavailable(&self, error: &Error) {
        let was_unavailable = self.is_server_unavailable.swap(true, Relaxed);
        if !was_unavailable {
            warn!("{error}; still trying");
        }
    }
}

/// Unlike [`Client`], a worker also retries internal errors and a proxy's timeouts, so that it
/// loses no result to them.
pub(super) fn is_retryable(error: &Error) -> bool {
    error.is_transient() || matches!(error.code(), Code::Internal | Code::DeadlineExceeded)
}

/// Returns `true` if the server rejected the request's content or size.
pub(super) fn is_invalid_request(error: &Error) -> bool {
    matches!(error.code(), Code::InvalidArgument | Code::OutOfRange)
}
