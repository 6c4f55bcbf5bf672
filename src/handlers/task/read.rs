//! Get and History: the RPCs that read one task.

use prost::Message;

use super::dependencies::find_dependency_view;
use crate::{
    handlers::auth::{authorize, find_task_by_ref},
    model::{Action, Caller, Id, format_optional_id, limits::truncate_to_response_size, validate},
    proto::{GetRequest, GetResponse, HistoryRequest, HistoryResponse},
    tx::{Transaction, TxResult, event_log, view},
};

pub fn get_task(
    tx: &mut Transaction,
    caller: &Caller,
    request: &GetRequest,
) -> TxResult<GetResponse> {
    if let Some(leased_task) = authorize(tx, caller, Action::Read)?
        && let Some(task_ref) = &request.task
        && let Some(view) = find_dependency_view(tx, caller, &leased_task, task_ref)?
    {
        return Ok(GetResponse { task: Some(view) });
    }
    let task = find_task_by_ref(tx, caller, &request.task)?;
    Ok(GetResponse {
        task: Some(view::build_full_view(tx, &task)?),
    })
}

/// The page token is the last returned revision, formatted as an id.
pub fn get_history(
    tx: &mut Transaction,
    caller: &Caller,
    request: &HistoryRequest,
) -> TxResult<HistoryResponse> {
    authorize(tx, caller, Action::Read)?;
    let page_size = validate::parse_page_size(request.page_size)?;
    let after_revision =
        validate::parse_page_token(&request.page_token)?.map_or(0, |token| token.get() as i64);
    let task = find_task_by_ref(tx, caller, &request.task)?;
    let entries = event_log::read_history(tx, &task, after_revision, page_size)?;
    let events = entries
        .iter()
        .take(page_size)
        .map(|entry| entry.to_proto(&task.spec));
    let events: Vec<_> = truncate_to_response_size(events, Message::encoded_len).collect();
    let next_token = events
        .last()
        .filter(|last| last.revision < task.revision)
        .and_then(|last| Id::new(last.revision as u64));
    Ok(HistoryResponse {
        events,
        next_page_token: format_optional_id(next_token),
    })
}
