//! MessageService.

use std::time::Duration;

use crate::{
    api::call::{Call, parse_wait, service},
    engine::WriteOptions,
    handlers::task,
    model::ApiResult,
    proto::*,
};

service! {
    impl message_service_server::MessageService;

    fn send_message(call: SendMessageRequest) -> SendMessageResponse {
        call.write(task::send_message)
    }

    fn receive_messages(call: ReceiveMessagesRequest) -> ReceiveMessagesResponse {
        receive_messages(call)
    }
}

async fn receive_messages(
    call: Call<'_, ReceiveMessagesRequest>,
) -> ApiResult<ReceiveMessagesResponse> {
    let wait = parse_wait(call.request.wait, Duration::ZERO)?;
    call.write_with(WriteOptions::long_poll(wait), task::receive_messages)
        .await
}
