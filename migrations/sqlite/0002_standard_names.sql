-- Gives tables and columns their standard names. No row is rewritten.
-- Indexes keep their format 1 names, because SQLite can rename an index only by rebuilding it.

ALTER TABLE head RENAME TO store_metadata;
ALTER TABLE specs RENAME TO task_specs;
ALTER TABLE tasks RENAME TO task_states;
ALTER TABLE task_states RENAME COLUMN by_due TO by_due_time;
ALTER TABLE task_states RENAME COLUMN by_slot TO by_concurrency_key;
ALTER TABLE task_states RENAME COLUMN by_request TO by_request_id;
ALTER TABLE task_states RENAME COLUMN by_delivery TO by_delivery_status;
ALTER TABLE tags RENAME TO task_tags;
ALTER TABLE texts RENAME TO payloads;
ALTER TABLE history RENAME TO task_history;
ALTER TABLE log RENAME TO event_log;
ALTER TABLE deliveries RENAME COLUMN by_due TO by_due_time;
ALTER TABLE deliveries RENAME COLUMN by_shelf TO by_status_group;
ALTER TABLE goals RENAME COLUMN by_seat TO by_route_key;
ALTER TABLE goals RENAME COLUMN by_model_seat TO by_model_owner_key;
ALTER TABLE usage RENAME TO usage_records;
ALTER TABLE reservations RENAME TO usage_reservations;
ALTER TABLE ledgers RENAME TO usage_expirations;
ALTER TABLE usage_expirations RENAME COLUMN by_due TO by_due_time;
ALTER TABLE polls RENAME TO queue_polls;
ALTER TABLE generations RENAME TO policy_generations;
ALTER TABLE runs RENAME TO sop_runs;
ALTER TABLE sop_runs RENAME COLUMN by_end TO by_end_time;
ALTER TABLE notices RENAME TO step_drains;
ALTER TABLE step_drains RENAME COLUMN by_due TO by_due_time;
ALTER TABLE schedules RENAME COLUMN by_due TO by_due_time;
ALTER TABLE schedules RENAME COLUMN by_skipping TO by_finding;
ALTER TABLE templates RENAME TO schedule_templates;
ALTER TABLE fires RENAME TO schedule_fires;

-- The specs of pruned tasks whose events are still in the log.
CREATE TABLE retained_specs (
  id INTEGER PRIMARY KEY,
  by_event_time BLOB,
  body BLOB
);
CREATE INDEX retained_specs_by_event_time ON retained_specs (by_event_time);

-- The corrupt or missing rows, and the quarantined tasks, that have been logged.
CREATE TABLE damage_records (
  id INTEGER PRIMARY KEY,
  by_due_time BLOB,
  body BLOB
);
CREATE INDEX damage_records_by_due_time ON damage_records (by_due_time);

-- A proxy's reservations expire.
ALTER TABLE usage_reservations ADD COLUMN by_expire_time BLOB;
CREATE INDEX usage_reservations_by_expire_time ON usage_reservations (by_expire_time) WHERE by_expire_time IS NOT NULL;

CREATE TABLE task_messages (
  id INTEGER PRIMARY KEY,
  by_message_id BLOB,
  by_pending BLOB,
  body BLOB
);
CREATE INDEX task_messages_by_message_id ON task_messages (by_message_id);
CREATE INDEX task_messages_by_pending ON task_messages (by_pending) WHERE by_pending IS NOT NULL;

-- The results of steps, and the answers to questions.
CREATE TABLE saved_steps (
  id INTEGER PRIMARY KEY,
  by_task BLOB,
  by_name BLOB,
  body BLOB
);
CREATE INDEX saved_steps_by_task ON saved_steps (by_task);
CREATE INDEX saved_steps_by_name ON saved_steps (by_name);

-- The open gates of tasks that asked for approval.
CREATE TABLE approval_gates (
  id INTEGER PRIMARY KEY,
  by_open_time BLOB,
  body BLOB
);
CREATE INDEX approval_gates_by_open_time ON approval_gates (by_open_time);

-- One row for each entry of a task's depends_on.
CREATE TABLE dependency_edges (
  id INTEGER PRIMARY KEY,
  by_dependency BLOB,
  by_deferred BLOB,
  body BLOB
);
CREATE INDEX dependency_edges_by_dependency ON dependency_edges (by_dependency);
CREATE INDEX dependency_edges_by_deferred ON dependency_edges (by_deferred) WHERE by_deferred IS NOT NULL;

-- The output of each task: its counters and newest records, and chunks of the older records.
CREATE TABLE output_logs (
  id INTEGER PRIMARY KEY,
  by_orphan BLOB,
  body BLOB
);
CREATE INDEX output_logs_by_orphan ON output_logs (by_orphan) WHERE by_orphan IS NOT NULL;
CREATE TABLE output_chunks (
  id INTEGER PRIMARY KEY,
  by_task BLOB,
  body BLOB
);
CREATE INDEX output_chunks_by_task ON output_chunks (by_task);

-- Quotas total the open reservations of their owners.
ALTER TABLE usage_reservations ADD COLUMN by_owner BLOB;
CREATE INDEX usage_reservations_by_owner ON usage_reservations (by_owner) WHERE by_owner IS NOT NULL;

-- Limits on all matching usage in a period.
CREATE TABLE quotas (
  id INTEGER PRIMARY KEY,
  by_name BLOB,
  by_scope BLOB,
  by_pending BLOB,
  body BLOB
);
CREATE INDEX quotas_by_name ON quotas (by_name) WHERE by_name IS NOT NULL;
CREATE INDEX quotas_by_scope ON quotas (by_scope) WHERE by_scope IS NOT NULL;
CREATE INDEX quotas_by_pending ON quotas (by_pending) WHERE by_pending IS NOT NULL;

-- A cache of the sums of usage_records for each quota.
CREATE TABLE quota_rollups (
  id INTEGER PRIMARY KEY,
  by_series BLOB,
  by_due_time BLOB,
  body BLOB
);
CREATE INDEX quota_rollups_by_series ON quota_rollups (by_series);
CREATE INDEX quota_rollups_by_due_time ON quota_rollups (by_due_time);

-- The tasks that quotas have stopped.
CREATE TABLE quota_stops (
  id INTEGER PRIMARY KEY,
  by_quota BLOB,
  by_due_time BLOB,
  body BLOB
);
CREATE INDEX quota_stops_by_quota ON quota_stops (by_quota);
CREATE INDEX quota_stops_by_due_time ON quota_stops (by_due_time) WHERE by_due_time IS NOT NULL;

-- The notices of each quota's current period.
CREATE TABLE quota_notices (
  id INTEGER PRIMARY KEY,
  by_due_time BLOB,
  body BLOB
);
CREATE INDEX quota_notices_by_due_time ON quota_notices (by_due_time);

-- How far each Slack webhook has followed the event log.
CREATE TABLE webhook_cursors (
  id INTEGER PRIMARY KEY,
  body BLOB
);

-- The goals that hold an exclusive workspace, or wait for it.
ALTER TABLE goals ADD COLUMN by_workspace BLOB;
CREATE INDEX goals_by_workspace ON goals (by_workspace) WHERE by_workspace IS NOT NULL;

-- The queued and running tasks of the queues that limit their number.
ALTER TABLE task_states ADD COLUMN by_limited_queue BLOB;
CREATE INDEX task_states_by_limited_queue ON task_states (by_limited_queue) WHERE by_limited_queue IS NOT NULL;

-- The owner that had the last turn in each round-robin rotation.
CREATE TABLE owner_cursors (
  id INTEGER PRIMARY KEY,
  by_time BLOB,
  body BLOB
);
CREATE INDEX owner_cursors_by_time ON owner_cursors (by_time);
