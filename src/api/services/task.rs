//! TaskService.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    api::{
        call::{Call, MAX_WAIT, parse_wait, service, skip_if_empty},
        streams::{ResponseStream, wait_for_interruption},
    },
    engine::WriteOptions,
    handlers::{
        delivery,
        task::{self, BatchResult, CancelEffect, IdPage, RetryEffect},
    },
    model::{ApiResult, Caller, ErrorReason, Id, task::LIVE_STATUSES, watch::EventFilter},
    proto::*,
    tx::{Transaction, TxResult},
};

service! {
    impl task_service_server::TaskService;
    type WatchStream = WatchResponse;

    fn create_queued(call: CreateQueuedRequest) -> CreateQueuedResponse {
        call.write(task::create_queued)
    }

    fn create_running(call: CreateRunningRequest) -> CreateRunningResponse {
        call.write(task::create_running)
    }

    fn start(call: StartRequest) -> StartResponse {
        call.write_urgent(task::start_task)
    }

    fn claim(call: ClaimRequest) -> ClaimResponse {
        claim_tasks(call)
    }

    fn progress(call: ProgressRequest) -> ProgressResponse {
        call.write_urgent(task::report_progress)
    }

    fn finalize(call: FinalizeRequest) -> FinalizeResponse {
        call.write_urgent(task::finalize_task)
    }

    fn cancel(call: CancelRequest) -> CancelResponse {
        call.write_urgent(task::cancel_task)
    }

    fn pause(call: PauseRequest) -> PauseResponse {
        call.write_urgent(task::pause_task)
    }

    fn resume(call: ResumeRequest) -> ResumeResponse {
        call.write(task::resume_task)
    }

    fn retry(call: RetryRequest) -> RetryResponse {
        call.write(task::retry_task)
    }

    fn recover(call: RecoverRequest) -> RecoverResponse {
        call.write_urgent(task::recover_task)
    }

    fn set_notify_policy(call: SetNotifyPolicyRequest) -> SetNotifyPolicyResponse {
        call.write(delivery::set_notify_policy)
    }

    fn get(call: GetRequest) -> GetResponse {
        call.read(task::get_task)
    }

    fn list(call: ListRequest) -> ListResponse {
        list_tasks(call)
    }

    fn wait(call: WaitRequest) -> WaitResponse {
        wait_for_task(call)
    }

    fn history(call: HistoryRequest) -> HistoryResponse {
        call.read(task::get_history)
    }

    fn watch(call: WatchRequest) -> ResponseStream<WatchResponse> {
        watch_events(call)
    }

    fn batch_create_queued(call: BatchCreateQueuedRequest) -> BatchCreateQueuedResponse {
        call.write_batch(
            WriteOptions::NORMAL,
            |batch| batch.tasks.len(),
            task::batch_create_queued,
        )
    }

    fn create_each(call: CreateEachRequest) -> CreateEachResponse {
        call.write_batch(WriteOptions::NORMAL, |batch| batch.requests.len(), task::create_each)
    }

    fn batch_progress(call: BatchProgressRequest) -> BatchProgressResponse {
        call.write_batch(
            WriteOptions::URGENT,
            |batch| batch.requests.len(),
            task::batch_report_progress,
        )
    }

    fn batch_finalize(call: BatchFinalizeRequest) -> BatchFinalizeResponse {
        call.write_batch(WriteOptions::URGENT, |batch| batch.requests.len(), task::batch_finalize)
    }

    fn batch_retry(call: BatchRetryRequest) -> BatchRetryResponse {
        retry_matching_tasks(call)
    }

    fn batch_cancel(call: BatchCancelRequest) -> BatchCancelResponse {
        cancel_matching_tasks(call)
    }
}

async fn claim_tasks(call: Call<'_, ClaimRequest>) -> ApiResult<ClaimResponse> {
    let options = WriteOptions::long_poll(parse_wait(call.request.wait, Duration::ZERO)?);
    let token = call.token.clone();
    // At shutdown the writer answers the claim, so that no lease is created and then dropped.
    tokio::select! {
        biased;
        response = call.write_with(options, task::claim_tasks) => response,
        () = token.wait_until_invalid() => {
            ErrorReason::Unauthenticated.reject("the token was revoked or has expired")
        }
    }
}

async fn list_tasks(mut call: Call<'_, ListRequest>) -> ApiResult<ListResponse> {
    // A watch from the first read's cursor misses nothing that the later reads show.
    let mut first_cursor = None;
    let read = call.read_page(task::list_tasks, |request, page| {
        first_cursor.get_or_insert_with(|| page.cursor.clone());
        skip_if_empty(&page.tasks, &page.next_page_token, &mut request.page_token)
    });
    let page = read.await?;
    Ok(ListResponse {
        cursor: first_cursor.unwrap_or_default(),
        ..page
    })
}

async fn wait_for_task(call: Call<'_, WaitRequest>) -> ApiResult<WaitResponse> {
    let deadline = Instant::now() + parse_wait(call.request.wait, MAX_WAIT)?;
    let engine = call.engine();
    let mut request = GetRequest {
        task: call.request.task.clone(),
    };
    loop {
        let read = engine.read(|tx| {
            Ok((
                task::get_task(tx, &call.caller, &request)?.task,
                tx.metadata().log_position,
            ))
        });
        let (task, log_position) = read.await?;
        let pending = task
            .as_ref()
            .filter(|task| !ends_wait(task) && Instant::now() < deadline);
        let Some(id) = pending.and_then(|task| task.id.parse::<Id>().ok()) else {
            return Ok(WaitResponse { task });
        };
        // The task may hold megabytes, and thousands of calls may be waiting.
        drop(task);
        request.task = Some(TaskRef {
            id: id.to_string(),
            ..TaskRef::default()
        });
        let mut subscription =
            engine.subscribe_at(EventFilter::for_wait(&call.caller, id), log_position);
        tokio::select! {
            // The next read finds the current state, whatever this returns.
            _ = subscription.next_events(deadline) => {}
            error = wait_for_interruption(engine, &call.token) => return Err(error),
        }
    }
}

fn ends_wait(task: &Task) -> bool {
    !LIVE_STATUSES.contains(&task.status())
        || task.blockers.iter().any(Blocker::requires_human_action)
}

async fn watch_events(call: Call<'_, WatchRequest>) -> ApiResult<ResponseStream<WatchResponse>> {
    let filter = EventFilter::for_watch(&call.caller, &call.request)?;
    let to_response = |events, cursor| WatchResponse { events, cursor };
    call.stream_events(filter, &call.request.cursor, to_response)
        .await
}

async fn cancel_matching_tasks(
    call: Call<'_, BatchCancelRequest>,
) -> ApiResult<BatchCancelResponse> {
    let is_dry_run = call.request.dry_run;
    let effects = apply_in_batches(
        call,
        is_dry_run,
        task::find_batch_to_cancel,
        task::cancel_batch,
    )
    .await?;
    Ok(BatchCancelResponse {
        cancelled: count_effects(&effects, CancelEffect::Ended),
        stopping: count_effects(&effects, CancelEffect::Stopping),
    })
}

async fn retry_matching_tasks(call: Call<'_, BatchRetryRequest>) -> ApiResult<BatchRetryResponse> {
    let is_dry_run = call.request.dry_run;
    let effects = apply_in_batches(
        call,
        is_dry_run,
        task::find_batch_to_retry,
        task::retry_batch,
    )
    .await?;
    Ok(BatchRetryResponse {
        retried: count_effects(&effects, RetryEffect::Retried),
        skipped: count_effects(&effects, RetryEffect::Skipped),
    })
}

fn count_effects<Effect: PartialEq>(effects: &HashMap<Id, Effect>, expected: Effect) -> i64 {
    let matches = effects.values().filter(|&effect| *effect == expected);
    matches.count() as i64
}

/// Applies one bounded batch at a time, so that other calls are not delayed. The effects are keyed
/// by id, since a task is reached twice if both it and an ancestor match.
async fn apply_in_batches<Request: prost::Message + 'static, Effect: Send + 'static>(
    call: Call<'_, Request>,
    is_dry_run: bool,
    find_page: fn(&mut Transaction, &Caller, &Request, Option<Id>) -> TxResult<IdPage>,
    apply: fn(&mut Transaction, &Request, &[Id]) -> TxResult<BatchResult<Effect>>,
) -> ApiResult<HashMap<Id, Effect>> {
    let engine = call.engine();
    let caller = call.caller;
    let request = Arc::new(call.request);
    let mut effects = HashMap::new();
    let mut start_id = None;
    loop {
        let read = engine.read(|tx| find_page(tx, &caller, &request, start_id));
        let (mut ids, next_id) = read.await?;
        while !ids.is_empty() {
            let batch = if is_dry_run {
                engine.read(|tx| apply(tx, &request, &ids)).await?
            } else {
                let request = request.clone();
                let ids = ids.clone();
                let write = engine.write(WriteOptions::URGENT, caller.clone(), move |tx, _| {
                    apply(tx, &request, &ids)
                });
                let batch = write.await?;
                // Urgent batches run first, so consecutive ones would starve the normal writes.
                // This waits until those that are queued have committed.
                let barrier = engine.write(WriteOptions::NORMAL, caller.clone(), |_, _| Ok(()));
                let _ = barrier.await;
                batch
            };
            effects.extend(batch.effects);
            ids.truncate(batch.remaining_count);
        }
        start_id = next_id;
        if start_id.is_none() {
            return Ok(effects);
        }
    }
}
