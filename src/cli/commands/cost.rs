//! `tasklease cost`

use anyhow::{Result, ensure};
use console::style;
use futures_util::TryStreamExt;
use prost_types::Timestamp;

use crate::cli::PAGE_SIZE;
use crate::cli::args::GlobalArgs;
use crate::cli::args::parse::{build_enum_parser, parse_past_time};
use crate::cli::output::format::{format_lower_bound, format_token_count, format_usd};
use crate::cli::output::{Cell, Table, print_json_value, sanitize_text, write_stdout};
use crate::cli::tasks::lookup::{build_tree_filter, find_task};
use crate::client::{Client, Json};
use crate::proto::{
    Amount, SummarizeUsageRequest, TaskFilter, UsageGroup, UsageGrouping, UsageListRequest,
    UsageRecord, UsageTotals, format_enum,
};

/// A spreadsheet evaluates a cell that starts with one of these.
const FORMULA_PREFIXES: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
const CSV_TOTAL_COLUMNS: [&str; 9] = [
    "calls",
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cost_usd",
    "unpriced_calls",
    "unknown_calls",
    "estimated_calls",
];

#[derive(clap::Args)]
pub struct Args {
    /// Only this task's calls, or those of its whole tree if it is a root task
    task: Option<String>,
    /// Only this agent's calls
    #[arg(long)]
    agent: Option<String>,
    /// Only this owner's calls. A trailing * matches any suffix
    #[arg(long, value_name = "KEY")]
    owner: Option<String>,
    /// Only calls within a recent duration (7d) or since a date (2030-01-31)
    #[arg(long, value_name = "WHEN", value_parser = parse_past_time)]
    since: Option<Timestamp>,
    /// Only calls before this time. A date means its start
    #[arg(long, value_name = "WHEN", value_parser = parse_past_time)]
    until: Option<Timestamp>,
    /// The field to group by
    #[arg(long, default_value = "model", value_parser = build_enum_parser::<UsageGrouping>())]
    by: UsageGrouping,
    /// Group by the value of this tag
    #[arg(long, value_name = "KEY", conflicts_with = "by")]
    by_tag: Option<String>,
    /// The IANA time zone of --by day [default: UTC]
    #[arg(long, visible_alias = "tz", value_name = "ZONE")]
    time_zone: Option<String>,
    /// Print CSV with exact amounts
    #[arg(long)]
    csv: bool,
}

/// The `--json` output: a `UsageListResponse` with the records of every page, and the groups.
#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct UsageReport<'a> {
    total: Json<'a, Amount>,
    unpriced_calls: String,
    unknown_calls: String,
    estimated_calls: String,
    groups: Vec<Json<'a, UsageGroup>>,
    records: Vec<Json<'a, UsageRecord>>,
}

pub async fn run_command(args: Args, globals: &GlobalArgs) -> Result<()> {
    ensure!(
        !(args.csv && globals.json),
        "--csv cannot be used with --json"
    );
    let client = globals.create_client()?;
    let filter = match &args.task {
        Some(key) => build_tree_filter(&find_task(&client, key).await?),
        None => TaskFilter::default(),
    };
    let (grouping, heading) = match &args.by_tag {
        Some(key) => (UsageGrouping::Label, key.clone()),
        None => (args.by, format_enum(args.by)),
    };
    let request = SummarizeUsageRequest {
        since: args.since,
        until: args.until,
        group_by: grouping.into(),
        label_key: args.by_tag.unwrap_or_default(),
        time_zone: args.time_zone.unwrap_or_default(),
        root_id: filter.root_id,
        task_id: filter.task_id,
        agent_id: args.agent.unwrap_or_default(),
        owner_key: args.owner.unwrap_or_default(),
        ..SummarizeUsageRequest::default()
    };
    let mut pages = client.list_pages(request.clone());
    let mut summary = pages.try_next().await?.unwrap_or_default();
    while let Some(page) = pages.try_next().await? {
        summary.groups.extend(page.groups);
    }
    if globals.json {
        print_usage_json(&client, request.to_list_request(), &summary.groups).await
    } else if args.csv {
        print_usage_csv(&heading, &summary.groups)
    } else {
        print_usage_table(&heading, &summary.groups, summary.total.unwrap_or_default());
        Ok(())
    }
}

async fn print_usage_json(
    client: &Client,
    filter: UsageListRequest,
    groups: &[UsageGroup],
) -> Result<()> {
    let mut pages = client.list_pages(UsageListRequest {
        page_size: PAGE_SIZE,
        ..filter
    });
    let mut response = pages.try_next().await?.unwrap_or_default();
    while let Some(page) = pages.try_next().await? {
        response.records.extend(page.records);
    }
    print_json_value(&UsageReport {
        total: Json(&response.total.unwrap_or_default()),
        unpriced_calls: response.unpriced_calls.to_string(),
        unknown_calls: response.unknown_calls.to_string(),
        estimated_calls: response.estimated_calls.to_string(),
        groups: Json::wrap_all(groups),
        records: Json::wrap_all(&response.records),
    })
}

fn print_usage_table(heading: &str, groups: &[UsageGroup], total: UsageTotals) {
    let heading = sanitize_text(heading).to_uppercase();
    let mut table = Table::new([&heading, "RECORDS", "INPUT", "OUTPUT", "COST"]);
    for UsageGroup { key, totals } in groups {
        let label = if key.is_empty() { "(none)" } else { key };
        table.add_row(build_table_row(label.into(), totals.unwrap_or_default()));
    }
    if groups.len() > 1 {
        table.add_row(build_table_row(style("total").bold().into(), total));
    }
    table.print_rows("No usage has been reported.");
}

fn build_table_row(label: Cell, totals: UsageTotals) -> [Cell; 5] {
    let format_tokens = |token_count| match totals.unknown_calls {
        0 => format_token_count(token_count),
        _ => format_lower_bound(token_count, format_token_count),
    };
    let known_cost = format_usd(totals.cost_micro_usd);
    let mut cost = match totals.unpriced_calls {
        0 => known_cost,
        _ if totals.cost_micro_usd == 0 => "unknown".to_owned(),
        count => format!("{known_cost} and {count} of unknown cost"),
    };
    if totals.estimated_calls > 0 {
        cost += &format!(" ({} estimated)", totals.estimated_calls);
    }
    [
        label,
        totals.calls.to_string().into(),
        format_tokens(totals.input_tokens).into(),
        format_tokens(totals.output_tokens).into(),
        cost.into(),
    ]
}

fn print_usage_csv(heading: &str, groups: &[UsageGroup]) -> Result<()> {
    // Quotes keep a key in one cell if the reader splits at semicolons or tabs too.
    let mut writer = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::NonNumeric)
        .from_writer(Vec::new());
    writer.write_field(escape_csv_text(heading))?;
    writer.write_record(CSV_TOTAL_COLUMNS)?;
    for group in groups {
        writer.write_field(escape_csv_text(&group.key))?;
        writer.write_record(format_csv_totals(group.totals.unwrap_or_default()))?;
    }
    write_stdout(format_args!("{}", str::from_utf8(&writer.into_inner()?)?));
    Ok(())
}

/// Returns the values of [`CSV_TOTAL_COLUMNS`]. A zero that omits calls is `unknown`.
fn format_csv_totals(totals: UsageTotals) -> [String; 9] {
    let format_known = |value: i64, omitted_calls: i64, text: String| match (value, omitted_calls) {
        (0, 1..) => "unknown".to_owned(),
        _ => text,
    };
    let format_tokens = |count: i64| format_known(count, totals.unknown_calls, count.to_string());
    let micro_usd = totals.cost_micro_usd;
    let usd = format!("{}.{:06}", micro_usd / 1_000_000, micro_usd % 1_000_000);
    [
        totals.calls.to_string(),
        format_tokens(totals.input_tokens),
        format_tokens(totals.output_tokens),
        format_tokens(totals.cache_read_tokens),
        format_tokens(totals.cache_write_tokens),
        format_known(micro_usd, totals.unpriced_calls, usd),
        totals.unpriced_calls.to_string(),
        totals.unknown_calls.to_string(),
        totals.estimated_calls.to_string(),
    ]
}

/// Makes `untrusted` inert in a terminal, and text in a spreadsheet.
fn escape_csv_text(untrusted: &str) -> String {
    let text = sanitize_text(untrusted);
    if text.trim_start().starts_with(FORMULA_PREFIXES) {
        format!("'{text}")
    } else {
        text
    }
}
