//! Compares what the read paths return with the test's model of the store.

use handlers::{goal, schedule, usage};
use tasklease::internal::{
    model::{event::EventTypes, watch::EventFilter},
    tx::event_log,
};
use tokio::time::Instant;

use super::{MAX_DRAIN_ROUNDS, REPLICA_COUNT, Simulation};
use crate::{
    policies::SHORT_PERIODS,
    prelude::*,
    service::{START_TIME, root_caller},
    workload::{CRON_PERIOD_SECONDS, PERMANENT_SCHEDULE},
};

impl Simulation {
    pub(super) fn subscribe_to_events(&mut self) {
        let service = &self.driver.service;
        let filter = EventFilter::for_watch(&root_caller(), &default()).unwrap();
        let engine = &service.engines[self.rng.usize(..REPLICA_COUNT)];
        let position = match &self.subscription {
            Some(previous) => previous.cursor().parse().unwrap(),
            None => service.database.get_metadata().log_position,
        };
        self.subscription = Some(engine.subscribe_at(filter, position));
    }

    /// The subscription returns exactly the committed events, whichever replica committed them.
    pub(super) fn check_subscription(&mut self, previous_event_count: usize) {
        let Some(subscription) = &mut self.subscription else {
            return;
        };
        let service = &self.driver.service;
        let log_end = service.database.get_metadata().log_position.to_string();
        let mut actual = Vec::new();
        for _ in 0..MAX_DRAIN_ROUNDS {
            if subscription.cursor() == log_end {
                break;
            }
            let read = async { subscription.next_events(Instant::now()).await };
            actual.extend(service.runtime.block_on(read).unwrap());
        }
        assert_eq!(subscription.cursor(), log_end);
        let new_events = &self.checker.history.events[previous_event_count..];
        assert_eq!(
            actual,
            Vec::from_iter(new_events.iter().map(|event| event.to_proto()))
        );
    }

    /// The log returns the committed events, or `CURSOR_EXPIRED` once they are past retention.
    pub(super) fn check_log_read(&mut self) {
        // An earlier read may have found damage, and so caused a commit.
        self.run_until_quiescent();
        let service = &self.driver.service;
        let committed_events = &self.checker.history.events;
        match service.read(|tx| event_log::read_events(tx, self.log_cursor, EventTypes::ALL)) {
            Ok(batch) => {
                let actual = batch.events.iter().map(|event| &event.entry);
                let expected = committed_events[self.log_event_count..]
                    .iter()
                    .map(|event| &event.entry)
                    .take_while(|entry| entry.position <= batch.until);
                assert!(
                    actual.eq(expected),
                    "the log differs from the committed events"
                );
                self.log_cursor = batch.until;
                self.log_event_count += batch.events.len();
            }
            Err(error) => {
                assert_eq!(error.reason, ErrorReason::CursorExpired);
                let retention = SHORT_PERIODS.tasks.retention.as_duration();
                assert!(
                    self.checker.history.clock.has_stepped_back()
                        || WallTime::from_id(self.log_cursor) + retention <= service.now()
                );
                self.log_cursor = service.database.get_metadata().log_position;
                self.log_event_count = committed_events.len();
            }
        }
    }

    /// Sums the groups of a summary by task.
    fn summarize_tree_usage(&self, root_id: Id) -> Amount {
        let request = SummarizeUsageRequest {
            root_id: root_id.to_string(),
            group_by: UsageGrouping::Task.into(),
            ..default()
        };
        let filter = request.to_list_request();
        let service = &self.driver.service;
        let read = service.read(|tx| usage::read_usage_rows(tx, &root_caller(), &filter, None));
        let mut summary = usage::UsageSummary::new(&request).unwrap();
        for row in read.unwrap().0 {
            summary.add_row(&row);
        }
        let mut sum = Amount::default();
        for group in summary.into_response().groups {
            let totals = group.totals.unwrap();
            sum.tokens += totals.input_tokens + totals.output_tokens;
            sum.cost_micro_usd += totals.cost_micro_usd;
        }
        sum
    }

    /// Reads through the writer, so that its cached usage totals are checked.
    pub(super) fn check_budgets(&self) {
        let snapshot = &self.checker.snapshot;
        for task in snapshot
            .live_tasks()
            .filter(|task| task.kind() == TaskKind::Goal && !snapshot.is_damaged(&task.spec))
        {
            let request = GoalGetRequest {
                goal_id: task.id.to_string(),
            };
            let response = self.driver.service.call_ok(goal::get_goal, request);
            let budget = response.goal.unwrap().budget.unwrap();
            assert_eq!(
                budget.used,
                Some(snapshot.get_usage_total(task.id)),
                "the usage of {task} differs from its ledger"
            );
            assert_eq!(
                budget.used,
                Some(self.summarize_tree_usage(task.id)),
                "the usage of {task} differs from its summary"
            );
            let has_running_attempt = snapshot
                .live_tasks()
                .any(|descendant| descendant.is_leased() && descendant.spec.root_id() == task.id);
            assert!(
                has_running_attempt || budget.reserved == Some(default()),
                "{task} has a reservation that outlived its attempt"
            );
        }
    }

    pub(super) fn check_schedule_fires(&mut self) {
        let tick_time = self.driver.service.now();
        self.run_maintenance_after(Duration::ZERO);
        if self.checker.history.clock.has_stepped_back() {
            return self.check_schedule_after_step();
        }
        let request = ScheduleGetRequest {
            name: PERMANENT_SCHEDULE.into(),
        };
        let mut fires = self
            .driver
            .service
            .call_ok(schedule::get_schedule, request)
            .fires;
        fires.reverse();
        let specs = self.checker.history.events.iter().map(|event| &event.spec);
        let created_ids = specs
            .filter(|spec| {
                spec.requester.credential == PERMANENT_SCHEDULE
                    && spec.parent_id().is_none()
                    && !spec.requester.by_model
            })
            .map(|spec| spec.id.to_string())
            .collect();
        let first_fire_seconds = START_TIME.to_timestamp().seconds + CRON_PERIOD_SECONDS;
        let next_fire_seconds = cron::assert_one_outcome_per_instant(
            &fires,
            first_fire_seconds,
            CRON_PERIOD_SECONDS,
            &created_ids,
        );
        assert!(
            next_fire_seconds > tick_time.to_timestamp().seconds,
            "a fire time has no outcome"
        );
    }
}
