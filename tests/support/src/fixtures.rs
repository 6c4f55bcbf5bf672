//! Task specs, requests and constants that several test binaries share.

pub use tasklease::proto::TaskStatus::{
    Cancelled, Failed, Lost, Paused, Queued, Running, Succeeded, TimedOut,
};

use crate::*;

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;
pub const HOUR_MS: u64 = 3_600_000;
/// The statuses that a worker may report.
pub const REPORTABLE_STATUSES: [TaskStatus; 4] = [Succeeded, Failed, TimedOut, Cancelled];

pub fn spec_with_run_id(run_id: &str) -> TaskSpec {
    TaskSpec {
        run_id: run_id.into(),
        ..default()
    }
}

pub fn spec_with_queue(queue: &str) -> TaskSpec {
    TaskSpec {
        queue: queue.into(),
        ..default()
    }
}

pub fn spec_with_owner(owner_key: &str) -> TaskSpec {
    TaskSpec {
        owner_key: owner_key.into(),
        ..default()
    }
}

pub fn spec_with_parent(parent_id: &str) -> TaskSpec {
    TaskSpec {
        parent_id: parent_id.into(),
        ..default()
    }
}

pub fn spec_with_concurrency(key: &str, limit: i32) -> TaskSpec {
    TaskSpec {
        concurrency: Some(Concurrency {
            key: key.into(),
            limit,
        }),
        ..default()
    }
}

/// Retries use a 1 ms backoff.
pub fn spec_with_attempts(max_attempts: i32) -> TaskSpec {
    let retry = RetryPolicy {
        max_attempts,
        initial_backoff: duration_ms(1),
        max_backoff: duration_ms(1),
    };
    TaskSpec {
        retry: Some(retry),
        ..default()
    }
}

pub fn create_request(spec: TaskSpec) -> CreateQueuedRequest {
    CreateQueuedRequest { task: Some(spec) }
}

pub fn start_request(id: &str) -> StartRequest {
    StartRequest {
        task: task_ref(id),
        ..default()
    }
}

pub fn get_request(id: &str) -> GetRequest {
    GetRequest { task: task_ref(id) }
}

pub fn resume_request(id: &str) -> ResumeRequest {
    ResumeRequest {
        task: task_ref(id),
        ..default()
    }
}

pub fn retry_request(id: &str) -> RetryRequest {
    RetryRequest {
        task: task_ref(id),
        ..default()
    }
}

pub fn owner_pause_request(id: &str) -> PauseRequest {
    PauseRequest {
        task: task_ref(id),
        ..default()
    }
}

pub fn worker_pause_request(lease: &Lease, reason: PauseReason) -> PauseRequest {
    PauseRequest {
        lease_token: lease.token.clone(),
        blocker: Some(new_blocker(reason)),
        ..default()
    }
}

pub fn new_blocker(reason: PauseReason) -> Blocker {
    Blocker {
        reason: reason.into(),
        ..default()
    }
}

pub fn progress_request(lease: &Lease, summary: &str) -> ProgressRequest {
    ProgressRequest {
        summary: Some(summary.into()),
        ..heartbeat_request(lease)
    }
}

pub fn collect_task_ids(tasks: &[Task]) -> Vec<&str> {
    tasks.iter().map(|task| task.id.as_str()).collect()
}

pub fn collect_leased_ids(leases: &[Lease]) -> Vec<&str> {
    leases.iter().map(LeaseExt::id).collect()
}

/// Agents for goal tests: `default` has no verifier and `coder` has one.
pub const AGENTS_CONFIG: &str = r#"
    [agents.default]
    [agents.researcher]
    [agents.coder]
    verifier = "review"
    delegates = ["researcher"]
    model_goals = true
    model = "big"
    tools = ["shell", "read_file"]
"#;

pub fn goal_admit_request(agent_id: &str) -> GoalAdmitRequest {
    GoalAdmitRequest {
        objective: "make the tests pass".into(),
        agent_id: agent_id.into(),
        ..default()
    }
}

pub fn token_limits(count: i64) -> Limits {
    Limits {
        tokens: Some(count),
        ..default()
    }
}

/// Returns a quota for all usage, in a zone whose day has at least two hours left.
pub fn daily_quota(tokens: i64) -> Quota {
    let utc_hour = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() / 3600 % 24;
    Quota {
        name: "daily".into(),
        period: QuotaPeriod::Day.into(),
        time_zone: if utc_hour < 22 {
            "UTC"
        } else {
            "America/New_York"
        }
        .into(),
        tokens: Some(tokens),
        ..default()
    }
}

/// The usage of a model call that cost nothing.
pub fn new_usage(call_id: &str, input_tokens: i64) -> Usage {
    Usage {
        call_id: call_id.into(),
        input_tokens,
        cost_micro_usd: Some(0),
        ..default()
    }
}

pub fn usage_report_request(lease: &Lease, usage: Usage) -> UsageReportRequest {
    UsageReportRequest {
        lease_token: lease.token.clone(),
        usage: vec![usage],
        task: None,
    }
}

pub fn usage_reserve_request(lease: &Lease, call_id: &str, tokens: i64) -> UsageReserveRequest {
    let amount = Some(Amount {
        tokens,
        cost_micro_usd: 0,
    });
    UsageReserveRequest {
        lease_token: lease.token.clone(),
        call_id: call_id.into(),
        amount,
        ..Default::default()
    }
}

pub fn save_step_request(lease: &Lease, name: &str, result: &str) -> SaveStepRequest {
    SaveStepRequest {
        lease_token: lease.token.clone(),
        name: name.into(),
        result: result.into(),
    }
}

pub fn send_request(id: &str, text: &str) -> SendMessageRequest {
    SendMessageRequest {
        task: task_ref(id),
        text: text.into(),
        ..default()
    }
}

pub fn receive_messages_request(lease: &Lease) -> ReceiveMessagesRequest {
    ReceiveMessagesRequest {
        lease_token: lease.token.clone(),
        ..default()
    }
}
