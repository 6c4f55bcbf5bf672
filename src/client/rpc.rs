//! The RPC table: the path, reply type and idempotency of each request type.

use prost::Message;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use super::generate_id;
use crate::proto::*;

/// Whether executing a request twice has the same effect as executing it once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idempotency {
    Idempotent,
    NonIdempotent,
}

/// The request of a unary RPC.
pub trait Rpc: Message + Clone + 'static {
    type Reply: Message + Default + 'static;
    const PATH: &'static str;

    /// Generates a missing `request_id` or `call_id` where that makes the request idempotent, and
    /// returns the resulting idempotency.
    fn make_idempotent(&mut self) -> Idempotency;
}

/// The request of a list RPC.
pub trait PaginatedRpc: Rpc {
    type Item: Send + 'static;

    /// Sets `page_token` to request the page after `page`. Returns `false` if `page` is the last.
    fn advance_page(&mut self, page: &Self::Reply) -> bool;
    fn into_items(page: Self::Reply) -> Vec<Self::Item>;
}

/// The request of a server-streaming RPC.
pub trait StreamingRpc: Message + 'static {
    type Reply: Message + Default + 'static;
    const PATH: &'static str;
}

/// The request of a stream that can be reopened without losing messages.
pub trait ResumableRpc: StreamingRpc {
    /// Updates the request so that the reopened stream starts after `reply`.
    fn resume_after(&mut self, reply: &Self::Reply);

    /// Returns `true` if the stream is complete after `reply`.
    fn is_last(_reply: &Self::Reply) -> bool {
        false
    }
}

/// Implements [`Rpc`]. Each `$rule` is a `fn(&mut Request) -> Idempotency`.
macro_rules! impl_unary_rpcs {
    ($($service:ident { $($method:ident($request:ident) -> $reply:ident, $rule:expr;)* })*) => {
        $($(impl Rpc for $request {
            type Reply = $reply;
            const PATH: &'static str =
                concat!("/tasklease.v1.", stringify!($service), "/", stringify!($method));

            fn make_idempotent(&mut self) -> Idempotency {
                let apply_rule: fn(&mut Self) -> Idempotency = $rule;
                apply_rule(self)
            }
        })*)*

        #[cfg(test)]
        const UNARY_PATHS: &[&str] = &[$($(<$request as Rpc>::PATH,)*)*];
    };
}

impl_unary_rpcs! {
    TaskService {
        CreateQueued(CreateQueuedRequest) -> CreateQueuedResponse,
            |request| Idempotency::from_condition(request.task.iter().any(has_run_id));
        CreateRunning(CreateRunningRequest) -> CreateRunningResponse,
            |request| Idempotency::from_condition(request.task.iter().any(has_run_id));
        Start(StartRequest) -> StartResponse,
            |request| ensure_id(&mut request.request_id);
        Claim(ClaimRequest) -> ClaimResponse,
            |request| ensure_id(&mut request.request_id);
        Progress(ProgressRequest) -> ProgressResponse, allow_retry;
        Finalize(FinalizeRequest) -> FinalizeResponse, allow_retry;
        Cancel(CancelRequest) -> CancelResponse, allow_retry;
        Pause(PauseRequest) -> PauseResponse,
            |request| Idempotency::from_condition(!request.lease_token.is_empty());
        Resume(ResumeRequest) -> ResumeResponse, forbid_retry;
        Retry(RetryRequest) -> RetryResponse, forbid_retry;
        Recover(RecoverRequest) -> RecoverResponse, forbid_retry;
        SetNotifyPolicy(SetNotifyPolicyRequest) -> SetNotifyPolicyResponse, allow_retry;
        Get(GetRequest) -> GetResponse, allow_retry;
        List(ListRequest) -> ListResponse, allow_retry;
        Wait(WaitRequest) -> WaitResponse, allow_retry;
        History(HistoryRequest) -> HistoryResponse, allow_retry;
        BatchCreateQueued(BatchCreateQueuedRequest) -> BatchCreateQueuedResponse,
            |request| Idempotency::from_condition(request.tasks.iter().all(has_run_id));
        CreateEach(CreateEachRequest) -> CreateEachResponse, make_each_idempotent;
        BatchProgress(BatchProgressRequest) -> BatchProgressResponse, allow_retry;
        BatchFinalize(BatchFinalizeRequest) -> BatchFinalizeResponse, allow_retry;
        BatchCancel(BatchCancelRequest) -> BatchCancelResponse,
            |request| Idempotency::from_condition(request.dry_run);
        BatchRetry(BatchRetryRequest) -> BatchRetryResponse,
            |request| Idempotency::from_condition(request.dry_run);
    }
    OutputService {
        AppendOutput(AppendOutputRequest) -> AppendOutputResponse, allow_retry;
        ListOutput(ListOutputRequest) -> ListOutputResponse, allow_retry;
    }
    MessageService {
        SendMessage(SendMessageRequest) -> SendMessageResponse,
            |request| ensure_id(&mut request.message_id);
        ReceiveMessages(ReceiveMessagesRequest) -> ReceiveMessagesResponse,
            |request| ensure_id(&mut request.request_id);
    }
    StepService {
        SaveStep(SaveStepRequest) -> SaveStepResponse, allow_retry;
        ListSteps(ListStepsRequest) -> ListStepsResponse, allow_retry;
    }
    DeliveryService {
        SetDeliveryStatus(SetDeliveryStatusRequest) -> SetDeliveryStatusResponse, allow_retry;
    }
    FlowService {
        FlowCreate(FlowCreateRequest) -> FlowCreateResponse,
            |request| Idempotency::from_condition(request.task.iter().any(has_run_id));
        FlowUpdate(FlowUpdateRequest) -> FlowUpdateResponse,
            |request| Idempotency::from_condition(request.expected_revision == 0);
        FlowGet(FlowGetRequest) -> FlowGetResponse, allow_retry;
    }
    GoalService {
        GoalAdmit(GoalAdmitRequest) -> GoalAdmitResponse,
            |request| Idempotency::from_condition(!request.run_id.is_empty());
        GoalGet(GoalGetRequest) -> GoalGetResponse, allow_retry;
        GoalUpdate(GoalUpdateRequest) -> GoalUpdateResponse, allow_retry;
        GoalComplete(GoalCompleteRequest) -> GoalCompleteResponse, forbid_retry;
    }
    UsageService {
        UsageReserve(UsageReserveRequest) -> UsageReserveResponse,
            |request| Idempotency::from_condition(!request.call_id.is_empty());
        UsageReport(UsageReportRequest) -> UsageReportResponse, ensure_call_ids;
        UsageList(UsageListRequest) -> UsageListResponse, allow_retry;
        SummarizeUsage(SummarizeUsageRequest) -> SummarizeUsageResponse, allow_retry;
        GetBudget(GetBudgetRequest) -> GetBudgetResponse, allow_retry;
        UpdateLimits(UpdateLimitsRequest) -> UpdateLimitsResponse, allow_retry;
    }
    QuotaService {
        SetQuota(SetQuotaRequest) -> SetQuotaResponse, allow_retry;
        ListQuotas(ListQuotasRequest) -> ListQuotasResponse, allow_retry;
        DeleteQuota(DeleteQuotaRequest) -> DeleteQuotaResponse, forbid_retry;
    }
    SopService {
        SopList(SopListRequest) -> SopListResponse, allow_retry;
        SopGet(SopGetRequest) -> SopGetResponse, allow_retry;
        SopRun(SopRunRequest) -> SopRunResponse,
            |request| Idempotency::from_condition(!request.run_id.is_empty());
        SopPending(SopPendingRequest) -> SopPendingResponse, allow_retry;
        SopDecide(SopDecideRequest) -> SopDecideResponse, forbid_retry;
    }
    ScheduleService {
        ScheduleSet(ScheduleSetRequest) -> ScheduleSetResponse, allow_retry;
        ScheduleGet(ScheduleGetRequest) -> ScheduleGetResponse, allow_retry;
        ScheduleList(ScheduleListRequest) -> ScheduleListResponse, allow_retry;
        SchedulePause(SchedulePauseRequest) -> SchedulePauseResponse, allow_retry;
        ScheduleDelete(ScheduleDeleteRequest) -> ScheduleDeleteResponse, forbid_retry;
        SchedulePreview(SchedulePreviewRequest) -> SchedulePreviewResponse, allow_retry;
    }
    AdminService {
        Stats(StatsRequest) -> StatsResponse, allow_retry;
        Audit(AuditRequest) -> AuditResponse, allow_retry;
        QueuePause(QueuePauseRequest) -> QueuePauseResponse, allow_retry;
        SetQueue(SetQueueRequest) -> SetQueueResponse, allow_retry;
        Reload(ReloadRequest) -> ReloadResponse, forbid_retry;
        TokenCreate(TokenCreateRequest) -> TokenCreateResponse, forbid_retry;
        TokenList(TokenListRequest) -> TokenListResponse, allow_retry;
        TokenRevoke(TokenRevokeRequest) -> TokenRevokeResponse, forbid_retry;
        GetCredential(GetCredentialRequest) -> GetCredentialResponse, allow_retry;
    }
}

impl Idempotency {
    fn from_condition(is_idempotent: bool) -> Self {
        if is_idempotent {
            Self::Idempotent
        } else {
            Self::NonIdempotent
        }
    }
}

fn allow_retry<R>(_: &mut R) -> Idempotency {
    Idempotency::Idempotent
}

fn forbid_retry<R>(_: &mut R) -> Idempotency {
    Idempotency::NonIdempotent
}

fn has_run_id(spec: &TaskSpec) -> bool {
    !spec.run_id.is_empty()
}

fn ensure_id(id: &mut String) -> Idempotency {
    if id.is_empty() {
        *id = generate_id();
    }
    Idempotency::Idempotent
}

fn ensure_call_ids(request: &mut UsageReportRequest) -> Idempotency {
    for usage in &mut request.usage {
        ensure_id(&mut usage.call_id);
    }
    Idempotency::Idempotent
}

fn make_each_idempotent(batch: &mut CreateEachRequest) -> Idempotency {
    for request in &mut batch.requests {
        if request.make_idempotent() == Idempotency::NonIdempotent {
            return Idempotency::NonIdempotent;
        }
    }
    Idempotency::Idempotent
}

impl Rpc for HealthCheckRequest {
    type Reply = HealthCheckResponse;
    const PATH: &'static str = "/grpc.health.v1.Health/Check";

    fn make_idempotent(&mut self) -> Idempotency {
        Idempotency::Idempotent
    }
}

macro_rules! impl_paginated_rpcs {
    ($($request:ident => $field:ident: $item:ty;)*) => {$(
        impl PaginatedRpc for $request {
            type Item = $item;

            fn advance_page(&mut self, page: &Self::Reply) -> bool {
                self.page_token.clone_from(&page.next_page_token);
                !self.page_token.is_empty()
            }

            fn into_items(page: Self::Reply) -> Vec<$item> {
                page.$field
            }
        }
    )*};
}

impl_paginated_rpcs! {
    ListRequest => tasks: Task;
    HistoryRequest => events: Event;
    ListOutputRequest => records: OutputRecord;
    ListStepsRequest => steps: SavedStep;
    ListQuotasRequest => quotas: Quota;
    UsageListRequest => records: UsageRecord;
    SummarizeUsageRequest => groups: UsageGroup;
    SopListRequest => sops: Sop;
    SopPendingRequest => gates: Gate;
    ScheduleListRequest => schedules: Schedule;
    StatsRequest => queues: stats_response::Queue;
    AuditRequest => findings: audit_response::Finding;
    TokenListRequest => credentials: Credential;
}

macro_rules! impl_streaming_rpcs {
    ($($service:ident.$method:ident($request:ident) -> $reply:ident;)*) => {
        $(impl StreamingRpc for $request {
            type Reply = $reply;
            const PATH: &'static str =
                concat!("/tasklease.v1.", stringify!($service), "/", stringify!($method));
        })*

        #[cfg(test)]
        const STREAMING_PATHS: &[&str] = &[$(<$request as StreamingRpc>::PATH,)*];
    };
}

impl_streaming_rpcs! {
    TaskService.Watch(WatchRequest) -> WatchResponse;
    OutputService.FollowOutput(FollowOutputRequest) -> FollowOutputResponse;
    DeliveryService.SubscribeDeliveryStatus(SubscribeDeliveryStatusRequest)
        -> SubscribeDeliveryStatusResponse;
    DeliveryService.ReceiveDeliveries(ReceiveDeliveriesRequest) -> ReceiveDeliveriesResponse;
    AdminService.Backup(BackupRequest) -> BackupResponse;
}

impl ResumableRpc for WatchRequest {
    fn resume_after(&mut self, reply: &WatchResponse) {
        self.cursor.clone_from(&reply.cursor);
    }
}

impl ResumableRpc for FollowOutputRequest {
    fn resume_after(&mut self, reply: &FollowOutputResponse) {
        self.cursor.clone_from(&reply.cursor);
    }

    fn is_last(reply: &FollowOutputResponse) -> bool {
        reply.ended
    }
}

impl ResumableRpc for SubscribeDeliveryStatusRequest {
    fn resume_after(&mut self, reply: &SubscribeDeliveryStatusResponse) {
        self.cursor.clone_from(&reply.cursor);
    }
}

impl ResumableRpc for ReceiveDeliveriesRequest {
    /// Needs no cursor: the server resends every unacknowledged delivery.
    fn resume_after(&mut self, _: &ReceiveDeliveriesResponse) {}
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn table_lists_every_declared_rpc() {
        let pool = prost_reflect::DescriptorPool::decode(DESCRIPTORS).unwrap();
        let mut declared_paths = BTreeSet::new();
        for service in pool.services() {
            for method in service.methods() {
                declared_paths.insert(format!("/{}/{}", service.full_name(), method.name()));
            }
        }
        let listed_paths = UNARY_PATHS
            .iter()
            .chain(STREAMING_PATHS)
            .map(|path| path.to_string())
            .collect();
        assert_eq!(declared_paths, listed_paths);
    }

    #[test]
    fn create_is_idempotent_only_with_run_id() {
        let create_request = |run_id: &str| CreateQueuedRequest {
            task: Some(TaskSpec {
                run_id: run_id.to_owned(),
                ..TaskSpec::default()
            }),
        };
        assert_eq!(
            create_request("a").make_idempotent(),
            Idempotency::Idempotent
        );
        assert_eq!(
            create_request("").make_idempotent(),
            Idempotency::NonIdempotent
        );
    }

    #[test]
    fn claim_generates_request_id_once() {
        let mut request = ClaimRequest::default();
        assert_eq!(request.make_idempotent(), Idempotency::Idempotent);
        let request_id = request.request_id.clone();
        assert_ne!(request_id, "");

        request.make_idempotent();
        assert_eq!(request.request_id, request_id);
    }
}
