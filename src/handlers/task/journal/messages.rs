//! SendMessage and ReceiveMessages.

use std::sync::Arc;

use super::{
    get_holder, has_attempts,
    inbox::{build_inbox_topic, insert_message, list_pending, set_receipt},
};
use crate::{
    handlers::auth::{authorize, find_task_by_ref, resolve_running_attempt},
    model::{
        Action, ApiError, ApiResult, Caller, ErrorReason, Task,
        inbox::{
            BY_MESSAGE_ID, InboxMessage, MAX_MESSAGE_TEXT_BYTES, MAX_PENDING_BYTES,
            MAX_PENDING_MESSAGES, Receipt, message_id_prefix,
        },
        validate,
    },
    proto::{
        ReceiveMessagesRequest, ReceiveMessagesResponse, SendMessageRequest, SendMessageResponse,
    },
    tx::{Transaction, TxResult},
};

pub fn send_message(
    tx: &mut Transaction,
    caller: &Caller,
    request: &SendMessageRequest,
) -> TxResult<SendMessageResponse> {
    authorize(tx, caller, Action::Create)?;
    validate_send_request(request)?;
    let task = find_task_by_ref(tx, caller, &request.task)?;
    let mut holder = get_holder(tx, &task)?;
    caller.require_owner(&holder)?;
    let id_range = message_id_prefix(holder.id, &request.message_id).prefix_range();
    let (existing, pending) = tx.join(
        |tx| tx.find_first(&BY_MESSAGE_ID, id_range),
        |tx| list_pending(tx, &holder),
    )?;
    if let Some(existing) = existing {
        return Ok(SendMessageResponse {
            message: Some(existing.to_proto()),
            existed: true,
        });
    }
    let message = InboxMessage {
        message_id: request.message_id.clone(),
        text: request.text.clone(),
        topic: request.topic.clone(),
        sender: caller.name().into(),
        ..InboxMessage::default()
    };
    check_accepts_message(&holder, &pending, &message)?;
    Ok(SendMessageResponse {
        message: Some(insert_message(tx, &mut holder, message).to_proto()),
        existed: false,
    })
}

fn validate_send_request(request: &SendMessageRequest) -> ApiResult<()> {
    if request.text.is_empty() {
        return Err(ApiError::invalid_field(
            "text",
            "is empty; give the message",
        ));
    }
    validate::check_size("text", request.text.len(), MAX_MESSAGE_TEXT_BYTES)?;
    validate::check_name("topic", &request.topic)?;
    validate::check_name("message_id", &request.message_id)
}

fn check_accepts_message(
    holder: &Task,
    pending: &[Arc<InboxMessage>],
    message: &InboxMessage,
) -> ApiResult<()> {
    if !holder.is_live() {
        return Err(holder.wrong_status_error("only a live task can receive a message"));
    }
    if !has_attempts(holder) {
        let remedy = "no worker runs it, so send the message to one of its children";
        return Err(holder.wrong_status_error(remedy));
    }
    let pending_count = pending.iter().filter(|row| !row.is_timeout).count();
    let pending_bytes: usize = pending.iter().map(|row| row.size_bytes()).sum();
    if pending_count >= MAX_PENDING_MESSAGES
        || pending_bytes + message.size_bytes() > MAX_PENDING_BYTES
    {
        return ErrorReason::InboxFull.reject(format!(
            "{holder} has {pending_count} unacknowledged messages of {pending_bytes} bytes, and \
             the limits are {MAX_PENDING_MESSAGES} and {MAX_PENDING_BYTES}; send it again once \
             the task has processed some"
        ));
    }
    Ok(())
}

pub fn receive_messages(
    tx: &mut Transaction,
    caller: &Caller,
    request: &ReceiveMessagesRequest,
) -> TxResult<ReceiveMessagesResponse> {
    caller.require(Action::Report)?;
    validate::check_name("topic", &request.topic)?;
    validate::check_name("request_id", &request.request_id)?;
    validate::check_name("step", &request.step)?;
    let max_count =
        validate::parse_count("max_messages", request.max_messages, MAX_PENDING_MESSAGES)?;
    let task = resolve_running_attempt(tx, caller, &request.lease_token)?;
    let holder = get_holder(tx, &task)?;
    let receipt = Receipt {
        task_id: task.id,
        attempt: Some(task.attempt),
        request_id: request.request_id.clone(),
        step_name: request.step.clone(),
    };
    let (mut received, unread): (Vec<_>, Vec<_>) = list_pending(tx, &holder)?
        .into_iter()
        .partition(|row| row.find_receipt(task.id, task.attempt).is_some());
    // What an earlier call with this request id received.
    received
        .retain(|row| !request.request_id.is_empty() && row.receipt.as_deref() == Some(&receipt));
    if received.is_empty() {
        received = take_unread_rows(tx, request, unread, max_count);
        for row in &received {
            set_receipt(tx, row, &receipt);
        }
    }
    if received.is_empty() {
        tx.await_topic(build_inbox_topic(holder.id));
    }
    let messages = received.iter().filter(|row| !row.is_timeout);
    Ok(ReceiveMessagesResponse {
        messages: messages.map(|row| row.to_proto()).collect(),
        timed_out: received.iter().any(|row| row.is_timeout),
    })
}

/// Returns the oldest messages that match `request`, or else one timeout marker. A message that
/// arrived after a timeout supersedes its marker.
fn take_unread_rows(
    tx: &mut Transaction,
    request: &ReceiveMessagesRequest,
    unread: Vec<Arc<InboxMessage>>,
    max_count: usize,
) -> Vec<Arc<InboxMessage>> {
    let (markers, mut messages): (Vec<_>, Vec<_>) =
        unread.into_iter().partition(|row| row.is_timeout);
    messages.retain(|message| message.matches_topic(&request.topic));
    messages.truncate(max_count);
    let marker = markers
        .into_iter()
        .find(|marker| request.will_pause && marker.topic == request.topic);
    match marker {
        Some(marker) if messages.is_empty() => return vec![marker],
        Some(marker) => tx.delete::<InboxMessage>(marker.id),
        None => {}
    }
    messages
}
