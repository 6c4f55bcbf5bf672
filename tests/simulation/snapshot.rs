//! The decoded rows of the store, and the invariants that hold after every commit.

use std::collections::{BTreeMap, BTreeSet};

use tasklease::internal::{
    kv::Record,
    model::{
        delivery::Delivery,
        event::{EventEntry, HistoryChunk, LogPage, TaskEvent},
        goal::Goal,
        payload::LargePayload,
        sop_run::SopRun,
        task::{Spec, State, StopCause},
        usage::{Reservation, UsageRow},
    },
};

use crate::{policies::MAX_CONCURRENT_RUNS, prelude::*};

#[derive(Default)]
pub struct Snapshot {
    pub tasks: BTreeMap<Id, Task>,
    /// Includes those of pruned tasks.
    specs: BTreeMap<Id, Arc<Spec>>,
    goals: BTreeMap<Id, Goal>,
    usage_by_subtree: BTreeMap<Id, Amount>,
    /// The tree of each stored row that belongs to one, by table and id.
    pub root_id_by_row: BTreeMap<(&'static str, Id), Id>,
    /// The trees that have a damaged row or a panicking task. No invariant applies to them.
    pub damaged_root_ids: BTreeSet<Id>,
    pub corrupt_state_ids: BTreeSet<Id>,
    pub damaged_rows: BTreeSet<(&'static str, Id)>,
}

/// Returns the rows of type `R` that `write_set` inserts or updates.
pub fn decode_rows<R: Record>(write_set: &WriteSet) -> impl Iterator<Item = R> {
    write_set
        .tables
        .iter()
        .filter(|writes| writes.table == R::TABLE)
        .flat_map(|writes| writes.inserted.iter().chain(&writes.updated))
        .map(|row| R::decode(&row.body[..]).unwrap())
}

impl Snapshot {
    pub fn apply_write_set(&mut self, write_set: &WriteSet) {
        self.specs
            .extend(decode_rows::<Spec>(write_set).map(|spec| (spec.id, Arc::new(spec))));
        self.goals
            .extend(decode_rows::<Goal>(write_set).map(|goal| (goal.id, goal)));
        for row in decode_rows::<UsageRow>(write_set) {
            for &task_id in self.specs[&row.task_id]
                .ancestor_ids
                .iter()
                .chain([&row.task_id])
            {
                let total = self.usage_by_subtree.entry(task_id).or_default();
                total.tokens += row.usage.input_tokens + row.usage.output_tokens;
                total.cost_micro_usd += row.usage.cost_micro_usd();
            }
        }
        for state in decode_rows::<State>(write_set) {
            let task = Task::new(self.specs[&state.id].clone(), state);
            let was_ready = self.tasks.get(&task.id).is_some_and(is_ready);
            if is_ready(&task) && !was_ready && !self.is_damaged(&task.spec) {
                let topic = handlers::queue::build_task_ready_topic(&task.queue, &task.sticky_host)
                    .text(task.spec.owner())
                    .to_vec();
                assert!(
                    decode_rows::<LogPage>(write_set)
                        .any(|page| page.notified_topics.contains(&topic)),
                    "{task} became ready without notifying its topic"
                );
            }
            self.corrupt_state_ids.remove(&task.id);
            self.tasks.insert(task.id, task);
        }
        self.track_rows(write_set);
        let state_writes = write_set
            .tables
            .iter()
            .filter(|writes| writes.table == State::TABLE);
        for id in state_writes.flat_map(|writes| &writes.deleted) {
            let task = self.tasks.remove(id).unwrap();
            self.corrupt_state_ids.remove(id);
            if self.is_damaged(&task.spec) {
                continue;
            }
            assert!(!task.is_live(), "{task} was pruned while live");
            assert_eq!(
                task.open_delivery_ids,
                [],
                "{task} was pruned with open deliveries"
            );
            assert!(
                task.cleanup_time <= Some(write_set.metadata.commit_time),
                "{task} was pruned early"
            );
        }
    }

    fn track_rows(&mut self, write_set: &WriteSet) {
        self.track_table(write_set, |spec: &Spec| spec.id);
        self.track_table(write_set, |state: &State| state.id);
        self.track_table(write_set, |goal: &Goal| goal.id);
        self.track_table(write_set, |run: &SopRun| run.id);
        self.track_table(write_set, |row: &UsageRow| row.root_id);
        self.track_table(write_set, |reservation: &Reservation| reservation.root_id);
        self.track_table(write_set, |delivery: &Delivery| delivery.root_id);
        self.track_table(write_set, |chunk: &HistoryChunk| chunk.task_id);
        for state in decode_rows::<State>(write_set) {
            let root_id = self.specs[&state.id].root_id();
            for id in state.large_payload_ids {
                self.root_id_by_row
                    .insert((LargePayload::TABLE, id), root_id);
            }
        }
        for writes in &write_set.tables {
            for &id in &writes.deleted {
                self.root_id_by_row.remove(&(writes.table, id));
            }
        }
    }

    fn track_table<R: Record>(&mut self, write_set: &WriteSet, get_task_id: fn(&R) -> Id) {
        for row in decode_rows::<R>(write_set) {
            let root_id = self.specs[&get_task_id(&row)].root_id();
            self.root_id_by_row.insert((R::TABLE, row.id()), root_id);
        }
    }

    pub fn is_damaged(&self, spec: &Spec) -> bool {
        self.damaged_root_ids.contains(&spec.root_id())
    }

    pub fn is_damaged_id(&self, task_id: Id) -> bool {
        self.specs
            .get(&task_id)
            .is_some_and(|spec| self.is_damaged(spec))
    }

    /// `write_set` must have been applied.
    pub fn decode_events(&self, write_set: &WriteSet) -> Vec<TaskEvent> {
        let mut events = Vec::new();
        for page in decode_rows::<LogPage>(write_set) {
            let entries = EventEntry::decode_all(&page.entries).unwrap();
            assert_eq!(entries.len(), page.task_ids.len());
            for (task_id, entry) in page.task_ids.iter().zip(entries) {
                events.push(TaskEvent {
                    spec: self.specs[task_id].clone(),
                    entry,
                });
            }
        }
        events
    }

    pub fn live_tasks(&self) -> impl Iterator<Item = &Task> {
        self.tasks.values().filter(|task| task.is_live())
    }

    pub fn get_usage_total(&self, task_id: Id) -> Amount {
        self.usage_by_subtree
            .get(&task_id)
            .copied()
            .unwrap_or_default()
    }

    /// Returns the live tasks that workers, or a few minutes of time, should be able to end.
    pub fn list_runnable_tasks(&self, now: WallTime) -> Vec<&Task> {
        // A damaged run keeps its slot until it is cancelled.
        let waits_for_damaged_run = |task: &Task| {
            task.is_controller()
                && task.status == Queued
                && self
                    .live_runs_of_same_sop(task)
                    .any(|run| self.is_damaged(&run.spec))
        };
        self.live_tasks()
            .filter(|task| !self.is_damaged(&task.spec) && !waits_for_damaged_run(task))
            .filter(|task| {
                !self.is_waiting_for_human(task) && !is_waiting_for_distant_time(task, now)
            })
            .collect()
    }

    pub fn check_invariants(&self) {
        self.check_workspace();
        let mut tasks_by_concurrency_key = BTreeMap::<_, Vec<_>>::new();
        for task in self.live_tasks() {
            if !self.is_damaged(&task.spec) {
                self.check_task(task);
            }
            if let Some(Concurrency { key, limit }) = &task.spec.requested.concurrency {
                tasks_by_concurrency_key
                    .entry((task.spec.owner(), key, *limit))
                    .or_default()
                    .push(task);
            }
        }
        for ((_, key, limit), tasks) in tasks_by_concurrency_key {
            if tasks
                .iter()
                .any(|task| self.corrupt_state_ids.contains(&task.id))
            {
                continue;
            }
            let used_slot_count = tasks
                .iter()
                .filter(|task| task.status == Running || is_ready(task) || is_started_goal(task))
                .count() as i32;
            let has_waiting_task = tasks
                .iter()
                .any(|task| task.waiting_for == WaitingFor::Concurrency);
            assert!(
                used_slot_count <= limit,
                "{used_slot_count} tasks hold a slot of the key {key}"
            );
            assert!(
                used_slot_count == limit || !has_waiting_task,
                "a task waits while the key {key} has a free slot"
            );
        }
    }

    fn check_task(&self, task: &Task) {
        self.check_tree_consistency(task);
        self.check_task_limits(task);
        if let Some(outage) = &task.provider_outage {
            assert!(
                outage.pause_count <= task.attempt.unsigned_abs()
                    || task.kind() == TaskKind::GoalTurn,
                "{task} has more provider pauses than attempts"
            );
        }
        match task.kind() {
            TaskKind::Goal => self.check_goal(task),
            TaskKind::SopRun => self.check_sop_run(task),
            _ => {}
        }
    }

    fn has_reached_limit(&self, task_id: Id, limits: &Limits) -> bool {
        let used = self.get_usage_total(task_id);
        limits.tokens.is_some_and(|limit| used.tokens >= limit)
            || limits
                .cost_micro_usd
                .is_some_and(|limit| used.cost_micro_usd >= limit)
    }

    /// Checks the limits of `task` and of its ancestors, apart from a goal's.
    fn check_task_limits(&self, task: &Task) {
        let path = || self.ancestors(task).chain([task]);
        let is_exhausted = path().any(|limited_task| {
            let limits = limited_task.limits.as_deref();
            limits.is_some_and(|limits| self.has_reached_limit(limited_task.id, limits))
        });
        let can_spend =
            is_ready(task) || (task.is_leased() && task.latest_attempt.stop_cause.is_none());
        assert!(
            !(is_exhausted && can_spend),
            "{task} can spend under an exhausted limit"
        );
        let is_stopped = |task: &Task| {
            task.budget_blocker.is_some() || task.blockers.iter().any(Blocker::is_for_budget)
        };
        assert!(
            task.waiting_for != WaitingFor::Budget || path().any(is_stopped),
            "{task} waits for a limit that has not stopped it"
        );
    }

    fn check_tree_consistency(&self, task: &Task) {
        assert_eq!(
            task.status == Paused,
            !task.blockers.is_empty(),
            "{task} must be paused if and only if it has a blocker"
        );
        let is_stopping =
            task.is_leased() && task.latest_attempt.stop_cause == Some(StopCause::Cancel);
        let cancels_descendants = |ancestor: &Task| {
            ancestor.is_cancelled()
                || (!ancestor.is_live()
                    && matches!(ancestor.kind(), TaskKind::Goal | TaskKind::SopRun))
        };
        assert!(
            is_stopping || !task.is_cancelled(),
            "{task} is live after its cancellation"
        );
        assert!(
            is_stopping || !self.ancestors(task).any(cancels_descendants),
            "{task} is live under a cancelled task, or an ended goal or run"
        );
        let has_paused_ancestor = self
            .ancestors(task)
            .any(|ancestor| ancestor.is_controller() && ancestor.status == Paused);
        match task.waiting_for {
            WaitingFor::PausedAncestor => assert!(
                has_paused_ancestor,
                "{task} waits for an ancestor that is not paused"
            ),
            WaitingFor::Worker => assert!(
                !has_paused_ancestor,
                "{task} is ready under a paused ancestor"
            ),
            _ => {}
        }
        if task.is_blocked_by(PauseReason::Children) || task.is_closed {
            assert!(
                self.live_descendants(task.id).next().is_some(),
                "{task} waits for children that have ended"
            );
        }
    }

    fn check_goal(&self, goal: &Task) {
        let limits = self.goals[&goal.id].limits;
        let is_exhausted = self.has_reached_limit(goal.id, &limits);
        let turns = self
            .live_descendants(goal.id)
            .filter(|task| matches!(task.kind(), TaskKind::GoalTurn | TaskKind::GoalCheck));
        assert!(
            turns.count() <= 1,
            "{goal} has two concurrent turns or checks"
        );
        if is_exhausted {
            assert!(
                goal.is_blocked_by(PauseReason::BudgetExhausted),
                "{goal} continues with an exhausted budget"
            );
            let can_spend =
                |task: &Task| task.is_leased() && task.latest_attempt.stop_cause.is_none();
            assert!(
                !self.live_descendants(goal.id).any(can_spend),
                "{goal} has an exhausted budget, and a descendant that was not asked to stop"
            );
        }
    }

    fn check_sop_run(&self, run: &Task) {
        let step_count = self
            .live_descendants(run.id)
            .filter(|task| task.kind() == TaskKind::SopStep)
            .count();
        let max_step_count = usize::from(!run.is_blocked_by(PauseReason::Approval));
        assert!(
            step_count <= max_step_count,
            "{run} has {step_count} live steps"
        );
        let running_count = self
            .live_runs_of_same_sop(run)
            .filter(|other| other.status == Running && !self.is_damaged(&other.spec))
            .count();
        assert!(running_count <= MAX_CONCURRENT_RUNS);
    }

    /// A task that waits for its descendants or for a slot counts too: those tasks are checked in
    /// their turn.
    fn is_waiting_for_human(&self, task: &Task) -> bool {
        let has_indefinite_blocker = task
            .blockers
            .iter()
            .any(|blocker| blocker.until.is_none() && blocker.reason() != PauseReason::Children);
        let is_open_flow = task.kind() == TaskKind::Flow && !task.is_closed;
        let waits_for_run_slot = task.is_controller()
            && task.status == Queued
            && self
                .live_runs_of_same_sop(task)
                .any(|run| run.status != Queued);
        let waits_for_descendants = (task.is_controller()
            || task.is_blocked_by(PauseReason::Children))
            && task.wake_time.is_none()
            && self.live_descendants(task.id).next().is_some();
        let waits_for_goal_slot = task.waiting_for == WaitingFor::Concurrency
            && self.live_tasks().any(|goal| {
                is_started_goal(goal) && goal.concurrency_digest == task.concurrency_digest
            });
        has_indefinite_blocker
            || waits_for_goal_slot
            || is_open_flow
            || matches!(
                task.waiting_for,
                WaitingFor::PausedAncestor
                    | WaitingFor::Workspace
                    | WaitingFor::Budget
                    | WaitingFor::Dependencies
            )
            || waits_for_run_slot
            || waits_for_descendants
    }

    fn ancestors<'a>(&'a self, task: &'a Task) -> impl Iterator<Item = &'a Task> {
        task.ancestor_ids.iter().map(|id| {
            self.tasks
                .get(id)
                .expect("an ancestor of a live task was pruned")
        })
    }

    fn live_descendants(&self, ancestor_id: Id) -> impl Iterator<Item = &Task> {
        self.live_tasks()
            .filter(move |task| task.ancestor_ids.contains(&ancestor_id))
    }

    fn live_runs_of_same_sop<'a>(&'a self, run: &'a Task) -> impl Iterator<Item = &'a Task> {
        self.live_tasks().filter(|other| {
            other.kind() == TaskKind::SopRun
                && other.spec.requested.label == run.spec.requested.label
        })
    }
}

/// Returns `true` if a caller has delayed `task` until a time that a backward step made distant.
fn is_waiting_for_distant_time(task: &Task, now: WallTime) -> bool {
    let not_before = task.spec.requested.not_before;
    let expiry_times = task.blockers.iter().filter_map(|blocker| blocker.until);
    expiry_times
        .chain(not_before.filter(|_| task.waiting_for == WaitingFor::Time))
        .any(|time| WallTime::from_timestamp(time) > now + MINUTE)
}

fn is_started_goal(task: &Task) -> bool {
    task.kind() == TaskKind::Goal && task.start_time.is_some()
}

fn is_ready(task: &Task) -> bool {
    task.status == Queued && task.waiting_for == WaitingFor::Worker
}
