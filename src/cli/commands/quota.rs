//! `tasklease quota`

use anyhow::{Context, Result};
use futures_util::TryStreamExt;

use crate::cli::args::parse::build_enum_parser;
use crate::cli::args::{BudgetArgs, GlobalArgs};
use crate::cli::output::format::{
    format_count, format_lower_bound, format_relative_time, format_token_count, format_usd,
    format_zoned_time,
};
use crate::cli::output::{
    Table, print_field, print_json, print_json_list, print_stdout, sanitize_line,
};
use crate::proto::{
    DeleteQuotaRequest, ListQuotasRequest, Quota, QuotaPeriod, QuotaUsage, SetQuotaRequest,
    format_enum,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a quota, or replace the one with that name
    Set(SetArgs),
    /// List the quotas, with the usage of their current periods
    #[command(alias = "ls")]
    List {
        /// Only the quotas that cover this owner, with its own usage of those that are per owner
        #[arg(long, value_name = "KEY")]
        owner: Option<String>,
    },
    /// Show a quota, and the usage of its current period
    Show {
        name: String,
        /// Show this owner's usage of a quota that is per owner
        #[arg(long, value_name = "KEY")]
        owner: Option<String>,
    },
    /// Delete a quota, and resume the tasks that it paused
    Delete { name: String },
}

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("limit").args(["cost", "tokens", "calls"]).required(true).multiple(true),
    mut_arg("cost", |arg| arg.help("The cost limit for each period in US dollars, such as 20 or 0.50")),
    mut_arg("tokens", |arg| arg.help("The limit on input plus output tokens for each period, such as 2M")),
)]
pub struct SetArgs {
    name: String,
    /// Cover only these owners: an exact key, or a prefix ending in "*"
    #[arg(long, value_name = "PATTERN")]
    owner: Option<String>,
    /// Apply the limits to each owner separately
    #[arg(long)]
    per_owner: bool,
    /// Cover only this agent
    #[arg(long)]
    agent: Option<String>,
    /// Cover only these models: an exact name, or a prefix ending in "*"
    #[arg(long, value_name = "PATTERN")]
    model: Option<String>,
    /// A minute is a sliding window. The others follow the calendar, and a week starts on Monday
    #[arg(long, value_parser = build_enum_parser::<QuotaPeriod>())]
    period: QuotaPeriod,
    /// The IANA time zone in which a period starts [default: UTC]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    #[command(flatten)]
    budget: BudgetArgs,
    /// The limit on model calls for each period
    #[arg(long, value_parser = clap::value_parser!(i64).range(0..))]
    calls: Option<i64>,
}

pub async fn run_command(command: Command, globals: &GlobalArgs) -> Result<()> {
    match command {
        Command::Set(args) => set_quota(args, globals).await,
        Command::List { owner } => list_quotas(&owner.unwrap_or_default(), globals).await,
        Command::Show { name, owner } => {
            show_quota(&name, &owner.unwrap_or_default(), globals).await
        }
        Command::Delete { name } => delete_quota(&name, globals).await,
    }
}

async fn set_quota(args: SetArgs, globals: &GlobalArgs) -> Result<()> {
    let limits = args.budget.to_limits().unwrap_or_default();
    let quota = Quota {
        name: args.name,
        owner_key: args.owner.unwrap_or_default(),
        per_owner: args.per_owner,
        agent_id: args.agent.unwrap_or_default(),
        model: args.model.unwrap_or_default(),
        period: args.period.into(),
        time_zone: args.tz.unwrap_or_default(),
        cost_micro_usd: limits.cost_micro_usd,
        tokens: limits.tokens,
        calls: args.calls,
        usage: None,
    };
    let request = SetQuotaRequest { quota: Some(quota) };
    let response = globals.create_client()?.call(request).await?;
    print_quota(&response.quota.unwrap_or_default(), "", globals)
}

async fn show_quota(name: &str, owner_key: &str, globals: &GlobalArgs) -> Result<()> {
    let quotas = fetch_quotas(name, owner_key, globals).await?;
    let quota = quotas.iter().find(|quota| quota.name == name);
    let quota = quota.with_context(|| match owner_key {
        "" => format!("no quota is named {name:?}"),
        _ => format!("no quota named {name:?} covers the owner {owner_key:?}"),
    })?;
    print_quota(quota, owner_key, globals)
}

async fn list_quotas(owner_key: &str, globals: &GlobalArgs) -> Result<()> {
    let quotas = fetch_quotas("", owner_key, globals).await?;
    if globals.json {
        return print_json_list("quotas", &quotas);
    }
    let mut table = Table::new(["NAME", "COVERS", "PERIOD", "LIMITS", "USED", "RESETS"]);
    for quota in &quotas {
        table.add_row([
            (&quota.name).into(),
            describe_scope(quota).into(),
            format_enum(quota.period()).into(),
            describe_limits(quota).into(),
            describe_usage(quota, owner_key).into(),
            format_relative_time(quota.usage.and_then(|usage| usage.period_end_time)).into(),
        ]);
    }
    table.print_rows("No quotas.");
    Ok(())
}

async fn delete_quota(name: &str, globals: &GlobalArgs) -> Result<()> {
    let request = DeleteQuotaRequest { name: name.into() };
    let response = globals.create_client()?.call(request).await?;
    if globals.json {
        return print_json(&response);
    }
    print_stdout!("Deleted {}.", sanitize_line(name, 80));
    Ok(())
}

async fn fetch_quotas(name: &str, owner_key: &str, globals: &GlobalArgs) -> Result<Vec<Quota>> {
    let request = ListQuotasRequest {
        name: name.into(),
        owner_key: owner_key.into(),
        ..ListQuotasRequest::default()
    };
    let client = globals.create_client()?;
    Ok(client.list_items(request).try_collect().await?)
}

fn print_quota(quota: &Quota, owner_key: &str, globals: &GlobalArgs) -> Result<()> {
    if globals.json {
        return print_json(quota);
    }
    let usage = quota.usage.unwrap_or_default();
    print_field("Quota", &quota.name);
    print_field("Covers", describe_scope(quota));
    print_field("Period", format_enum(quota.period()));
    print_field("Limits", describe_limits(quota));
    print_field("Used", describe_usage(quota, owner_key));
    print_field("Reserved", describe_reservations(&usage));
    for (name, call_count) in [
        ("Unpriced", usage.unpriced_calls),
        ("Estimated", usage.estimated_calls),
    ] {
        if call_count > 0 {
            print_field(name, format_count(call_count, "call"));
        }
    }
    print_field(
        "Resets",
        format_zoned_time(usage.period_end_time, &quota.time_zone),
    );
    Ok(())
}

fn describe_scope(quota: &Quota) -> String {
    let filters = [
        ("owner", &quota.owner_key),
        ("agent", &quota.agent_id),
        ("model", &quota.model),
    ];
    let descriptions: Vec<_> = filters
        .into_iter()
        .filter(|&(name, value)| !value.is_empty() && (name == "agent" || value != "*"))
        .map(|(name, value)| format!("{name} {value}"))
        .collect();
    if descriptions.is_empty() {
        return "all usage".into();
    }
    descriptions.join(", ")
}

fn describe_limits(quota: &Quota) -> String {
    let limits = [
        quota.cost_micro_usd.map(format_usd),
        quota.tokens.map(format_tokens),
        quota.calls.map(|calls| format_count(calls, "call")),
    ];
    let suffix = if quota.per_owner { " per owner" } else { "" };
    Vec::from_iter(limits.into_iter().flatten()).join(", ") + suffix
}

fn describe_usage(quota: &Quota, owner_key: &str) -> String {
    let Some(usage) = quota.usage else {
        return "being summed".into();
    };
    let cost = match usage.unpriced_calls {
        0 => format_usd(usage.cost_micro_usd),
        _ => format!(
            "cost {}",
            format_lower_bound(usage.cost_micro_usd, format_usd)
        ),
    };
    let tokens = match usage.unknown_calls {
        0 => format_token_count(usage.tokens),
        _ => format_lower_bound(usage.tokens, format_token_count),
    };
    let calls = format_count(usage.calls, "call");
    let suffix = if quota.per_owner && owner_key.is_empty() {
        " by all owners"
    } else {
        ""
    };
    format!("{cost}, {tokens} tokens, {calls}{suffix}")
}

fn describe_reservations(usage: &QuotaUsage) -> String {
    if usage.reserved_calls == 0 {
        return String::new();
    }
    let amount = usage.reserved.unwrap_or_default();
    format!(
        "{}, {}, {}",
        format_usd(amount.cost_micro_usd),
        format_tokens(amount.tokens),
        format_count(usage.reserved_calls, "call")
    )
}

fn format_tokens(count: i64) -> String {
    format!("{} tokens", format_token_count(count))
}
