//! OutputService.

use crate::{
    api::{
        call::{Call, service, skip_if_empty},
        streams::{KEEP_ALIVE_INTERVAL, ResponseStream},
    },
    engine::WriteOptions,
    handlers::output,
    model::ApiResult,
    proto::*,
};

service! {
    impl output_service_server::OutputService;
    type FollowOutputStream = FollowOutputResponse;

    fn append_output(call: AppendOutputRequest) -> AppendOutputResponse {
        call.write_batch(WriteOptions::NORMAL, |batch| batch.items.len(), output::append_output)
    }

    fn list_output(call: ListOutputRequest) -> ListOutputResponse {
        list_output(call)
    }

    fn follow_output(call: FollowOutputRequest) -> ResponseStream<FollowOutputResponse> {
        follow_output(call)
    }
}

async fn list_output(mut call: Call<'_, ListOutputRequest>) -> ApiResult<ListOutputResponse> {
    let read = call.read_page(output::list_output, |request, page| {
        skip_if_empty(
            &page.records,
            &page.next_page_token,
            &mut request.page_token,
        )
    });
    read.await
}

async fn follow_output(
    call: Call<'_, FollowOutputRequest>,
) -> ApiResult<ResponseStream<FollowOutputResponse>> {
    let engine = call.engine();
    let messages = engine.follow_output(call.caller.clone(), &call.request, KEEP_ALIVE_INTERVAL);
    Ok(call.stream_responses(messages.await?))
}
