//! SummarizeUsage: groups ledger rows in bounded memory.

use std::collections::BTreeMap;

use crate::{
    cron::Zone,
    model::{
        ApiError, ApiResult,
        usage::{UsageRow, UsageTotal},
        validate,
    },
    proto::{
        SummarizeUsageRequest, SummarizeUsageResponse, UsageAccuracy, UsageGroup, UsageGrouping,
        UsageTotals,
    },
};

/// Each page reads the entire range, so pages are large. With keys of `MAX_NAME_BYTES`, this many
/// groups still fit in one response.
const MAX_PAGE_GROUPS: usize = 5000;

/// Accumulates one page: the groups with the least keys, from the page token on.
pub struct UsageSummary<'a> {
    request: &'a SummarizeUsageRequest,
    grouping: UsageGrouping,
    zone: Zone,
    page_size: usize,
    /// Has one more group than the page, whose key is the next page's token.
    groups: BTreeMap<String, UsageTotals>,
    total: UsageTotals,
}

impl<'a> UsageSummary<'a> {
    pub fn new(request: &'a SummarizeUsageRequest) -> ApiResult<Self> {
        let grouping = validate::parse_enum("group_by", request.group_by)?;
        if !request.label_key.is_empty() && grouping != UsageGrouping::Label {
            return Err(ApiError::invalid_field(
                "label_key",
                "applies only if group_by is LABEL; omit it",
            ));
        }
        validate::check_name("time_zone", &request.time_zone)?;
        let zone = match request.time_zone.as_str() {
            "" => Zone::UTC,
            name => Zone::from_name(name).ok_or_else(|| {
                let problem = format!("is {name:?}; give an IANA name, such as Europe/Berlin");
                ApiError::invalid_field("time_zone", problem)
            })?,
        };
        validate::check_non_negative("page_size", request.page_size)?;
        let page_size = match request.page_size {
            0 => MAX_PAGE_GROUPS,
            count => MAX_PAGE_GROUPS.min(count as usize),
        };
        Ok(Self {
            request,
            grouping,
            zone,
            page_size,
            groups: BTreeMap::new(),
            total: UsageTotals::default(),
        })
    }

    pub fn add_row(&mut self, row: &UsageRow) {
        if row.is_zero() {
            return;
        }
        add_to_totals(&mut self.total, row);
        let key = self.get_group_key(row);
        if key < self.request.page_token {
            return;
        }
        add_to_totals(self.groups.entry(key).or_default(), row);
        // The greatest key only decreases, so an evicted group never returns with partial totals.
        if self.groups.len() > self.page_size + 1 {
            self.groups.pop_last();
        }
    }

    pub fn into_response(self) -> SummarizeUsageResponse {
        let mut groups = self.groups.into_iter().map(|(key, totals)| UsageGroup {
            key,
            totals: Some(totals),
        });
        SummarizeUsageResponse {
            groups: groups.by_ref().take(self.page_size).collect(),
            next_page_token: groups.next().map_or_default(|group| group.key),
            total: Some(self.total),
        }
    }

    fn get_group_key(&self, row: &UsageRow) -> String {
        match self.grouping {
            UsageGrouping::Unspecified | UsageGrouping::Model => row.usage.model.clone(),
            UsageGrouping::Owner => row.owner_key.clone(),
            UsageGrouping::Agent => row.agent_id.clone(),
            UsageGrouping::Root => row.root_id.to_string(),
            UsageGrouping::Task => row.task_id.to_string(),
            UsageGrouping::Day => self.zone.format_time(row.report_time.into(), "%F"),
            UsageGrouping::Label if self.request.label_key.is_empty() => row.label.clone(),
            UsageGrouping::Label => row
                .labels
                .iter()
                .find(|entry| entry.key == self.request.label_key)
                .map_or_default(|entry| entry.value.clone()),
        }
    }
}

fn add_to_totals(totals: &mut UsageTotals, row: &UsageRow) {
    let usage = &row.usage;
    let mut counts = UsageTotal::default();
    counts.add_row(row);
    let is_call = usage.accuracy() != UsageAccuracy::Correction;
    for (sum, value) in [
        (&mut totals.calls, is_call.into()),
        (&mut totals.input_tokens, usage.input_tokens),
        (&mut totals.output_tokens, usage.output_tokens),
        (&mut totals.cache_read_tokens, usage.cache_read_tokens),
        (&mut totals.cache_write_tokens, usage.cache_write_tokens),
        (&mut totals.cost_micro_usd, usage.cost_micro_usd()),
        (&mut totals.unpriced_calls, counts.unpriced_calls),
        (&mut totals.unknown_calls, counts.unknown_calls),
        (&mut totals.estimated_calls, counts.estimated_calls),
    ] {
        *sum = sum.saturating_add(value);
    }
}
