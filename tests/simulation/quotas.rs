//! Quotas over minutes and months: every decision and total is compared with a model.

use std::collections::BTreeMap;

use fastrand::Rng;
use handlers::{flow, quota, task, usage};
use tasklease::internal::model::time::HOUR;

use crate::{
    policies::parse_policy,
    prelude::*,
    quota_model::{ModelCall, covers_call, format_period, is_within_limits, sum_calls},
    service::Service,
    workload::{QUOTA_NAMES, generate_quota},
};

const SEED_COUNT: u64 = 30;
const STEP_COUNT: usize = 120;
const FLOW_TOKEN_LIMIT: i64 = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Decision {
    Granted,
    Waiting,
    StoppedByLimit,
    StoppedByQuota,
}

struct QuotaRun {
    rng: Rng,
    service: Service,
    quotas: BTreeMap<String, Quota>,
    ledger: Vec<ModelCall>,
    /// The flow under which calls run, and the tokens that it has used.
    flow: Option<(String, i64)>,
    stopped_task_ids: Vec<String>,
}

impl Service {
    fn start_attempt(&self, spec: TaskSpec) -> Lease {
        let request = CreateRunningRequest {
            task: Some(spec),
            lease_ttl: duration_ms(HOUR_MS),
            ..default()
        };
        self.call_ok(task::create_running, request).lease.unwrap()
    }

    fn fetch_task(&self, id: &str) -> test_support::Task {
        self.call_ok(task::get_task, get_request(id)).task.unwrap()
    }
}

impl QuotaRun {
    fn set_quota(&mut self) {
        let quota = generate_quota(&mut self.rng);
        self.quotas.insert(quota.name.clone(), quota.clone());
        let request = SetQuotaRequest { quota: Some(quota) };
        self.service.call_ok(quota::set_quota, request);
    }

    fn delete_quota(&mut self, name: &str) {
        let request = DeleteQuotaRequest { name: name.into() };
        let result = self.service.call(quota::delete_quota, request);
        assert_eq!(result.is_ok(), self.quotas.remove(name).is_some());
    }

    fn step_clock(&mut self) {
        let unit = *self
            .rng
            .choice(&[SECOND, SECOND, MINUTE, HOUR, DAY])
            .unwrap();
        let distance = unit * self.rng.u32(2..40);
        let now = self.service.now();
        let is_backward = self.rng.u32(..3) == 0;
        self.service.set_clock(if is_backward {
            now - distance
        } else {
            now + distance
        });
        if self.rng.bool() {
            self.service.run_maintenance();
        }
    }

    /// Makes one call, from a task that has a limit in a flow that has one.
    fn make_call(&mut self) -> Decision {
        let (flow_id, flow_tokens) = self.flow.take().unwrap_or_else(|| {
            let task = Some(TaskSpec {
                limits: Some(token_limits(FLOW_TOKEN_LIMIT)),
                ..default()
            });
            let created = self
                .service
                .call_ok(flow::create_flow, FlowCreateRequest { task });
            (created.task.id.to_string(), 0)
        });
        let mut choose = |choices: &[&str]| self.rng.choice(choices).unwrap().to_string();
        let call = ModelCall {
            owner_key: choose(&["ann", "ann", "amy", "bob"]),
            agent_id: choose(&["", "default"]),
            model: choose(&["big", "small"]),
            time: Some(self.service.now()),
            totals: [self.rng.i64(1..40), self.rng.i64(1..40), 1],
        };
        let [tokens, cost_micro_usd, _] = call.totals;
        let task_limit = self.rng.i64(25..200);
        let lease = self.service.start_attempt(TaskSpec {
            owner_key: call.owner_key.clone(),
            agent_id: call.agent_id.clone(),
            limits: Some(token_limits(task_limit)),
            ..spec_with_parent(&flow_id)
        });
        let expected = if tokens > task_limit.min(FLOW_TOKEN_LIMIT - flow_tokens) {
            Decision::StoppedByLimit
        } else {
            self.predict_quota_decision(&call)
        };
        let usage = Usage {
            model: call.model.clone(),
            cost_micro_usd: Some(cost_micro_usd),
            ..new_usage("call", tokens)
        };
        let decision = self.run_attempt(&lease, usage);
        assert_eq!(decision, expected, "under {:?}", self.quotas);
        let mut flow_tokens = flow_tokens;
        match decision {
            Decision::Granted => {
                flow_tokens += tokens;
                self.ledger.push(call);
            }
            Decision::StoppedByQuota => self.stopped_task_ids.push(lease.id().into()),
            Decision::Waiting | Decision::StoppedByLimit => {}
        }
        if decision != Decision::StoppedByLimit && flow_tokens < FLOW_TOKEN_LIMIT {
            self.flow = Some((flow_id, flow_tokens));
        }
        decision
    }

    fn run_attempt(&self, lease: &Lease, usage: Usage) -> Decision {
        let request = UsageReserveRequest {
            estimate: Some(usage.clone()),
            ..usage_reserve_request(lease, "call", 0)
        };
        let result = self.service.call_ok(usage::reserve_usage, request);
        let request = FinalizeRequest {
            usage: vec![if result.is_ok() {
                usage
            } else {
                new_usage("", 0)
            }],
            ..finalize_request(lease, if result.is_ok() { Succeeded } else { Failed })
        };
        let task = self
            .service
            .call_ok(task::finalize_task, request)
            .task
            .unwrap();
        match (
            result.err().map(|error| error.reason),
            &task.pause_reasons()[..],
        ) {
            (None, []) => Decision::Granted,
            (Some(ErrorReason::BudgetReserved), []) => Decision::Waiting,
            (Some(ErrorReason::BudgetExhausted), [PauseReason::BudgetExhausted]) => {
                Decision::StoppedByLimit
            }
            (Some(ErrorReason::BudgetExhausted), [PauseReason::QuotaExhausted]) => {
                Decision::StoppedByQuota
            }
            outcome => panic!("unexpected outcome {outcome:?}"),
        }
    }

    fn predict_quota_decision(&self, call: &ModelCall) -> Decision {
        let now = self.service.now();
        let quotas = self
            .quotas
            .values()
            .filter(|quota| covers_call(quota, call));
        let decisions = quotas.map(|quota| {
            let totals = sum_calls(
                quota,
                &call.owner_key,
                now,
                self.ledger.iter().chain([call]),
            );
            let ends_soon = format_period(quota, now) != format_period(quota, now + MINUTE);
            if is_within_limits(quota, totals) {
                Decision::Granted
            } else if ends_soon && is_within_limits(quota, call.totals) {
                Decision::Waiting
            } else {
                Decision::StoppedByQuota
            }
        });
        decisions.max().unwrap_or(Decision::Granted)
    }

    fn check_totals(&mut self) {
        let owner_key = *self.rng.choice(&["", "ann"]).unwrap();
        let request = ListQuotasRequest {
            owner_key: owner_key.into(),
            ..default()
        };
        let quotas = self.service.call_ok(quota::list_quotas, request).quotas;
        assert_eq!(quotas.len(), self.quotas.len());
        for quota in quotas {
            let usage = quota.usage.unwrap();
            assert_eq!(
                [usage.tokens, usage.cost_micro_usd, usage.calls],
                sum_calls(&quota, owner_key, self.service.now(), &self.ledger),
                "{quota:?}"
            );
        }
    }
}

#[test]
fn decisions_and_totals_match_ledger_across_periods_and_clock_steps() {
    let policy = parse_policy("agents = { default = {} }");
    let mut decision_counts = BTreeMap::<Decision, usize>::new();
    for seed in 0..SEED_COUNT {
        println!("seed {seed}");
        let mut run = QuotaRun {
            rng: Rng::with_seed(seed),
            service: Service::start(&policy),
            quotas: BTreeMap::new(),
            ledger: Vec::new(),
            flow: None,
            stopped_task_ids: Vec::new(),
        };
        for _ in 0..STEP_COUNT {
            match run.rng.usize(..40) {
                0..3 => run.set_quota(),
                3 => run.delete_quota(QUOTA_NAMES[seed as usize % QUOTA_NAMES.len()]),
                4..12 => run.step_clock(),
                12 => {
                    run.service.stop_replicas();
                    run.service.start_replicas(&policy, 1);
                }
                13..20 => run.check_totals(),
                _ => *decision_counts.entry(run.make_call()).or_default() += 1,
            }
        }
        for name in QUOTA_NAMES {
            run.delete_quota(name);
        }
        run.service.run_maintenance();
        for id in &run.stopped_task_ids {
            let reasons = run.service.fetch_task(id).pause_reasons();
            assert!(!reasons.contains(&PauseReason::QuotaExhausted), "{id}");
        }
    }
    assert_eq!(decision_counts.len(), 4, "{decision_counts:?}");
}

fn set_call_quota(service: &Service, period: QuotaPeriod, calls: i64) {
    let quota = Some(Quota {
        name: "calls".into(),
        period: period.into(),
        time_zone: "America/New_York".into(),
        calls: Some(calls),
        ..default()
    });
    service.call_ok(quota::set_quota, SetQuotaRequest { quota });
}

#[test]
fn stopped_task_resumes_at_local_midnight() {
    // The clock starts at 19:00 in New York.
    let service = Service::start(&parse_policy(""));
    set_call_quota(&service, QuotaPeriod::Day, 1);
    let lease = service.start_attempt(default());
    let report = usage_report_request(&lease, new_usage("a", 1));
    assert!(service.call_ok(usage::report_usage, report).stop);
    service.call_ok(task::finalize_task, finalize_request(&lease, Failed));
    service.advance_clock(5 * HOUR - 2 * SECOND);
    service.run_for(SECOND);
    assert_eq!(service.fetch_task(lease.id()).status(), Paused);
    service.run_for(SECOND);
    let lease = service
        .call_ok(task::start_task, start_request(lease.id()))
        .lease
        .unwrap();
    let request = usage_reserve_request(&lease, "a", 1);
    service.call_ok(usage::reserve_usage, request).unwrap();
    assert!(!service.database.count_rows().contains_key("quota_stops"));
}

#[test]
fn minute_quota_keeps_300_tasks_within_provider_rate() {
    let service = Service::start(&parse_policy(""));
    set_call_quota(&service, QuotaPeriod::Minute, 60);
    let mut rng = Rng::with_seed(0);
    let mut waiting_leases: Vec<_> = (0..300).map(|_| service.start_attempt(default())).collect();
    let mut calls_in_flight = Vec::new();
    let mut arrival_times = Vec::new();
    let deadline = service.now() + 5 * MINUTE;
    while !waiting_leases.is_empty() {
        let now = service.now();
        assert!(now < deadline, "{} tasks still wait", waiting_leases.len());
        while let Some(lease) = waiting_leases.pop() {
            let request = usage_reserve_request(&lease, "call", 0);
            if let Err(error) = service.call_ok(usage::reserve_usage, request) {
                assert_eq!(error.reason, ErrorReason::BudgetReserved);
                waiting_leases.push(lease);
                break;
            }
            // The provider receives the call up to 8 s after it was reserved.
            let arrival_time = now + Duration::from_millis(rng.u64(..8000));
            arrival_times.push(arrival_time);
            calls_in_flight.push((arrival_time, lease));
        }
        service.run_for(Duration::from_millis(700));
        for (_, lease) in calls_in_flight.extract_if(.., |(time, _)| *time <= service.now()) {
            // A call that the provider rejected has no tokens, and counts against its rate too.
            let usage = new_usage("call", rng.i64(0..2));
            service.call_ok(usage::report_usage, usage_report_request(&lease, usage));
        }
    }
    arrival_times.sort();
    for window in arrival_times.windows(61) {
        assert!(window[60] - window[0] > MINUTE);
    }
}
