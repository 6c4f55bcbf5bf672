-- Gives tables, columns and indexes their standard names. Only the catalog changes: no row is rewritten.

-- Format 1 replicas queue behind a waiting ALTER, so the wait is bounded and the server retries.
-- The timeout exceeds the default deadlock_timeout (1s), after which Postgres cancels an autovacuum that holds the lock.
SET LOCAL lock_timeout = '2s';

-- This rename must come first. Every format 1 transaction, read or write, starts by selecting from head. So:
-- * once this statement has its lock, no format 1 replica holds a lock on another table, and none can deadlock with it;
-- * after the commit, each of their transactions fails at its first query, before any prepared statement runs.
ALTER TABLE head RENAME TO store_metadata;
ALTER TABLE store_metadata RENAME CONSTRAINT head_id_check TO store_metadata_id_check;
ALTER INDEX head_pkey RENAME TO store_metadata_pkey;

ALTER TABLE specs RENAME TO task_specs;
ALTER INDEX specs_pkey RENAME TO task_specs_pkey;
ALTER INDEX specs_by_run_id RENAME TO task_specs_by_run_id;
ALTER INDEX specs_by_owner RENAME TO task_specs_by_owner;
ALTER INDEX specs_by_queue RENAME TO task_specs_by_queue;

ALTER TABLE tasks RENAME TO task_states;
ALTER TABLE task_states RENAME COLUMN by_due TO by_due_time;
ALTER TABLE task_states RENAME COLUMN by_slot TO by_concurrency_key;
ALTER TABLE task_states RENAME COLUMN by_request TO by_request_id;
ALTER TABLE task_states RENAME COLUMN by_delivery TO by_delivery_status;
ALTER INDEX tasks_pkey RENAME TO task_states_pkey;
ALTER INDEX tasks_by_ready RENAME TO task_states_by_ready;
ALTER INDEX tasks_by_due RENAME TO task_states_by_due_time;
ALTER INDEX tasks_by_status RENAME TO task_states_by_status;
ALTER INDEX tasks_by_tree RENAME TO task_states_by_tree;
ALTER INDEX tasks_by_slot RENAME TO task_states_by_concurrency_key;
ALTER INDEX tasks_by_request RENAME TO task_states_by_request_id;
ALTER INDEX tasks_by_delivery RENAME TO task_states_by_delivery_status;

ALTER TABLE tags RENAME TO task_tags;
ALTER INDEX tags_pkey RENAME TO task_tags_pkey;
ALTER INDEX tags_by_tag RENAME TO task_tags_by_tag;

ALTER TABLE texts RENAME TO payloads;
ALTER INDEX texts_pkey RENAME TO payloads_pkey;

ALTER TABLE history RENAME TO task_history;
ALTER INDEX history_pkey RENAME TO task_history_pkey;
ALTER INDEX history_by_task RENAME TO task_history_by_task;

ALTER TABLE log RENAME TO event_log;
ALTER INDEX log_pkey RENAME TO event_log_pkey;
ALTER INDEX log_by_position RENAME TO event_log_by_position;

ALTER TABLE deliveries RENAME COLUMN by_due TO by_due_time;
ALTER TABLE deliveries RENAME COLUMN by_shelf TO by_status_group;
ALTER INDEX deliveries_by_due RENAME TO deliveries_by_due_time;
ALTER INDEX deliveries_by_shelf RENAME TO deliveries_by_status_group;

ALTER TABLE goals RENAME COLUMN by_seat TO by_route_key;
ALTER TABLE goals RENAME COLUMN by_model_seat TO by_model_owner_key;
ALTER INDEX goals_by_seat RENAME TO goals_by_route_key;
ALTER INDEX goals_by_model_seat RENAME TO goals_by_model_owner_key;

ALTER TABLE usage RENAME TO usage_records;
ALTER INDEX usage_pkey RENAME TO usage_records_pkey;
ALTER INDEX usage_by_root RENAME TO usage_records_by_root;
ALTER INDEX usage_by_task RENAME TO usage_records_by_task;
ALTER INDEX usage_by_owner RENAME TO usage_records_by_owner;
ALTER INDEX usage_by_agent RENAME TO usage_records_by_agent;
ALTER INDEX usage_by_time RENAME TO usage_records_by_time;
ALTER INDEX usage_by_call_id RENAME TO usage_records_by_call_id;

ALTER TABLE reservations RENAME TO usage_reservations;
ALTER INDEX reservations_pkey RENAME TO usage_reservations_pkey;
ALTER INDEX reservations_by_call RENAME TO usage_reservations_by_call;

ALTER TABLE ledgers RENAME TO usage_expirations;
ALTER TABLE usage_expirations RENAME COLUMN by_due TO by_due_time;
ALTER INDEX ledgers_pkey RENAME TO usage_expirations_pkey;
ALTER INDEX ledgers_by_due RENAME TO usage_expirations_by_due_time;

ALTER TABLE polls RENAME TO queue_polls;
ALTER INDEX polls_pkey RENAME TO queue_polls_pkey;
ALTER INDEX polls_by_time RENAME TO queue_polls_by_time;

ALTER TABLE generations RENAME TO policy_generations;
ALTER INDEX generations_pkey RENAME TO policy_generations_pkey;

ALTER TABLE runs RENAME TO sop_runs;
ALTER TABLE sop_runs RENAME COLUMN by_end TO by_end_time;
ALTER INDEX runs_pkey RENAME TO sop_runs_pkey;
ALTER INDEX runs_by_sop RENAME TO sop_runs_by_sop;
ALTER INDEX runs_by_end RENAME TO sop_runs_by_end_time;
ALTER INDEX runs_by_gate RENAME TO sop_runs_by_gate;

ALTER TABLE notices RENAME TO step_drains;
ALTER TABLE step_drains RENAME COLUMN by_due TO by_due_time;
ALTER INDEX notices_pkey RENAME TO step_drains_pkey;
ALTER INDEX notices_by_due RENAME TO step_drains_by_due_time;

ALTER TABLE schedules RENAME COLUMN by_due TO by_due_time;
ALTER TABLE schedules RENAME COLUMN by_skipping TO by_finding;
ALTER INDEX schedules_by_due RENAME TO schedules_by_due_time;
ALTER INDEX schedules_by_skipping RENAME TO schedules_by_finding;

ALTER TABLE templates RENAME TO schedule_templates;
ALTER INDEX templates_pkey RENAME TO schedule_templates_pkey;

ALTER TABLE fires RENAME TO schedule_fires;
ALTER INDEX fires_pkey RENAME TO schedule_fires_pkey;

-- The specs of pruned tasks whose events are still in the log.
CREATE TABLE retained_specs (
  id bigint PRIMARY KEY,
  by_event_time bytea NOT NULL,
  body bytea NOT NULL
);
CREATE INDEX retained_specs_by_event_time ON retained_specs (by_event_time);

-- The corrupt or missing rows, and the quarantined tasks, that have been logged.
CREATE TABLE damage_records (
  id bigint PRIMARY KEY,
  by_due_time bytea NOT NULL,
  body bytea NOT NULL
);
CREATE INDEX damage_records_by_due_time ON damage_records (by_due_time);

-- A proxy's reservations expire.
ALTER TABLE usage_reservations ADD COLUMN by_expire_time BYTEA;
CREATE INDEX usage_reservations_by_expire_time ON usage_reservations (by_expire_time) WHERE by_expire_time IS NOT NULL;

CREATE TABLE task_messages (
  id bigint PRIMARY KEY,
  by_message_id bytea NOT NULL,
  by_pending bytea,
  body bytea NOT NULL
);
CREATE INDEX task_messages_by_message_id ON task_messages (by_message_id);
CREATE INDEX task_messages_by_pending ON task_messages (by_pending) WHERE by_pending IS NOT NULL;

-- The results of steps, and the answers to questions.
CREATE TABLE saved_steps (
  id bigint PRIMARY KEY,
  by_task bytea NOT NULL,
  by_name bytea NOT NULL,
  body bytea NOT NULL
);
CREATE INDEX saved_steps_by_task ON saved_steps (by_task);
CREATE INDEX saved_steps_by_name ON saved_steps (by_name);

-- The open gates of tasks that asked for approval.
CREATE TABLE approval_gates (
  id bigint PRIMARY KEY,
  by_open_time bytea NOT NULL,
  body bytea NOT NULL
);
CREATE INDEX approval_gates_by_open_time ON approval_gates (by_open_time);

-- One row for each entry of a task's depends_on.
CREATE TABLE dependency_edges (
  id bigint PRIMARY KEY,
  by_dependency bytea NOT NULL,
  by_deferred bytea,
  body bytea NOT NULL
);
CREATE INDEX dependency_edges_by_dependency ON dependency_edges (by_dependency);
CREATE INDEX dependency_edges_by_deferred ON dependency_edges (by_deferred) WHERE by_deferred IS NOT NULL;

-- The output of each task: its counters and newest records, and chunks of the older records.
-- Every append updates a log, and free space in its page lets that update skip the indexes.
CREATE TABLE output_logs (
  id bigint PRIMARY KEY,
  by_orphan bytea,
  body bytea NOT NULL
) WITH (fillfactor = 50);
CREATE INDEX output_logs_by_orphan ON output_logs (by_orphan) WHERE by_orphan IS NOT NULL;
CREATE TABLE output_chunks (
  id bigint PRIMARY KEY,
  by_task bytea NOT NULL,
  body bytea NOT NULL
);
CREATE INDEX output_chunks_by_task ON output_chunks (by_task);
-- Compressing it would take time under the write lock.
ALTER TABLE output_chunks ALTER body SET STORAGE EXTERNAL;

-- Quotas total the open reservations of their owners.
ALTER TABLE usage_reservations ADD COLUMN by_owner bytea;
CREATE INDEX usage_reservations_by_owner ON usage_reservations (by_owner) WHERE by_owner IS NOT NULL;

-- Limits on all matching usage in a period.
CREATE TABLE quotas (
  id bigint PRIMARY KEY,
  by_name bytea,
  by_scope bytea,
  by_pending bytea,
  body bytea NOT NULL
);
CREATE INDEX quotas_by_name ON quotas (by_name) WHERE by_name IS NOT NULL;
CREATE INDEX quotas_by_scope ON quotas (by_scope) WHERE by_scope IS NOT NULL;
CREATE INDEX quotas_by_pending ON quotas (by_pending) WHERE by_pending IS NOT NULL;

-- A cache of the sums of usage_records for each quota.
CREATE TABLE quota_rollups (
  id bigint PRIMARY KEY,
  by_series bytea NOT NULL,
  by_due_time bytea NOT NULL,
  body bytea NOT NULL
);
CREATE INDEX quota_rollups_by_series ON quota_rollups (by_series);
CREATE INDEX quota_rollups_by_due_time ON quota_rollups (by_due_time);

-- The tasks that quotas have stopped.
CREATE TABLE quota_stops (
  id bigint PRIMARY KEY,
  by_quota bytea NOT NULL,
  by_due_time bytea,
  body bytea NOT NULL
);
CREATE INDEX quota_stops_by_quota ON quota_stops (by_quota);
CREATE INDEX quota_stops_by_due_time ON quota_stops (by_due_time) WHERE by_due_time IS NOT NULL;

-- The notices of each quota's current period.
CREATE TABLE quota_notices (
  id bigint PRIMARY KEY,
  by_due_time bytea NOT NULL,
  body bytea NOT NULL
);
CREATE INDEX quota_notices_by_due_time ON quota_notices (by_due_time);

-- How far each Slack webhook has followed the event log.
CREATE TABLE webhook_cursors (
  id bigint PRIMARY KEY,
  body bytea NOT NULL
);

-- The goals that hold an exclusive workspace, or wait for it.
ALTER TABLE goals ADD COLUMN by_workspace bytea;
CREATE INDEX goals_by_workspace ON goals (by_workspace) WHERE by_workspace IS NOT NULL;

-- The queued and running tasks of the queues that limit their number.
ALTER TABLE task_states ADD COLUMN by_limited_queue bytea;
CREATE INDEX task_states_by_limited_queue ON task_states (by_limited_queue) WHERE by_limited_queue IS NOT NULL;

-- The owner that had the last turn in each round-robin rotation.
CREATE TABLE owner_cursors (
  id bigint PRIMARY KEY,
  by_time bytea NOT NULL,
  body bytea NOT NULL
);
CREATE INDEX owner_cursors_by_time ON owner_cursors (by_time);
