//! List: reads the candidates of the most selective index, and applies the filter to each.

use prost::Message;

use super::candidates::{IndexWindow, find_candidates};
use crate::{
    handlers::auth::authorize,
    model::{
        Action, Caller, Id, Task, WallTime, filter::Filter, format_optional_id,
        limits::truncate_to_response_size, validate,
    },
    proto::{ListRequest, ListResponse, TaskFilter},
    tx::{Transaction, TxResult, view},
};

/// The number of keys that one call reads from each index, unless its page is larger.
const MIN_WINDOW_SIZE: usize = 512;
/// Each load of candidates is this many times larger than the previous one.
const LOAD_GROWTH_FACTOR: usize = 8;

pub fn list_tasks(
    tx: &mut Transaction,
    caller: &Caller,
    request: &ListRequest,
) -> TxResult<ListResponse> {
    authorize(tx, caller, Action::Read)?;
    let filter = Filter::new(&request.filter)?;
    let page_size = validate::parse_page_size(request.page_size)?;
    let start_id = validate::parse_page_token(&request.page_token)?;
    let (matches, next_id) = find_page(tx, caller, &filter, start_id, page_size)?;
    tx.try_map(&matches, |tx, task| tx.load_wait_reason(task))?;
    let previews = matches.iter().map(|task| view::build_preview(tx, task));
    let tasks: Vec<_> = truncate_to_response_size(previews, Message::encoded_len).collect();
    let next_id = matches.get(tasks.len()).map(|task| task.id).or(next_id);
    Ok(ListResponse {
        tasks,
        next_page_token: format_optional_id(next_id),
        cursor: tx.metadata().log_position.to_string(),
    })
}

/// Returns up to `page_size` matches in descending id order from `start_id`, and the `start_id` of
/// the next page. A page that is not the last may be short or empty.
pub fn find_page(
    tx: &mut Transaction,
    caller: &Caller,
    filter: &Filter,
    start_id: Option<Id>,
    page_size: usize,
) -> TxResult<(Vec<Task>, Option<Id>)> {
    let is_index_exact = is_single_condition(&filter.requested) && caller.is_operator();
    // An id is never below that of its task's creation time, but it can be above.
    let min_id = filter.since.map_or(Id::MIN, WallTime::to_first_id);
    let max_id = filter
        .until
        .map_or(Id::MAX, |time| tx.metadata().get_max_id_before(time));
    let window = IndexWindow {
        max_id: start_id.unwrap_or(Id::MAX).min(max_id),
        key_count: if is_index_exact {
            page_size + 1
        } else {
            MIN_WINDOW_SIZE.max(page_size + 1)
        },
    };
    let candidates = find_candidates(tx, caller, filter, &window)?;
    let candidate_ids: Vec<_> = candidates.ids.range(min_id..).rev().copied().collect();

    let mut tasks = Vec::new();
    let mut remaining_ids = &candidate_ids[..];
    let mut load_size = page_size + 1;
    while !remaining_ids.is_empty() {
        let (ids, later_ids) = remaining_ids.split_at(load_size.min(remaining_ids.len()));
        // A corrupt task is omitted, so that the others can still be listed.
        let loaded = tx
            .map_isolated(ids, |tx, &id| tx.find_task(id))?
            .into_iter()
            .flatten()
            .flatten();
        tasks
            .extend(loaded.filter(|task| filter.matches_task(task) && caller.can_read(&task.spec)));
        if let Some(next_id) = tasks.get(page_size).map(|task| task.id) {
            tasks.truncate(page_size);
            return Ok((tasks, Some(next_id)));
        }
        remaining_ids = later_ids;
        load_size *= LOAD_GROWTH_FACTOR;
    }
    let next_id = candidates.min_id.and_then(Id::previous);
    Ok((tasks, next_id.filter(|&id| id >= min_id)))
}

/// Returns `true` if one index answers `filter` exactly, so that every candidate matches.
fn is_single_condition(filter: &TaskFilter) -> bool {
    let TaskFilter {
        statuses,
        queues,
        owner_key,
        ..
    } = filter.clone();
    [
        TaskFilter {
            statuses,
            ..TaskFilter::default()
        },
        TaskFilter {
            queues,
            ..TaskFilter::default()
        },
        TaskFilter {
            owner_key,
            ..TaskFilter::default()
        },
    ]
    .contains(filter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_indexed_fields_are_not_single_condition() {
        let mut filter = TaskFilter {
            owner_key: "ops".into(),
            ..TaskFilter::default()
        };
        assert!(is_single_condition(&filter));
        filter.queues.push("build".into());
        assert!(!is_single_condition(&filter));
    }
}
