//! Selects the events that need a person, and describes them.

use crate::{
    handlers::delivery::get_initial_delivery_status,
    model::{
        Task, access::matches_any_pattern, limits::truncate_utf8, task::format_status,
        watch::is_notice,
    },
    proto::{DeliveryStatus, Event, EventType, format_enum},
    tx::{Transaction, TxResult, payload},
};

const MAX_NAME_BYTES: usize = 120;
const MAX_DETAIL_BYTES: usize = 1500;

/// Returns plain text, or `None` if `event` is not for one of `owner_patterns` or needs no person.
/// That includes a pause that has since cleared.
pub fn build_notification(
    tx: &mut Transaction,
    owner_patterns: &[String],
    event: &Event,
) -> TxResult<Option<String>> {
    let task = match event.task_id.parse() {
        Ok(id) => tx.salvage_task(id)?,
        Err(_) => None,
    };
    let Some(task) = task else {
        return Ok(None);
    };
    let Some(condition) = describe_condition(&task, event) else {
        return Ok(None);
    };
    let root = tx.salvage_spec(task.spec.root_id())?;
    let is_delivered_to_ops = event.r#type() == EventType::Ended
        && get_initial_delivery_status(&task.spec, task.notify_policy) != DeliveryStatus::Pending;
    let recipients = [
        is_delivered_to_ops.then_some(tx.policy().sop.notify_owner.as_str()),
        Some(task.spec.owner()),
        root.as_deref().map(|root| root.owner()),
    ];
    let is_selected = |owner| matches_any_pattern(owner_patterns, owner);
    if !recipients.into_iter().flatten().any(is_selected) {
        return Ok(None);
    }
    let detail = if is_notice(&task.spec) {
        payload::load_optional_text(tx, task.result.as_deref())?
    } else {
        event.summary.clone()
    };
    Ok(Some(format_notification(&task, &condition, &detail)))
}

fn describe_condition(task: &Task, event: &Event) -> Option<String> {
    if is_notice(&task.spec) {
        return Some("is a notice from the server".into());
    }
    if event.r#type() == EventType::Ended {
        // Nobody waits for a scheduled task, so its failure would otherwise go unnoticed.
        let is_unattended = task.schedule_fire_id.is_some() && task.has_failed();
        return is_unattended.then(|| format!("ended as {}", format_status(task.status)));
    }
    let blocker = task
        .blockers
        .iter()
        .find(|blocker| blocker.requires_human_action() && blocker.message == event.summary)?;
    let reason = format_enum(blocker.reason()).replace('_', " ");
    Some(format!("is waiting for a person: {reason}"))
}

/// Names are quoted and each line of `detail` has a prefix, so users' text cannot imitate the rest.
fn format_notification(task: &Task, condition: &str, detail: &str) -> String {
    let owner = truncate_utf8(task.spec.owner(), MAX_NAME_BYTES);
    let label = match truncate_utf8(&task.spec.requested.label, MAX_NAME_BYTES) {
        "" => String::new(),
        label => format!(" {label:?}"),
    };
    let mut text = format!("The {task}{label} of {owner:?} {condition}\n");
    let detail_lines = truncate_utf8(detail, MAX_DETAIL_BYTES).split(['\n', '\r']);
    for line in detail_lines.filter(|line| !line.is_empty()) {
        text += &format!("| {}\n", line.replace(char::is_control, " "));
    }
    text + &format!("See: tasklease task show {}", task.id)
}
