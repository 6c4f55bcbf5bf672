//! The list of tables. Their DDL is in `migrations/`.

use crate::{
    kv::{AnyTable, Record, Table},
    model::{
        credential, damage, delivery, event, generation, goal, inbox, output, payload, queue,
        queue_poll, quota, saved_step, schedule, sop_run, step_drain, task, usage, webhook_cursor,
    },
};

/// A record that has a table in the transaction.
pub trait Stored: Record {
    /// The position in [`Tables::all_mut`].
    const TABLE_INDEX: usize;

    fn get_table(tables: &mut Tables) -> &mut Table<Self>;
}

macro_rules! tables {
    ($($field:ident: $record:ty,)*) => {
        #[derive(Default)]
        pub struct Tables { $(pub $field: Table<$record>),* }

        #[allow(non_camel_case_types)]
        enum TableIndex { $($field),* }

        impl Tables {
            pub fn all_mut(&mut self) -> [&mut dyn AnyTable; [$(TableIndex::$field),*].len()] {
                [$(&mut self.$field),*]
            }

            pub fn size_bytes(&self) -> usize {
                0 $(+ self.$field.size_bytes())*
            }
        }

        $(impl Stored for $record {
            const TABLE_INDEX: usize = TableIndex::$field as usize;

            fn get_table(tables: &mut Tables) -> &mut Table<Self> {
                &mut tables.$field
            }
        })*
    };
}

tables! {
    task_specs: task::Spec,
    task_states: task::State,
    task_tags: task::tags::Tag,
    dependency_edges: task::dependency::DependencyEdge,
    payloads: payload::LargePayload,
    output_logs: output::OutputLog,
    output_chunks: output::StoredChunk,
    task_history: event::HistoryChunk,
    event_log: event::LogPage,
    retained_specs: event::RetainedSpec,
    deliveries: delivery::Delivery,
    goals: goal::Goal,
    usage_records: usage::UsageRow,
    usage_reservations: usage::Reservation,
    usage_expirations: usage::UsageExpiration,
    owner_cursors: queue::OwnerCursor,
    quotas: quota::StoredQuota,
    quota_rollups: quota::QuotaRollup,
    quota_stops: quota::QuotaStop,
    quota_notices: quota::QuotaNotice,
    queue_polls: queue_poll::QueuePoll,
    credentials: credential::StoredCredential,
    policy_generations: generation::Generation,
    sop_runs: sop_run::SopRun,
    step_drains: step_drain::StepDrain,
    schedules: schedule::Schedule,
    schedule_templates: schedule::ScheduleTemplate,
    schedule_fires: schedule::ScheduleFire,
    task_messages: inbox::InboxMessage,
    saved_steps: saved_step::StepRow,
    approval_gates: saved_step::ApprovalGate,
    webhook_cursors: webhook_cursor::WebhookCursor,
    damage_records: damage::DamageRecord,
}
