-- Every table has the same shape: an id, a column for each index, and the record as a protobuf message.
-- The records and their index keys are defined in src/domain.
-- Tables whose rows are often rewritten are vacuumed by count, so that history does not put it off.

-- The one row that every batch locks and rewrites. The first server to start fills it in.
CREATE TABLE head (
  id bigint PRIMARY KEY CHECK (id = 1),
  body bytea NOT NULL
);
INSERT INTO head VALUES (1, '');

-- What is fixed when a task is created.
CREATE TABLE specs (
  id bigint PRIMARY KEY,
  by_run_id bytea,
  by_owner bytea NOT NULL,
  by_queue bytea NOT NULL,
  body bytea NOT NULL
);
CREATE INDEX specs_by_run_id ON specs (by_run_id) WHERE by_run_id IS NOT NULL;
CREATE INDEX specs_by_owner ON specs (by_owner);
CREATE INDEX specs_by_queue ON specs (by_queue);

-- What changes in its life.
CREATE TABLE tasks (
  id bigint PRIMARY KEY,
  by_ready bytea,
  by_due bytea,
  by_status bytea NOT NULL,
  by_tree bytea,
  by_slot bytea,
  by_request bytea,
  by_delivery bytea,
  body bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 100000);
CREATE INDEX tasks_by_ready ON tasks (by_ready) WHERE by_ready IS NOT NULL;
CREATE INDEX tasks_by_due ON tasks (by_due) WHERE by_due IS NOT NULL;
CREATE INDEX tasks_by_status ON tasks (by_status);
CREATE INDEX tasks_by_tree ON tasks (by_tree) WHERE by_tree IS NOT NULL;
CREATE INDEX tasks_by_slot ON tasks (by_slot) WHERE by_slot IS NOT NULL;
CREATE INDEX tasks_by_request ON tasks (by_request) WHERE by_request IS NOT NULL;
CREATE INDEX tasks_by_delivery ON tasks (by_delivery) WHERE by_delivery IS NOT NULL;

-- Finds tasks by label, session, agent, kind and place in a tree.
CREATE TABLE tags (
  id bigint PRIMARY KEY,
  by_tag bytea NOT NULL,
  body bytea NOT NULL
);
CREATE INDEX tags_by_tag ON tags (by_tag);

-- Inputs, results and checkpoints that are too long to keep inline.
CREATE TABLE texts (
  id bigint PRIMARY KEY,
  body bytea NOT NULL
);

-- A task's older events.
CREATE TABLE history (
  id bigint PRIMARY KEY,
  by_task bytea NOT NULL,
  body bytea NOT NULL
);
CREATE INDEX history_by_task ON history (by_task);

-- Every event, in the order of commits.
CREATE TABLE log (
  id bigint PRIMARY KEY,
  by_position bytea NOT NULL,
  body bytea NOT NULL
);
CREATE INDEX log_by_position ON log (by_position);
-- Compressing it would take time under the write lock.
ALTER TABLE log ALTER body SET STORAGE EXTERNAL;

-- The outbox.
CREATE TABLE deliveries (
  id bigint PRIMARY KEY,
  by_ready bytea,
  by_stream bytea,
  by_due bytea,
  by_shelf bytea NOT NULL,
  body bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 100000);
CREATE INDEX deliveries_by_ready ON deliveries (by_ready) WHERE by_ready IS NOT NULL;
CREATE INDEX deliveries_by_stream ON deliveries (by_stream) WHERE by_stream IS NOT NULL;
CREATE INDEX deliveries_by_due ON deliveries (by_due) WHERE by_due IS NOT NULL;
CREATE INDEX deliveries_by_shelf ON deliveries (by_shelf);

-- What a goal adds to its task.
CREATE TABLE goals (
  id bigint PRIMARY KEY,
  by_seat bytea,
  by_model_seat bytea,
  body bytea NOT NULL
);
CREATE INDEX goals_by_seat ON goals (by_seat) WHERE by_seat IS NOT NULL;
CREATE INDEX goals_by_model_seat ON goals (by_model_seat) WHERE by_model_seat IS NOT NULL;

-- The ledger of model calls.
CREATE TABLE usage (
  id bigint PRIMARY KEY,
  by_root bytea NOT NULL,
  by_task bytea NOT NULL,
  by_owner bytea NOT NULL,
  by_agent bytea NOT NULL,
  by_time bytea NOT NULL,
  by_call_id bytea,
  body bytea NOT NULL
);
CREATE INDEX usage_by_root ON usage (by_root);
CREATE INDEX usage_by_task ON usage (by_task);
CREATE INDEX usage_by_owner ON usage (by_owner);
CREATE INDEX usage_by_agent ON usage (by_agent);
CREATE INDEX usage_by_time ON usage (by_time);
CREATE INDEX usage_by_call_id ON usage (by_call_id) WHERE by_call_id IS NOT NULL;

-- Budget set aside for calls in flight.
CREATE TABLE reservations (
  id bigint PRIMARY KEY,
  by_call bytea NOT NULL,
  body bytea NOT NULL
);
CREATE INDEX reservations_by_call ON reservations (by_call);

-- When the usage of each pruned tree goes.
CREATE TABLE ledgers (
  id bigint PRIMARY KEY,
  by_due bytea NOT NULL,
  body bytea NOT NULL
);
CREATE INDEX ledgers_by_due ON ledgers (by_due);

-- When a worker last asked each queue for work.
CREATE TABLE polls (
  id bigint PRIMARY KEY,
  by_time bytea NOT NULL,
  body bytea NOT NULL
);
CREATE INDEX polls_by_time ON polls (by_time);

-- Issued tokens, as hashes.
CREATE TABLE credentials (
  id bigint PRIMARY KEY,
  by_name bytea NOT NULL,
  by_hash bytea NOT NULL,
  body bytea NOT NULL
);
CREATE INDEX credentials_by_name ON credentials (by_name);
CREATE INDEX credentials_by_hash ON credentials (by_hash);

-- The policy in force.
CREATE TABLE generations (
  id bigint PRIMARY KEY,
  body bytea NOT NULL
);

-- Where each SOP run has got to.
CREATE TABLE runs (
  id bigint PRIMARY KEY,
  by_sop bytea,
  by_end bytea,
  by_gate bytea,
  body bytea NOT NULL
);
CREATE INDEX runs_by_sop ON runs (by_sop) WHERE by_sop IS NOT NULL;
CREATE INDEX runs_by_end ON runs (by_end) WHERE by_end IS NOT NULL;
CREATE INDEX runs_by_gate ON runs (by_gate) WHERE by_gate IS NOT NULL;

-- The SOP steps that a reload is draining.
CREATE TABLE notices (
  id bigint PRIMARY KEY,
  by_due bytea NOT NULL,
  body bytea NOT NULL
);
CREATE INDEX notices_by_due ON notices (by_due);

-- Cron schedules.
CREATE TABLE schedules (
  id bigint PRIMARY KEY,
  by_name bytea NOT NULL,
  by_due bytea,
  by_skipping bytea,
  body bytea NOT NULL
);
CREATE INDEX schedules_by_name ON schedules (by_name);
CREATE INDEX schedules_by_due ON schedules (by_due) WHERE by_due IS NOT NULL;
CREATE INDEX schedules_by_skipping ON schedules (by_skipping) WHERE by_skipping IS NOT NULL;

-- The task that each schedule makes.
CREATE TABLE templates (
  id bigint PRIMARY KEY,
  body bytea NOT NULL
);

-- What became of each schedule's latest times.
CREATE TABLE fires (
  id bigint PRIMARY KEY,
  body bytea NOT NULL
);
