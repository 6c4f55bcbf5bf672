//! SetQueue, and the limits that it sets.

use super::reindex::start_reindex;
use crate::{
    model::{
        Action, ApiError, ApiResult, Caller, ErrorReason, Task,
        queue::{ConfiguredQueue, build_queue_resumed_topic},
        task::indexes,
        time::to_proto_duration,
        validate,
    },
    proto::{QueueSettings, SetQueueRequest, SetQueueResponse, queue_settings::Rate},
    tx::{Transaction, TxResult},
};

/// The list is in the store's metadata, which every commit rewrites.
const MAX_CONFIGURED_QUEUES: usize = 256;

/// The settings apply to existing tasks once [`super::reindex_tasks`] has returned `false`.
pub fn set_queue(
    tx: &mut Transaction,
    caller: &Caller,
    request: &SetQueueRequest,
) -> TxResult<SetQueueResponse> {
    caller.require(Action::Operate)?;
    let name = &request.queue;
    validate::check_required_name("queue", name)?;
    let settings = parse_settings(request.settings.unwrap_or_default())?;
    let previous = tx.metadata().get_queue_settings(name);
    if settings == previous {
        return Ok(SetQueueResponse {});
    }
    let metadata = tx.metadata_mut();
    let position = metadata.search_configured_queues(name);
    let queues = &mut metadata.configured_queues;
    match position {
        Ok(index) if settings == QueueSettings::default() => drop(queues.remove(index)),
        Ok(index) => queues[index].settings = settings,
        Err(_) if queues.len() >= MAX_CONFIGURED_QUEUES => {
            return ErrorReason::TooLarge.reject(format!(
                "{MAX_CONFIGURED_QUEUES} queues have settings, which is the limit; reset some"
            ));
        }
        Err(index) => queues.insert(
            index,
            ConfiguredQueue {
                name: name.clone(),
                settings,
                start_buckets: Vec::new(),
            },
        ),
    }
    if settings.fifo != previous.fifo || settings.has_count_limit() != previous.has_count_limit() {
        start_reindex(tx, name);
    }
    tx.notify_topic(build_queue_resumed_topic(name));
    Ok(SetQueueResponse {})
}

fn parse_settings(settings: QueueSettings) -> ApiResult<QueueSettings> {
    validate::check_non_negative("settings.max_running", settings.max_running)?;
    validate::check_non_negative(
        "settings.max_queued_per_owner",
        settings.max_queued_per_owner,
    )?;
    Ok(QueueSettings {
        rate: settings.rate.map(parse_rate).transpose()?,
        ..settings
    })
}

fn parse_rate(Rate { count, period }: Rate) -> ApiResult<Rate> {
    if count <= 0 {
        let problem = format!("is {count}; give 1 or more, or omit the rate");
        return Err(ApiError::invalid_field("settings.rate.count", problem));
    }
    let field = "settings.rate.period";
    let period = validate::parse_duration(field, period)?
        .ok_or_else(|| ApiError::invalid_field(field, "is zero; give a positive duration"))?;
    Ok(Rate {
        count,
        period: Some(to_proto_duration(period)),
    })
}

/// Rejects a new `task` that its owner's backlog has no room for.
pub fn check_backlog_limit(tx: &mut Transaction, task: &Task) -> TxResult<()> {
    let Task { spec, state } = task;
    let settings = tx.metadata().get_queue_settings(&state.queue);
    let max_queued = settings.max_queued_per_owner as usize;
    if max_queued == 0 {
        return Ok(());
    }
    let prefix = indexes::backlog_prefix(&state.queue, spec.owner());
    if tx.count_group(&indexes::BY_LIMITED_QUEUE, prefix)? <= max_queued {
        return Ok(());
    }
    ErrorReason::QueueFull.reject(format!(
        "the queue {:?} allows {max_queued} queued tasks for each owner (max_queued_per_owner), \
         and {:?} would exceed that; retry when some have started",
        state.queue,
        spec.owner()
    ))
}

/// Counts an attempt against the rate of `queue`, if it has one.
pub fn record_start(tx: &mut Transaction, queue: &str) {
    if let Ok(index) = tx.metadata().search_configured_queues(queue)
        && tx.metadata().configured_queues[index]
            .settings
            .rate
            .is_some()
    {
        let now = tx.service_time();
        tx.metadata_mut().configured_queues[index].record_start(now);
    }
}

/// Makes a long poll run again when `queue`, which has no capacity, may have some.
pub fn await_queue_capacity(tx: &mut Transaction, queue: &str) {
    tx.await_topic(build_queue_resumed_topic(queue));
    let now = tx.service_time();
    if let Some(configured) = tx.metadata().find_configured_queue(queue)
        && configured.get_rate_capacity(now) == 0
        && let Some(delay) = configured.get_rate_delay(now)
    {
        tx.notify_topic_after(build_queue_resumed_topic(queue), delay);
    }
}

/// Returns `true` if the window of any rate has a start, and so needs the service clock to run.
pub fn has_recent_starts(tx: &Transaction) -> bool {
    let mut queues = tx.metadata().configured_queues.iter();
    queues.any(|queue| queue.get_rate_delay(tx.service_time()).is_some())
}
