//! Pauses and resumes dispatch from a queue.

use crate::{
    model::{
        Action, Caller, ErrorReason, limits::MAX_BATCH_ITEMS, queue::build_queue_resumed_topic,
        validate,
    },
    proto::{QueuePauseRequest, QueuePauseResponse},
    tx::{Transaction, TxResult},
};

/// The list is in the store's metadata, which every commit rewrites.
const MAX_PAUSED_QUEUES: usize = MAX_BATCH_ITEMS;

pub fn pause_queue(
    tx: &mut Transaction,
    caller: &Caller,
    request: &QueuePauseRequest,
) -> TxResult<QueuePauseResponse> {
    caller.require(Action::Operate)?;
    validate::check_required_name("queue", &request.queue)?;
    let paused_queues = &mut tx.metadata_mut().paused_queues;
    match (paused_queues.binary_search(&request.queue), request.paused) {
        (Err(_), true) if paused_queues.len() >= MAX_PAUSED_QUEUES => {
            return ErrorReason::TooLarge.reject(format!(
                "{MAX_PAUSED_QUEUES} queues are paused, which is the limit; resume some"
            ));
        }
        (Err(index), true) => paused_queues.insert(index, request.queue.clone()),
        (Ok(index), false) => {
            paused_queues.remove(index);
            tx.notify_topic(build_queue_resumed_topic(&request.queue));
        }
        (Ok(_), true) | (Err(_), false) => {}
    }
    Ok(QueuePauseResponse {
        withdrawn: tx.metadata().withdrawn_queues.contains(&request.queue),
    })
}
