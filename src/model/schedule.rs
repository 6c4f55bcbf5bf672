//! Cron schedules, their task templates, and their recent fires.

use std::time::Duration;

use chrono::{DateTime, Utc};

use super::{ApiError, ApiResult, ErrorReason, Id, Key, WallTime, policy::Policy};
use crate::{
    cron::{Cron, CronError},
    kv::{Index, Record, message},
    proto::{Fire, GoalAdmitRequest, Limits, Overlap, Requester, TaskSpec},
};

/// The audit reports a schedule after this many consecutive skips.
const SKIP_STREAK_THRESHOLD: u32 = 3;

message! {
    pub struct Schedule {
        pub id: Id = 1,
        pub name: String = 2,
        pub expression: String = 3,
        pub time_zone: String = 4,
        /// The SOP to run. Empty if the schedule has a [`ScheduleTemplate`].
        pub sop_name: String = 5,
        pub sop_limits: Option<Box<Limits>> = 105 as OptionalNested,
        pub template_bytes: u32 = 6,
        /// The directory of the SOP, if the schedule is one of its triggers.
        pub sop_directory: String = 7,
        pub overlap: Overlap = 8 as Enum,
        pub catch_up_window: Duration = 9,
        /// The caller that last set the schedule.
        pub requester: Requester = 10 as Nested,
        /// The owner of the tasks or runs that it creates. See [`Self::get_owner`].
        pub owner_key: String = 11,

        pub is_paused: bool = 12,
        /// The earliest scheduled time without an outcome. `None` if the expression has no further
        /// times.
        pub next_fire_time: Option<WallTime> = 13,
        /// Set by a backward step of the clock. The times up to this one have had an outcome.
        pub rewound_from_time: Option<WallTime> = 30,
        /// The last two tasks created, oldest first.
        pub recent_task_ids: Vec<Id> = 14,
        /// The latest fires, oldest first.
        pub fire_ids: Vec<Id> = 15,
        /// Consecutive fires that started nothing.
        pub skip_streak: u32 = 16,
        pub last_skip_reason: String = 17,
        /// Consecutive tasks that failed, timed out or were lost.
        pub failure_streak: u32 = 18,
        pub last_failed_task_id: Option<Id> = 19,
    }

    /// The task or goal that a schedule creates. It is a separate row so that a tick need not
    /// rewrite it.
    pub struct ScheduleTemplate {
        pub schedule_id: Id = 1,
        /// Has only a queue if `goal` is set.
        pub spec: TaskSpec = 2 as Nested,
        pub goal: Option<Box<GoalAdmitRequest>> = 132 as OptionalNested,
    }

    pub struct ScheduleFire {
        pub id: Id = 1,
        pub outcome: Fire = 2 as Nested,
        pub schedule_id: Option<Id> = 3,
    }
}

pub const BY_NAME: Index<Schedule> = Index {
    column: "by_name",
    key: |schedule| Some(Key::new().text(&schedule.name)),
};

pub const BY_DUE_TIME: Index<Schedule> = Index {
    column: "by_due_time",
    key: |schedule| Some(Key::new().time(schedule.next_fire_time?).id(schedule.id)),
};

/// The schedules that the audit reports.
pub const BY_FINDING: Index<Schedule> = Index {
    column: "by_finding",
    key: |schedule| {
        let has_finding = schedule.is_skipping() || schedule.failure_streak > 0;
        (has_finding && !schedule.is_paused).then(|| Key::new().id(schedule.id))
    },
};

impl Record for Schedule {
    const TABLE: &str = "schedules";
    const INDEXES: &[Index<Self>] = &[BY_NAME, BY_DUE_TIME, BY_FINDING];

    fn id(&self) -> Id {
        self.id
    }
}

impl Record for ScheduleTemplate {
    const TABLE: &str = "schedule_templates";
    const INDEXES: &[Index<Self>] = &[];

    fn id(&self) -> Id {
        self.schedule_id
    }
}

impl Record for ScheduleFire {
    const TABLE: &str = "schedule_fires";
    const INDEXES: &[Index<Self>] = &[];

    fn id(&self) -> Id {
        self.id
    }
}

impl Schedule {
    pub fn has_template(&self) -> bool {
        self.sop_name.is_empty()
    }

    pub fn is_skipping(&self) -> bool {
        self.skip_streak >= SKIP_STREAK_THRESHOLD
    }

    /// An SOP schedule follows `sop.notify_owner`, unless a token with an owner limit set it.
    pub fn get_owner<'a>(&'a self, policy: &'a Policy) -> &'a str {
        if self.owner_key.is_empty() {
            &policy.sop.notify_owner
        } else {
            &self.owner_key
        }
    }

    pub fn parse_cron(&self) -> ApiResult<Cron> {
        Ok(Cron::parse(&self.expression, &self.time_zone)?)
    }

    /// Returns `next_fire_time` if it is at or before `time`.
    pub fn get_due_time(&self, time: WallTime) -> Option<WallTime> {
        self.next_fire_time.filter(|&fire_time| fire_time <= time)
    }

    /// Sets `next_fire_time` to the first time of `cron` that is later than `after`.
    pub fn set_next_fire_time(&mut self, cron: &Cron, after: WallTime) {
        self.next_fire_time = cron.next_after(after.into()).map(WallTime::from);
    }

    /// An overdue `next_fire_time` is kept if the new expression also contains it.
    pub fn set_expression(&mut self, expression: &str, cron: &Cron, now: WallTime) {
        self.expression = expression.into();
        self.time_zone = cron.zone().name().into();
        let after = self
            .get_due_time(now)
            .map_or(now, |due_time| due_time - Duration::from_micros(1));
        self.set_next_fire_time(cron, after);
    }
}

impl From<CronError> for ApiError {
    fn from(error: CronError) -> Self {
        ErrorReason::InvalidCron.with_message(error.to_string())
    }
}

impl From<WallTime> for DateTime<Utc> {
    fn from(time: WallTime) -> Self {
        Self::from_timestamp_micros(time.as_micros()).unwrap_or_default()
    }
}

impl From<DateTime<Utc>> for WallTime {
    fn from(time: DateTime<Utc>) -> Self {
        Self::from_micros(time.timestamp_micros())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::{HOUR, MINUTE};

    const MIDNIGHT: WallTime = WallTime::from_micros(1_893_456_000_000_000);

    fn change_expression(mut schedule: Schedule, expression: &str) -> Option<WallTime> {
        schedule.set_expression(
            expression,
            &Cron::parse(expression, "UTC").unwrap(),
            MIDNIGHT + MINUTE,
        );
        schedule.next_fire_time
    }

    #[test]
    fn overdue_time_is_kept_only_if_new_expression_contains_it() {
        let overdue = Schedule {
            next_fire_time: Some(MIDNIGHT),
            ..Schedule::default()
        };
        assert_eq!(
            change_expression(overdue.clone(), "0 * * * *"),
            Some(MIDNIGHT)
        );
        assert_eq!(
            change_expression(overdue, "0 1 * * *"),
            Some(MIDNIGHT + HOUR)
        );
    }
}
