//! The lifecycle of a metered call: reserve, forward, read the usage, report.

use std::{io, sync::Arc, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, error::Elapsed, sleep, timeout},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};
use tonic::body::Body;
use tracing::debug;

use super::{
    endpoint::Api, estimate::InputEstimator, rejection::Rejection, request::ModelRequest,
    reservation::Reservation, upstream::UpstreamClient, usage_reader::UsageReader,
};
use crate::{
    client::Client,
    proto::{Usage, UsageAccuracy},
};

/// Bounds how long a stalled provider or caller can hold a reservation.
const CALL_TIMEOUT: Duration = Duration::from_hours(1);
const REPORT_TIMEOUT: Duration = Duration::from_secs(5);
const CHUNK_CHANNEL_CAPACITY: usize = 16;

type ResponseSender = oneshot::Sender<Result<Response<mpsc::Receiver<BodyEvent>>, Rejection>>;

/// A channel that closes without `End` is a truncated body.
enum BodyEvent {
    Data(Bytes),
    End,
}

#[derive(PartialEq)]
enum Billing {
    /// The provider rejected the call or never received it.
    Free,
    Billable,
}

/// Calls that are cancelled and awaited together.
pub(super) struct CallGroup {
    pub(super) tracker: TaskTracker,
    pub(super) cancellation: CancellationToken,
    reservation_ttl: Duration,
}

impl CallGroup {
    pub(super) fn new(reservation_ttl: Duration) -> Self {
        Self {
            tracker: TaskTracker::new(),
            cancellation: CancellationToken::new(),
            reservation_ttl,
        }
    }

    /// Cuts the calls in flight, and waits up to [`REPORT_TIMEOUT`] until all are reported. After a
    /// timeout, the reports are still retried for as long as the process runs.
    pub(super) async fn close(&self) -> Result<(), Elapsed> {
        self.cancellation.cancel();
        self.tracker.close();
        timeout(REPORT_TIMEOUT, self.tracker.wait()).await
    }
}

pub(super) struct Meter {
    pub(super) client: Client,
    upstream: UpstreamClient,
    estimator: InputEstimator,
}

impl Meter {
    pub(super) fn new(client: Client) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            client,
            upstream: UpstreamClient::new()?,
            estimator: InputEstimator::default(),
        }))
    }

    pub(super) async fn forward_unmetered(
        &self,
        request: Request<Bytes>,
    ) -> Result<Response<Body>, Rejection> {
        Ok(self.upstream.send_request(request).await?.map(Body::new))
    }

    /// The call runs as a task of `group`, so that it is reported even if the caller disconnects.
    pub(super) async fn forward_metered(
        self: &Arc<Self>,
        group: &CallGroup,
        lease_token: String,
        api: Api,
        request: Request<Bytes>,
    ) -> Result<Response<Body>, Rejection> {
        let (parts, body) = request.into_parts();
        let model_request = ModelRequest::parse(api, &parts.headers, body)?;
        let request = Request::from_parts(parts, model_request);
        let cancellation = group.cancellation.child_token();
        let disconnect_guard = cancellation.clone().drop_guard();
        let (response_sender, response_receiver) = oneshot::channel();
        group.tracker.spawn(self.clone().run_call(
            lease_token,
            request,
            response_sender,
            cancellation,
            group.reservation_ttl,
        ));
        let response = response_receiver.await.map_err(|_| {
            Rejection::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "the call was cancelled before the provider responded",
            )
        })??;
        Ok(response.map(|events| build_response_body(events, disconnect_guard)))
    }

    async fn run_call(
        self: Arc<Self>,
        lease_token: String,
        request: Request<ModelRequest>,
        response_sender: ResponseSender,
        cancellation: CancellationToken,
        reservation_ttl: Duration,
    ) {
        let call = request.body();
        let input_profile = call.input_profile;
        let input_tokens = self
            .estimator
            .estimate_tokens(&lease_token, &call.model, input_profile);
        let mut reservation = Reservation::new(
            self.client.clone(),
            lease_token.clone(),
            call.build_estimate(input_tokens),
            call.get_min_output_tokens(),
            reservation_ttl,
        );
        match cancellation
            .run_until_cancelled(reservation.acquire())
            .await
        {
            Some(Ok(())) if !cancellation.is_cancelled() => {}
            Some(Err(rejection)) => return drop(response_sender.send(Err(rejection))),
            _ => return reservation.cancel().await,
        }

        let mut reader = UsageReader::new(call.api, call.is_stream, call.has_added_usage_chunk);
        let mut billing = Billing::Billable;
        let request = request.map(|call| call.into_capped_body(reservation.estimate.output_tokens));
        let send_time = Instant::now();
        tokio::select! {
            () = self.relay_call(request, response_sender, &mut reader, &mut billing) => {}
            () = reservation.renew_periodically() => {}
            () = cancellation.cancelled() => {}
            () = sleep(CALL_TIMEOUT) => {}
        }

        let usage = reservation.identify_usage(match billing {
            Billing::Free => Usage::default(),
            Billing::Billable => reader.into_usage(&reservation.estimate, send_time.elapsed()),
        });
        if usage.accuracy() != UsageAccuracy::Estimated {
            self.estimator
                .record_sample(&lease_token, input_profile, &usage);
        }
        debug!(
            call_id = usage.call_id,
            input_tokens = usage.input_tokens,
            output_tokens = usage.output_tokens,
            "a model call ended"
        );
        reservation.settle(usage).await;
    }

    /// It may be dropped at any point, so it keeps its results in `reader` and `billing`.
    async fn relay_call(
        &self,
        request: Request<Bytes>,
        response_sender: ResponseSender,
        reader: &mut UsageReader,
        billing: &mut Billing,
    ) {
        let (mut parts, mut body) = match self.upstream.send_request(request).await {
            Ok(response) => response.into_parts(),
            Err(error) => {
                if error.is_connect() {
                    *billing = Billing::Free;
                }
                return drop(response_sender.send(Err(error.into())));
            }
        };
        if !parts.status.is_success() {
            *billing = Billing::Free;
            reader.is_event_stream = false;
        } else if let Some(content_type) = parts.headers.get(header::CONTENT_TYPE) {
            reader.is_event_stream = content_type.as_bytes().starts_with(b"text/event-stream");
        }
        if reader.is_event_stream {
            parts.headers.remove(header::CONTENT_LENGTH);
        }
        // A send fails only if the caller has disconnected, which also cancels the call.
        let (event_sender, event_receiver) = mpsc::channel(CHUNK_CHANNEL_CAPACITY);
        let _ = response_sender.send(Ok(Response::from_parts(parts, event_receiver)));
        while let Some(frame) = body.frame().await {
            let Ok(frame) = frame else { return };
            if let Ok(chunk) = frame.into_data() {
                let _ = event_sender
                    .send(BodyEvent::Data(reader.read_chunk(chunk)))
                    .await;
            }
        }
        let _ = event_sender
            .send(BodyEvent::Data(reader.get_withheld_bytes()))
            .await;
        let _ = event_sender.send(BodyEvent::End).await;
    }
}

/// Dropping the body drops `disconnect_guard`, which cancels the call.
fn build_response_body(mut events: mpsc::Receiver<BodyEvent>, disconnect_guard: DropGuard) -> Body {
    Body::new(StreamBody::new(async_stream::stream! {
        let _disconnect_guard = disconnect_guard;
        loop {
            match events.recv().await {
                Some(BodyEvent::Data(chunk)) if chunk.is_empty() => {}
                Some(BodyEvent::Data(chunk)) => yield Ok(Frame::data(chunk)),
                Some(BodyEvent::End) => break,
                None => {
                    // hyper discards unflushed data when a body fails.
                    tokio::task::yield_now().await;
                    yield Err(io::Error::other("the provider's response was truncated"));
                    break;
                }
            }
        }
    }))
}
