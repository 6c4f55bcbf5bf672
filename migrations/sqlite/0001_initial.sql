-- Every table has the same shape: an id, a column for each index, and the record as a protobuf message.
-- The records and their index keys are defined in src/domain.
-- No column is NOT NULL, since a constraint that can abort makes SQLite journal each bulk statement.

-- The one row that every batch locks and rewrites. The first server to start fills it in.
CREATE TABLE head (
  id INTEGER PRIMARY KEY CHECK (id = 1),
  body BLOB
);
INSERT INTO head VALUES (1, x'');

-- What is fixed when a task is created.
CREATE TABLE specs (
  id INTEGER PRIMARY KEY,
  by_run_id BLOB,
  by_owner BLOB,
  by_queue BLOB,
  body BLOB
);
CREATE INDEX specs_by_run_id ON specs (by_run_id) WHERE by_run_id IS NOT NULL;
CREATE INDEX specs_by_owner ON specs (by_owner);
CREATE INDEX specs_by_queue ON specs (by_queue);

-- What changes in its life.
CREATE TABLE tasks (
  id INTEGER PRIMARY KEY,
  by_ready BLOB,
  by_due BLOB,
  by_status BLOB,
  by_tree BLOB,
  by_slot BLOB,
  by_request BLOB,
  by_delivery BLOB,
  body BLOB
);
CREATE INDEX tasks_by_ready ON tasks (by_ready) WHERE by_ready IS NOT NULL;
CREATE INDEX tasks_by_due ON tasks (by_due) WHERE by_due IS NOT NULL;
CREATE INDEX tasks_by_status ON tasks (by_status);
CREATE INDEX tasks_by_tree ON tasks (by_tree) WHERE by_tree IS NOT NULL;
CREATE INDEX tasks_by_slot ON tasks (by_slot) WHERE by_slot IS NOT NULL;
CREATE INDEX tasks_by_request ON tasks (by_request) WHERE by_request IS NOT NULL;
CREATE INDEX tasks_by_delivery ON tasks (by_delivery) WHERE by_delivery IS NOT NULL;

-- Finds tasks by label, session, agent, kind and place in a tree.
CREATE TABLE tags (
  id INTEGER PRIMARY KEY,
  by_tag BLOB,
  body BLOB
);
CREATE INDEX tags_by_tag ON tags (by_tag);

-- Inputs, results and checkpoints that are too long to keep inline.
CREATE TABLE texts (
  id INTEGER PRIMARY KEY,
  body BLOB
);

-- A task's older events.
CREATE TABLE history (
  id INTEGER PRIMARY KEY,
  by_task BLOB,
  body BLOB
);
CREATE INDEX history_by_task ON history (by_task);

-- Every event, in the order of commits.
CREATE TABLE log (
  id INTEGER PRIMARY KEY,
  by_position BLOB,
  body BLOB
);
CREATE INDEX log_by_position ON log (by_position);

-- The outbox.
CREATE TABLE deliveries (
  id INTEGER PRIMARY KEY,
  by_ready BLOB,
  by_stream BLOB,
  by_due BLOB,
  by_shelf BLOB,
  body BLOB
);
CREATE INDEX deliveries_by_ready ON deliveries (by_ready) WHERE by_ready IS NOT NULL;
CREATE INDEX deliveries_by_stream ON deliveries (by_stream) WHERE by_stream IS NOT NULL;
CREATE INDEX deliveries_by_due ON deliveries (by_due) WHERE by_due IS NOT NULL;
CREATE INDEX deliveries_by_shelf ON deliveries (by_shelf);

-- What a goal adds to its task.
CREATE TABLE goals (
  id INTEGER PRIMARY KEY,
  by_seat BLOB,
  by_model_seat BLOB,
  body BLOB
);
CREATE INDEX goals_by_seat ON goals (by_seat) WHERE by_seat IS NOT NULL;
CREATE INDEX goals_by_model_seat ON goals (by_model_seat) WHERE by_model_seat IS NOT NULL;

-- The ledger of model calls.
CREATE TABLE usage (
  id INTEGER PRIMARY KEY,
  by_root BLOB,
  by_task BLOB,
  by_owner BLOB,
  by_agent BLOB,
  by_time BLOB,
  by_call_id BLOB,
  body BLOB
);
CREATE INDEX usage_by_root ON usage (by_root);
CREATE INDEX usage_by_task ON usage (by_task);
CREATE INDEX usage_by_owner ON usage (by_owner);
CREATE INDEX usage_by_agent ON usage (by_agent);
CREATE INDEX usage_by_time ON usage (by_time);
CREATE INDEX usage_by_call_id ON usage (by_call_id) WHERE by_call_id IS NOT NULL;

-- Budget set aside for calls in flight.
CREATE TABLE reservations (
  id INTEGER PRIMARY KEY,
  by_call BLOB,
  body BLOB
);
CREATE INDEX reservations_by_call ON reservations (by_call);

-- When the usage of each pruned tree goes.
CREATE TABLE ledgers (
  id INTEGER PRIMARY KEY,
  by_due BLOB,
  body BLOB
);
CREATE INDEX ledgers_by_due ON ledgers (by_due);

-- When a worker last asked each queue for work.
CREATE TABLE polls (
  id INTEGER PRIMARY KEY,
  by_time BLOB,
  body BLOB
);
CREATE INDEX polls_by_time ON polls (by_time);

-- Issued tokens, as hashes.
CREATE TABLE credentials (
  id INTEGER PRIMARY KEY,
  by_name BLOB,
  by_hash BLOB,
  body BLOB
);
CREATE INDEX credentials_by_name ON credentials (by_name);
CREATE INDEX credentials_by_hash ON credentials (by_hash);

-- The policy in force.
CREATE TABLE generations (
  id INTEGER PRIMARY KEY,
  body BLOB
);

-- Where each SOP run has got to.
CREATE TABLE runs (
  id INTEGER PRIMARY KEY,
  by_sop BLOB,
  by_end BLOB,
  by_gate BLOB,
  body BLOB
);
CREATE INDEX runs_by_sop ON runs (by_sop) WHERE by_sop IS NOT NULL;
CREATE INDEX runs_by_end ON runs (by_end) WHERE by_end IS NOT NULL;
CREATE INDEX runs_by_gate ON runs (by_gate) WHERE by_gate IS NOT NULL;

-- The SOP steps that a reload is draining.
CREATE TABLE notices (
  id INTEGER PRIMARY KEY,
  by_due BLOB,
  body BLOB
);
CREATE INDEX notices_by_due ON notices (by_due);

-- Cron schedules.
CREATE TABLE schedules (
  id INTEGER PRIMARY KEY,
  by_name BLOB,
  by_due BLOB,
  by_skipping BLOB,
  body BLOB
);
CREATE INDEX schedules_by_name ON schedules (by_name);
CREATE INDEX schedules_by_due ON schedules (by_due) WHERE by_due IS NOT NULL;
CREATE INDEX schedules_by_skipping ON schedules (by_skipping) WHERE by_skipping IS NOT NULL;

-- The task that each schedule makes.
CREATE TABLE templates (
  id INTEGER PRIMARY KEY,
  body BLOB
);

-- What became of each schedule's latest times.
CREATE TABLE fires (
  id INTEGER PRIMARY KEY,
  body BLOB
);
