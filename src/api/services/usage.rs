//! UsageService.

use std::time::Duration;

use crate::{
    api::call::{Call, parse_wait, service, skip_if_empty},
    engine::WriteOptions,
    handlers::{admin, usage},
    model::{
        ApiResult,
        usage::{UsageRow, UsageTotal},
    },
    proto::*,
};

service! {
    impl usage_service_server::UsageService;

    fn usage_reserve(call: UsageReserveRequest) -> UsageReserveResponse {
        reserve_usage(call)
    }

    fn usage_report(call: UsageReportRequest) -> UsageReportResponse {
        call.write_urgent(usage::report_usage)
    }

    fn usage_list(call: UsageListRequest) -> UsageListResponse {
        list_usage(call)
    }

    fn summarize_usage(call: SummarizeUsageRequest) -> SummarizeUsageResponse {
        summarize_usage(call)
    }

    fn get_budget(call: GetBudgetRequest) -> GetBudgetResponse {
        // It changes nothing, but only the writer caches totals of usage.
        call.write(usage::get_budget)
    }

    fn update_limits(call: UpdateLimitsRequest) -> UpdateLimitsResponse {
        call.write(admin::update_limits)
    }
}

async fn reserve_usage(call: Call<'_, UsageReserveRequest>) -> ApiResult<UsageReserveResponse> {
    let wait = parse_wait(call.request.wait, Duration::ZERO)?;
    let options = if wait.is_zero() {
        WriteOptions::URGENT
    } else {
        WriteOptions::long_poll(wait)
    };
    call.write_with(options, usage::reserve_usage).await?
}

async fn list_usage(mut call: Call<'_, UsageListRequest>) -> ApiResult<UsageListResponse> {
    let is_first_page = call.request.page_token.is_empty();
    let read = call.read_page(usage::list_usage, |request, page| {
        skip_if_empty(
            &page.records,
            &page.next_page_token,
            &mut request.page_token,
        )
    });
    let mut page = read.await?;
    if is_first_page {
        let mut total = UsageTotal::default();
        for_each_row(&call, &call.request, |row| total.add_row(row)).await?;
        page.total = Some(total.used);
        page.unpriced_calls = total.unpriced_calls;
        page.unknown_calls = total.unknown_calls;
        page.estimated_calls = total.estimated_calls;
    }
    Ok(page)
}

async fn summarize_usage(
    call: Call<'_, SummarizeUsageRequest>,
) -> ApiResult<SummarizeUsageResponse> {
    let mut summary = usage::UsageSummary::new(&call.request)?;
    let filter = call.request.to_list_request();
    for_each_row(&call, &filter, |row| summary.add_row(row)).await?;
    Ok(summary.into_response())
}

/// Uses several reads, so that memory does not grow with the ledger.
async fn for_each_row<Request>(
    call: &Call<'_, Request>,
    filter: &UsageListRequest,
    mut visit_row: impl FnMut(&UsageRow),
) -> ApiResult<()> {
    let caller = &call.caller;
    let mut start_id = None;
    loop {
        let read = call
            .api
            .engine
            .read(|tx| usage::read_usage_rows(tx, caller, filter, start_id));
        let (rows, next_id) = read.await?;
        for row in &rows {
            visit_row(row);
        }
        if next_id.is_none() {
            return Ok(());
        }
        start_id = next_id;
    }
}
