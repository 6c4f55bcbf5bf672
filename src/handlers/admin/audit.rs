//! Audit: finds the tasks, deliveries and schedules that need an operator's attention.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use data_encoding::BASE64URL_NOPAD;

use crate::{
    handlers::sop::list_unstopped_steps,
    kv::{Index, Record},
    model::{
        Action, ApiResult, Caller, Id, Key,
        damage::{self, DamageRecord},
        delivery::{BY_STATUS_GROUP, Delivery, StatusGroup},
        format_optional_id,
        limits::{MAX_NAME_BYTES, truncate_utf8},
        schedule::{BY_FINDING, Schedule},
        step_drain,
        task::{
            State,
            indexes::{BY_STATUS, status_prefix},
        },
        time::{DAY, format_duration},
        validate,
    },
    proto::{AuditRequest, AuditResponse, TaskStatus, audit_response::Finding},
    tx::{RowStatus, Stored, Transaction, TxResult},
};

const STALE_QUEUED_THRESHOLD: Duration = Duration::from_mins(10);
const STALE_RUNNING_THRESHOLD: Duration = Duration::from_mins(30);
const STALE_PAUSED_THRESHOLD: Duration = DAY;
const STUCK_DELIVERY_THRESHOLD: Duration = Duration::from_mins(10);
/// The most rows that one check scans in one call.
const MAX_SCAN_ROWS: usize = 256;

/// Adds findings to a page. Returns the key at which to continue, if it did not finish.
type Check = fn(&mut Transaction, &mut Page) -> TxResult<Option<Key>>;

/// A page token is an index into this list, followed by a key.
const CHECKS: &[Check] = &[
    check_lost_tasks,
    check_unstopped_steps,
    check_skipping_schedules,
    check_failing_schedules,
    check_failed_deliveries,
    check_stuck_deliveries,
    check_stale_running,
    check_stale_paused,
    check_stale_queued,
    check_damage,
];

struct Page {
    findings: Vec<Finding>,
    max_findings: usize,
    /// The key from the page token. The first scan consumes it.
    start_key: Key,
}

pub fn run_audit(
    tx: &mut Transaction,
    caller: &Caller,
    request: &AuditRequest,
) -> TxResult<AuditResponse> {
    caller.require(Action::Operate)?;
    let (first_check_index, start_key) = decode_page_token(&request.page_token)?;
    let max_findings = validate::parse_page_size(request.page_size)?;
    let mut page = Page {
        findings: Vec::new(),
        max_findings,
        start_key,
    };
    let mut next_page_token = String::new();
    for (check_index, check) in CHECKS.iter().enumerate().skip(first_check_index) {
        if let Some(next_key) = check(tx, &mut page)? {
            next_page_token = encode_page_token(check_index, &next_key);
            break;
        }
    }
    Ok(AuditResponse {
        findings: page.findings,
        next_page_token,
    })
}

fn encode_page_token(check_index: usize, key: &Key) -> String {
    BASE64URL_NOPAD.encode(&Key::new().byte(check_index as u8).bytes(key))
}

fn decode_page_token(token: &str) -> ApiResult<(usize, Key)> {
    match BASE64URL_NOPAD.decode(token.as_bytes()).as_deref() {
        Ok([]) => Ok((0, Key::new())),
        Ok(&[check_index, ref key @ ..]) if usize::from(check_index) < CHECKS.len() => {
            Ok((check_index.into(), key.into()))
        }
        _ => Err(validate::invalid_page_token_error()),
    }
}

impl Page {
    /// Adds the findings that `inspect` returns for the rows of `range`.
    fn scan_rows<R: Stored>(
        &mut self,
        tx: &mut Transaction,
        index: &Index<R>,
        range: Range<Key>,
        inspect: impl Fn(&R) -> Option<Finding>,
    ) -> TxResult<Option<Key>> {
        let start_key = std::mem::take(&mut self.start_key).max(range.start);
        for (row_index, row) in tx
            .scan(index, start_key..range.end, MAX_SCAN_ROWS)?
            .iter()
            .enumerate()
        {
            let finding = inspect(row);
            let is_page_full = finding.is_some() && self.findings.len() == self.max_findings;
            if is_page_full || row_index == MAX_SCAN_ROWS - 1 {
                return Ok((index.key)(row));
            }
            self.findings.extend(finding);
        }
        Ok(None)
    }

    /// Scans the tasks of `status` that have had no event for `threshold`. `inspect` also receives
    /// the formatted time since the last event.
    fn scan_idle_tasks(
        &mut self,
        tx: &mut Transaction,
        status: TaskStatus,
        threshold: Duration,
        inspect: impl Fn(&State, &str) -> Option<Finding>,
    ) -> TxResult<Option<Key>> {
        let now = tx.now();
        // Tasks created after this id are too young to have been idle for `threshold`.
        let newest_id = (now - threshold + Duration::from_micros(1))
            .to_first_id()
            .max(tx.metadata().get_max_early_id().unwrap_or(Id::MIN));
        let range = status_prefix(status).id_descending(newest_id)
            ..status_prefix(status).prefix_range().end;
        self.scan_rows(tx, &BY_STATUS, range, |task| {
            let idle_duration = now - task.last_event_time;
            if idle_duration < threshold {
                return None;
            }
            inspect(task, &format_duration(idle_duration))
        })
    }
}

fn create_warning(code: &str, task_id: impl Into<Option<Id>>, message: String) -> Finding {
    Finding {
        code: code.into(),
        error: false,
        task_id: format_optional_id(task_id.into()),
        message,
    }
}

fn create_error(code: &str, task_id: Id, message: String) -> Finding {
    Finding {
        error: true,
        ..create_warning(code, task_id, message)
    }
}

fn check_lost_tasks(tx: &mut Transaction, page: &mut Page) -> TxResult<Option<Key>> {
    page.scan_rows(
        tx,
        &BY_STATUS,
        status_prefix(TaskStatus::Lost).prefix_range(),
        |task| {
            let worker_id = &task.latest_attempt.worker_id;
            let message = format!(
                "its worker {worker_id:?} stopped renewing the lease; check it, then retry"
            );
            Some(create_error("lost", task.id, message))
        },
    )
}

fn check_damage(tx: &mut Transaction, page: &mut Page) -> TxResult<Option<Key>> {
    let range = page.start_key.clone().range_to_end();
    let records = tx.scan(&damage::BY_DUE_TIME, range.clone(), MAX_SCAN_ROWS)?;
    let findings = tx.try_map(records, |tx, record| {
        Ok((record.id, inspect_damage(tx, &record)?))
    })?;
    let findings = BTreeMap::from_iter(findings);
    page.scan_rows(tx, &damage::BY_DUE_TIME, range, |record| {
        findings.get(&record.id)?.clone()
    })
}

/// Returns `None` if the row was restored or deleted, or its task was resumed or cancelled.
fn inspect_damage(tx: &mut Transaction, record: &DamageRecord) -> TxResult<Option<Finding>> {
    let is_damaged = match tx.get_row_status(&record.table, record.row_id)? {
        RowStatus::Readable => false,
        RowStatus::Corrupt => true,
        RowStatus::Absent => record.is_missing,
    };
    let row_finding = is_damaged.then(|| Finding {
        error: record.table == Schedule::TABLE,
        ..create_warning("damaged_row", record.task_id(), record.message.clone())
    });
    let Some(task_id) = record.task_id() else {
        return Ok(row_finding);
    };
    if tx.salvage_spec(task_id)?.is_none() {
        return Ok(None);
    }
    let message = match tx.find_readable::<State>(task_id)? {
        Some(task) if task.status == TaskStatus::Cancelled => return Ok(None),
        Some(task) if !task.is_live() => return Ok(row_finding),
        Some(task) if !task.is_quarantined() && !is_damaged => return Ok(None),
        _ => format!(
            "{}; cancel the task, or resume it once that is fixed",
            record.message
        ),
    };
    Ok(Some(create_error("quarantined", task_id, message)))
}

fn check_unstopped_steps(tx: &mut Transaction, page: &mut Page) -> TxResult<Option<Key>> {
    let unstopped_ids = list_unstopped_steps(tx)?;
    // A drain that has been reported is never due again.
    let reported_range = Key::new().time(step_drain::NEVER_DUE).prefix_range();
    page.scan_rows(tx, &step_drain::BY_DUE_TIME, reported_range, |drain| {
        let message = "a reload told it to stop, and its worker has not answered; stop the worker";
        unstopped_ids
            .contains(&drain.id)
            .then(|| create_error("still_running", drain.id, message.into()))
    })
}

fn check_skipping_schedules(tx: &mut Transaction, page: &mut Page) -> TxResult<Option<Key>> {
    page.scan_rows(tx, &BY_FINDING, Key::full_range(), |schedule| {
        let Schedule {
            name,
            skip_streak,
            last_skip_reason,
            recent_task_ids,
            ..
        } = schedule;
        let message = format!(
            "the schedule {name:?} has started nothing {skip_streak} times in a row: \
             {last_skip_reason}"
        );
        let task_id = recent_task_ids.last().copied();
        schedule
            .is_skipping()
            .then(|| create_warning("schedule_skipping", task_id, message))
    })
}

fn check_failing_schedules(tx: &mut Transaction, page: &mut Page) -> TxResult<Option<Key>> {
    page.scan_rows(tx, &BY_FINDING, Key::full_range(), |schedule| {
        let task_id = schedule.last_failed_task_id?;
        let message = format!(
            "the latest task of the schedule {:?} failed ({} in a row); see its error",
            schedule.name, schedule.failure_streak
        );
        Some(create_error("schedule_failing", task_id, message))
    })
}

fn check_failed_deliveries(tx: &mut Transaction, page: &mut Page) -> TxResult<Option<Key>> {
    page.scan_rows(
        tx,
        &BY_STATUS_GROUP,
        StatusGroup::Failed.to_prefix().prefix_range(),
        |delivery| {
            let Delivery {
                task_id,
                owner,
                error,
                ..
            } = delivery;
            let error = truncate_utf8(error, MAX_NAME_BYTES);
            let message = format!("it did not reach {owner:?} ({error}); retry the delivery");
            Some(create_warning("delivery_failed", *task_id, message))
        },
    )
}

fn check_stuck_deliveries(tx: &mut Transaction, page: &mut Page) -> TxResult<Option<Key>> {
    let now = tx.now();
    page.scan_rows(
        tx,
        &BY_STATUS_GROUP,
        StatusGroup::Open.to_prefix().prefix_range(),
        |delivery| {
            let age = now - delivery.event.time;
            let message = format!(
                "a delivery has waited {}; check the receiver for {:?}",
                format_duration(age),
                delivery.owner
            );
            (age >= STUCK_DELIVERY_THRESHOLD)
                .then(|| create_warning("delivery_stuck", delivery.task_id, message))
        },
    )
}

fn check_stale_running(tx: &mut Transaction, page: &mut Page) -> TxResult<Option<Key>> {
    page.scan_idle_tasks(
        tx,
        TaskStatus::Running,
        STALE_RUNNING_THRESHOLD,
        |task, idle_time| {
            let worker_id = &task.latest_attempt.worker_id;
            let message =
                format!("no progress from {worker_id:?} for {idle_time}; cancel it if it hangs");
            (task.attempt > 0).then(|| create_error("stale_running", task.id, message))
        },
    )
}

fn check_stale_paused(tx: &mut Transaction, page: &mut Page) -> TxResult<Option<Key>> {
    page.scan_idle_tasks(
        tx,
        TaskStatus::Paused,
        STALE_PAUSED_THRESHOLD,
        |task, idle_time| {
            let is_indefinite = task.blockers.iter().any(|blocker| blocker.until.is_none());
            let message = format!("paused for {idle_time}; resume or cancel it");
            is_indefinite.then(|| create_warning("stale_paused", task.id, message))
        },
    )
}

fn check_stale_queued(tx: &mut Transaction, page: &mut Page) -> TxResult<Option<Key>> {
    let metadata = tx.metadata().clone();
    page.scan_idle_tasks(
        tx,
        TaskStatus::Queued,
        STALE_QUEUED_THRESHOLD,
        |task, idle_time| {
            let settings = metadata.get_queue_settings(&task.queue);
            let has_dispatch_limit = settings.max_running > 0 || settings.rate.is_some();
            let remedy = if has_dispatch_limit {
                "raise its limits"
            } else {
                "resume it"
            };
            let message = format!(
                "ready for {idle_time}; start a worker on the queue {:?}, or {remedy}",
                task.queue
            );
            task.is_ready()
                .then(|| create_warning("stale_queued", task.id, message))
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn page_token_round_trips() {
        let key = Key::new().id(Id::MAX);
        assert_eq!(decode_page_token(&encode_page_token(2, &key)), Ok((2, key)));
    }

    #[test]
    fn page_token_with_unknown_check_is_rejected() {
        assert!(decode_page_token(&encode_page_token(CHECKS.len(), &Key::new())).is_err());
    }
}
