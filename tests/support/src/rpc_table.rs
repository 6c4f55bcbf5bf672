//! A valid request for every RPC, and the roles that may send it.

use prost::Message;
use prost_reflect::MethodDescriptor;

use crate::{fixtures::*, *};

/// The method name, the allowed roles, and a function that encodes a request that succeeds for each of them.
///
/// The roles are Operator, Runtime, Worker, Approver, Viewer and Model (a lease token), by initial.
pub type RpcCase = (&'static str, &'static str, fn(&RpcFixture) -> Vec<u8>);

#[rustfmt::skip]
pub const RPC_CASES: &[RpcCase] = &[
    ("CreateQueued",      "OR   M", |_| encode(create_request(default()))),
    ("BatchCreateQueued", "OR   M", |_| encode(BatchCreateQueuedRequest { tasks: vec![default()] })),
    ("CreateEach",        "OR   M", |_| encode(CreateEachRequest { requests: vec![create_request(default())] })),
    ("CreateRunning",     "OR    ", |_| encode(CreateRunningRequest { task: Some(default()), ..default() })),
    ("Start",             "ORW   ", |f| encode(start_request(&f.create_task(Queued)))),
    ("Claim",             "O W   ", |_| encode(ClaimRequest { queues: to_strings(&["idle"]), ..default() })),
    ("Progress",          "ORW  M", |f| encode(heartbeat_request(&f.acquire_lease()))),
    ("BatchProgress",     "ORW   ", |f| encode(BatchProgressRequest { requests: vec![heartbeat_request(&f.acquire_lease())] })),
    ("Finalize",          "ORW   ", |f| encode(finalize_request(&f.acquire_lease(), Succeeded))),
    ("BatchFinalize",     "ORW   ", |f| encode(BatchFinalizeRequest { requests: vec![finalize_request(&f.acquire_lease(), Failed)] })),
    ("Pause",             "ORW   ", |f| encode(worker_pause_request(&f.acquire_lease(), PauseReason::NeedsInput))),
    ("Pause",             "OR    ", |f| encode(owner_pause_request(&f.create_task(Queued)))),
    ("Recover",           "ORW   ", |f| encode(RecoverRequest { task: task_ref(f.acquire_lease().id()), attempt: 1, ..default() })),
    ("Cancel",            "OR   M", |f| encode(CancelRequest { task: task_ref(&f.create_task(Queued)), ..default() })),
    ("BatchCancel",       "OR    ", |f| encode(BatchCancelRequest { filter: f.create_task_filter(), ..default() })),
    ("BatchRetry",        "OR    ", |f| encode(BatchRetryRequest { filter: Some(TaskFilter { task_id: f.create_task(Failed), ..default() }), ..default() })),
    ("Resume",            "OR    ", |f| encode(resume_request(&f.create_task(Paused)))),
    ("Retry",             "OR    ", |f| encode(retry_request(&f.create_task(Failed)))),
    ("SetNotifyPolicy",   "OR    ", |f| encode(SetNotifyPolicyRequest { task: task_ref(&f.create_task(Queued)), notify_policy: NotifyPolicy::Silent.into() })),
    ("Get",               "ORW VM", |f| encode(get_request(&f.create_task(Queued)))),
    ("List",              "ORW VM", |f| encode(ListRequest { filter: f.create_task_filter(), ..default() })),
    ("Wait",              "ORW VM", |f| encode(WaitRequest { task: task_ref(&f.create_task(Failed)), wait: None })),
    ("History",           "ORW VM", |f| encode(HistoryRequest { task: task_ref(&f.create_task(Queued)), ..default() })),
    ("Watch",             "ORW V ", |f| encode(WatchRequest { filter: f.create_task_filter(), ..default() })),

    ("AppendOutput",      "ORW  M", |f| encode(AppendOutputRequest { items: vec![append_output_request::Item { lease_token: f.acquire_lease().token, chunk: Some(default()) }] })),
    ("ListOutput",        "ORW VM", |f| encode(ListOutputRequest { task: task_ref(&f.create_task(Queued)), ..default() })),
    ("FollowOutput",      "ORW VM", |f| encode(FollowOutputRequest { task: task_ref(&f.create_task(Queued)), ..default() })),
    ("SendMessage",       "OR   M", |f| encode(SendMessageRequest { task: task_ref(&f.create_task(Queued)), text: "hello".into(), ..default() })),
    ("ReceiveMessages",   "ORW  M", |f| encode(ReceiveMessagesRequest { lease_token: f.acquire_lease().token, ..default() })),
    ("SaveStep",          "ORW  M", |f| encode(SaveStepRequest { lease_token: f.acquire_lease().token, name: "step".into(), ..default() })),
    ("ListSteps",         "ORW VM", |f| encode(ListStepsRequest { task: task_ref(&f.create_task(Queued)), ..default() })),

    ("FlowCreate",        "OR    ", |_| encode(FlowCreateRequest { task: Some(default()) })),
    ("FlowUpdate",        "OR    ", |f| encode(FlowUpdateRequest { flow_id: f.root_client.create_flow(f.child_spec()), close: true, ..default() })),
    ("FlowGet",           "OR  VM", |f| encode(FlowGetRequest { flow_id: f.root_client.create_flow(f.child_spec()) })),

    ("ReceiveDeliveries",       "OR    ", |_| encode(ReceiveDeliveriesRequest { owner_keys: to_strings(&["bob"]), ..default() })),
    ("SubscribeDeliveryStatus", "OR  V ", |_| encode(SubscribeDeliveryStatusRequest::default())),
    ("SetDeliveryStatus",       "OR    ", |f| encode(SetDeliveryStatusRequest { task: task_ref(&f.root_client.create_task_in_status(Failed, spec_with_owner("ann"))), status: DeliveryStatus::Delivered.into(), ..default() })),

    // The model runs inside a goal, where GoalAdmit is denied. The admission tests cover when it is allowed.
    ("GoalAdmit",         "OR    ", |_| encode(goal_admit_request("researcher"))),
    ("GoalGet",           "OR  VM", |f| encode(GoalGetRequest { goal_id: f.goal_id.clone() })),
    ("GoalUpdate",        "OR    ", |f| encode(GoalUpdateRequest { goal_id: f.goal_id.clone(), limits: Some(Limits { turns: Some(99), ..default() }), ..default() })),
    ("GoalComplete",      "OR    ", |f| encode(GoalCompleteRequest { goal_id: f.goal_id.clone(), ..default() })),
    ("UsageReserve",      "ORW  M", |f| encode(usage_reserve_request(&f.acquire_lease(), "call", 1))),
    ("UsageReport",       "ORW  M", |f| encode(usage_report_request(&f.acquire_lease(), new_usage("call", 1)))),
    ("UsageList",         "OR  V ", |_| encode(UsageListRequest::default())),
    ("SummarizeUsage",    "OR  V ", |_| encode(SummarizeUsageRequest::default())),
    ("GetBudget",         "ORW VM", |f| encode(GetBudgetRequest { task: task_ref(&f.create_task(Queued)) })),
    ("UpdateLimits",      "OR    ", |f| encode(UpdateLimitsRequest { task: task_ref(&f.create_task(Queued)), limits: Some(token_limits(9)), ..default() })),

    ("SetQuota",          "O     ", |_| encode(quota_set_request())),
    ("ListQuotas",        "O     ", |_| encode(ListQuotasRequest::default())),
    ("DeleteQuota",       "O     ", |f| encode(DeleteQuotaRequest { name: f.root_client.call_ok(quota_set_request()).quota.unwrap().name })),

    ("SopList",           "OR AV ", |_| encode(SopListRequest::default())),
    ("SopGet",            "OR AV ", |_| encode(SopGetRequest { name: "gated".into() })),
    ("SopRun",            "OR    ", |_| encode(SopRunRequest { name: "gated".into(), ..default() })),
    ("SopPending",        "O  A  ", |_| encode(SopPendingRequest::default())),
    ("SopDecide",         "O  A  ", |f| encode(SopDecideRequest { gate_id: f.create_gate(), decision: Decision::Deny.into(), ..default() })),

    ("ScheduleSet",       "OR    ", |_| encode(schedule_set_request())),
    ("ScheduleGet",       "OR  V ", |f| encode(ScheduleGetRequest { name: f.create_schedule() })),
    ("ScheduleList",      "OR  V ", |_| encode(ScheduleListRequest::default())),
    ("SchedulePause",     "OR    ", |f| encode(SchedulePauseRequest { name: f.create_schedule(), paused: true })),
    ("ScheduleDelete",    "OR    ", |f| encode(ScheduleDeleteRequest { name: f.create_schedule() })),
    ("SchedulePreview",   "OR  V ", |_| encode(SchedulePreviewRequest { expression: "@daily".into(), ..default() })),

    ("Stats",             "O     ", |_| encode(StatsRequest::default())),
    ("Audit",             "O     ", |_| encode(AuditRequest::default())),
    ("QueuePause",        "O     ", |_| encode(QueuePauseRequest { queue: "idle".into(), paused: false })),
    ("SetQueue",          "O     ", |_| encode(SetQueueRequest { queue: "idle".into(), ..default() })),
    ("Backup",            "O     ", |_| encode(BackupRequest {})),
    ("Reload",            "O     ", |_| encode(ReloadRequest::default())),
    ("TokenCreate",       "O     ", |_| encode(TokenCreateRequest { credential: Some(Credential { name: generate_name(), roles: vec![Role::Viewer.into()], ..default() }), ttl: None })),
    ("TokenList",         "O     ", |_| encode(TokenListRequest::default())),
    ("TokenRevoke",       "O     ", |f| encode(TokenRevokeRequest { name: f.create_credential() })),
    ("GetCredential",     "ORWAV ", |_| encode(GetCredentialRequest {})),
];

/// What an RPC does when the objects of its request in [`RPC_CASES`] are outside the token's owner limit or queue limit.
#[derive(Clone, Copy, PartialEq)]
pub enum LimitEffect {
    Denied,
    /// It is denied, or its reply omits this JSON field.
    Omits(&'static str),
    /// The first message is empty, so the later ones need a test of their own.
    FiltersStream,
    /// The reply has nothing that belongs to an owner or a queue.
    Unaffected,
}

pub fn get_limit_effect(method_name: &str) -> LimitEffect {
    match method_name {
        "CreateEach" => LimitEffect::Omits("created"),
        "Claim" => LimitEffect::Omits("leases"),
        "BatchProgress" => LimitEffect::Omits("progress"),
        "BatchFinalize" => LimitEffect::Omits("status"),
        "BatchCancel" => LimitEffect::Omits("cancelled"),
        "BatchRetry" => LimitEffect::Omits("retried"),
        "List" => LimitEffect::Omits("tasks"),
        "UsageList" => LimitEffect::Omits("tokens"),
        "SummarizeUsage" => LimitEffect::Omits("groups"),
        "SopPending" => LimitEffect::Omits("gates"),
        "ScheduleList" => LimitEffect::Omits("schedules"),
        "Watch" | "ReceiveDeliveries" | "SubscribeDeliveryStatus" => LimitEffect::FiltersStream,
        "SopList" | "SopGet" | "SchedulePreview" | "GetCredential" => LimitEffect::Unaffected,
        _ => LimitEffect::Denied,
    }
}

/// Match the owners and queues of every request in [`RPC_CASES`].
pub const FIXTURE_OWNERS: &[&str] = &["root", "ann", "bob", "ops", "name-*"];
pub const FIXTURE_QUEUES: &[&str] = &["coder", "researcher", "default", "idle*"];

pub fn find_method(name: &str) -> &'static MethodDescriptor {
    TestClient::list_methods()
        .iter()
        .find(|method| method.name() == name)
        .unwrap()
}

fn encode(request: impl Message) -> Vec<u8> {
    request.encode_to_vec()
}

fn generate_name() -> String {
    format!("name-{}", fastrand::u64(..))
}

fn quota_set_request() -> SetQuotaRequest {
    let quota = Quota {
        name: generate_name(),
        period: QuotaPeriod::Day.into(),
        calls: Some(1_000_000),
        ..default()
    };
    SetQuotaRequest { quota: Some(quota) }
}

fn schedule_set_request() -> ScheduleSetRequest {
    let schedule = Schedule {
        name: generate_name(),
        expression: "@yearly".into(),
        target: Some(schedule::Target::Task(default())),
        ..default()
    };
    ScheduleSetRequest {
        schedule: Some(schedule),
    }
}

/// A running turn of a goal, and the client under test.
///
/// Requests target descendants of the turn, which `client` leases or creates itself if its role allows,
/// so that the role is the only possible cause of a rejection.
pub struct RpcFixture {
    root_client: TestClient,
    pub client: TestClient,
    goal_id: String,
    turn_lease: Lease,
}

impl RpcFixture {
    /// Returns an unstarted server with the agents and the SOP that [`RPC_CASES`] uses.
    pub fn prepare_server(store: Store, config: &str) -> Server {
        let config = format!("{config}\n{AGENTS_CONFIG}\n[sop]\nsops_dir = 'sops'");
        let server = Server::prepare(store, &config);
        server.write_file(
            "sops/gated/SOP.toml",
            "[sop]\nname = 'gated'\ndescription = 'Waits'\nagent = 'default'",
        );
        server.write_file(
            "sops/gated/SOP.md",
            "## Steps\n\n1. **Deploy** - once approved\n",
        );
        server
    }

    /// If `role` is `None`, `client` uses the turn's lease token, as a model does.
    pub fn new(root_client: &TestClient, role: Option<Role>) -> Self {
        Self::with_limits(root_client, role, &[], &[])
    }

    pub fn with_limits(
        root_client: &TestClient,
        role: Option<Role>,
        owner_keys: &[&str],
        queues: &[&str],
    ) -> Self {
        let goal_id = root_client.admit_goal(goal_admit_request("coder"));
        let turns = root_client.list_tasks(TaskFilter {
            parent_id: goal_id.clone(),
            ..default()
        });
        let turn_lease = root_client.start_task(&turns[0].id);
        let client = match role {
            Some(role) => {
                root_client.create_scoped_credential(&generate_name(), role, owner_keys, queues)
            }
            None => root_client.with_token(&turn_lease.token),
        };
        Self {
            root_client: root_client.clone(),
            client,
            goal_id,
            turn_lease,
        }
    }

    /// Returns `true` if a request has ended the goal or its turn.
    pub fn has_ended(&self) -> bool {
        [&self.goal_id, self.turn_lease.id()]
            .iter()
            .any(|id| self.root_client.get_status(id) != Running)
    }

    /// Creates one item for each of Claim, UsageList, SopPending and ScheduleList to return.
    pub fn populate_listings(&self) {
        self.root_client.create_task(spec_with_queue("idle"));
        self.root_client.call_ok(usage_report_request(
            &self.turn_lease,
            new_usage("listed", 1),
        ));
        self.create_gate();
        self.create_schedule();
    }

    fn child_spec(&self) -> TaskSpec {
        spec_with_parent(self.turn_lease.id())
    }

    fn create_task(&self, status: TaskStatus) -> String {
        self.root_client
            .create_task_in_status(status, self.child_spec())
    }

    fn create_task_filter(&self) -> Option<TaskFilter> {
        Some(TaskFilter {
            task_id: self.create_task(Queued),
            ..default()
        })
    }

    fn acquire_lease(&self) -> Lease {
        if self.client.token == self.turn_lease.token {
            return self.turn_lease.clone();
        }
        let id = self.create_task(Queued);
        match self.client.call(start_request(&id)) {
            Ok(reply) => reply.lease.unwrap(),
            Err(_) => self.root_client.start_task(&id),
        }
    }

    /// Starts an SOP run and returns the id of its pending gate.
    fn create_gate(&self) -> String {
        let request = SopRunRequest {
            name: "gated".into(),
            ..default()
        };
        let run = self.root_client.call_ok(request).task.unwrap();
        let gates = self.root_client.call_ok(SopPendingRequest::default()).gates;
        let gate = gates.into_iter().find(|gate| gate.task_id == run.id);
        gate.unwrap().id
    }

    /// Returns the schedule's name.
    fn create_schedule(&self) -> String {
        let reply = match self.client.call(schedule_set_request()) {
            Ok(reply) => reply,
            Err(_) => self.root_client.call_ok(schedule_set_request()),
        };
        reply.schedule.unwrap().name
    }

    /// Returns the credential's name.
    fn create_credential(&self) -> String {
        let name = generate_name();
        self.root_client.create_credential(&name, Role::Viewer);
        name
    }
}
