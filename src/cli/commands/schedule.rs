//! `tasklease schedule`

use std::time::{Duration, SystemTime};

use anyhow::Result;
use console::style;
use futures_util::TryStreamExt;
use prost_types::Timestamp;

use crate::cli::PAGE_SIZE;
use crate::cli::args::parse::{build_enum_parser, parse_nonzero_duration, parse_unresolved_time};
use crate::cli::args::stdin::read_required_text;
use crate::cli::args::{BudgetArgs, GlobalArgs, TaskSpecArgs};
use crate::cli::error::require_field;
use crate::cli::output::format::{format_count, format_relative_time, format_zoned_time};
use crate::cli::output::{
    Table, print_field, print_json, print_section, print_stdout, sanitize_line,
};
use crate::cli::tasks::budget::format_limits;
use crate::client;
use crate::cron::Cron;
use crate::proto::schedule::Target;
use crate::proto::{
    Admission, Fire, GoalAdmitRequest, Overlap, Schedule, ScheduleDeleteRequest,
    ScheduleGetRequest, ScheduleListRequest, ScheduleListResponse, SchedulePauseRequest,
    SchedulePreviewResponse, ScheduleSetRequest, TaskSpec, format_enum,
};
use crate::values::TimeValue;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a schedule, or replace the one with this name
    Set(Box<SetArgs>),
    /// List the schedules, including those of SOPs
    #[command(alias = "ls")]
    List,
    /// Show a schedule and the outcomes of its recent fires
    Show { name: String },
    /// Stop a schedule from firing
    Pause { name: String },
    /// Resume a paused schedule from the current time
    Resume { name: String },
    /// Delete a schedule. The tasks that it created continue
    #[command(alias = "rm")]
    Delete { name: String },
    /// Print the times at which a cron expression would fire. Needs no server
    Preview(PreviewArgs),
}

#[derive(clap::Args)]
struct CronArgs {
    /// A quoted cron expression, such as "0 9 * * 1-5" or @daily. Six fields start with seconds
    expression: String,
    /// An IANA time zone, such as Europe/Berlin [default: the expression's CRON_TZ, else UTC]
    #[arg(
        long,
        visible_alias = "tz",
        alias = "timezone",
        value_name = "ZONE",
        default_value = "",
        hide_default_value = true
    )]
    time_zone: String,
}

#[derive(clap::Args)]
pub struct SetArgs {
    name: String,
    #[command(flatten)]
    cron: CronArgs,
    /// The input of each task. If "-" or omitted, it is read from stdin
    text: Option<String>,
    /// Start this SOP instead of a task
    #[arg(long, value_name = "NAME", conflicts_with_all = ["text", "overlap", "TaskSpecArgs"])]
    sop: Option<String>,
    /// Start a goal, whose objective is TEXT, instead of a task
    #[arg(
        long,
        conflicts_with_all = ["sop", "queue", "timeout", "attempts", "session", "notify", "allow_tool", "deny_tool"]
    )]
    goal: bool,
    /// The maximum number of turns of each goal
    #[arg(long, value_name = "N", requires = "goal")]
    turns: Option<i32>,
    /// What to do if the previous task has not ended [default: skip]
    #[arg(long, value_parser = build_enum_parser::<Overlap>())]
    overlap: Option<Overlap>,
    /// Fire times missed within this window collapse into one late run [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = parse_nonzero_duration)]
    catch_up_window: Option<Duration>,
    #[command(flatten)]
    spec: TaskSpecArgs,
    #[command(flatten)]
    budget: BudgetArgs,
}

#[derive(clap::Args)]
pub struct PreviewArgs {
    #[command(flatten)]
    cron: CronArgs,
    /// The number of fire times to print
    #[arg(
        long,
        short = 'n',
        default_value_t = 5,
        value_parser = clap::value_parser!(u16).range(1..=1000)
    )]
    count: u16,
    /// Start from this date or time, in the schedule's time zone [default: now]
    #[arg(long, value_name = "WHEN", value_parser = parse_unresolved_time)]
    after: Option<TimeValue>,
}

pub async fn run_command(command: Command, globals: &GlobalArgs) -> Result<()> {
    match command {
        Command::Set(args) => set_schedule(*args, globals).await,
        Command::List => list_schedules(globals).await,
        Command::Show { name } => show_schedule(name, globals).await,
        Command::Pause { name } => {
            set_paused(SchedulePauseRequest { name, paused: true }, globals).await
        }
        Command::Resume { name } => {
            set_paused(
                SchedulePauseRequest {
                    name,
                    paused: false,
                },
                globals,
            )
            .await
        }
        Command::Delete { name } => delete_schedule(&name, globals).await,
        Command::Preview(args) => preview_fire_times(&args, globals),
    }
}

async fn set_schedule(args: SetArgs, globals: &GlobalArgs) -> Result<()> {
    let mut client = globals.create_client()?;
    if args.goal {
        // The server checks this against `goals.surfaces` at each fire.
        client = client.with_metadata("tasklease-surface", "cli")?;
    }
    let sop_limits = args.budget.to_limits().filter(|_| args.sop.is_some());
    let target = match args.sop {
        Some(name) => Target::Sop(name),
        None => {
            let spec = TaskSpec {
                limits: args.budget.to_limits_with_turns(args.turns),
                ..args.spec.into_spec(read_required_text(args.text)?)
            };
            if args.goal {
                Target::Goal(to_goal_request(spec))
            } else {
                Target::Task(spec)
            }
        }
    };
    let schedule = Schedule {
        name: args.name,
        expression: args.cron.expression,
        time_zone: args.cron.time_zone,
        target: Some(target),
        sop_limits,
        overlap: args.overlap.unwrap_or_default().into(),
        catch_up_window: args.catch_up_window.and_then(client::to_proto_duration),
        ..Schedule::default()
    };
    let request = ScheduleSetRequest {
        schedule: Some(schedule),
    };
    print_updated_schedule(client.call(request).await?.schedule, globals)
}

fn to_goal_request(spec: TaskSpec) -> GoalAdmitRequest {
    GoalAdmitRequest {
        objective: spec.input,
        agent_id: spec.agent_id,
        limits: spec.limits,
        label: spec.label,
        owner_key: spec.owner_key,
        origin: spec.origin,
        labels: spec.labels,
        priority: spec.priority,
        concurrency: spec.concurrency,
        ..GoalAdmitRequest::default()
    }
}

async fn set_paused(request: SchedulePauseRequest, globals: &GlobalArgs) -> Result<()> {
    let response = globals.create_client()?.call(request).await?;
    print_updated_schedule(response.schedule, globals)
}

fn print_updated_schedule(schedule: Option<Schedule>, globals: &GlobalArgs) -> Result<()> {
    let schedule = require_field(schedule, "schedule")?;
    if globals.json {
        return print_json(&schedule);
    }
    let name = sanitize_line(&schedule.name, 80);
    let verb = if schedule.next_time.is_some() {
        "next fires"
    } else {
        "is"
    };
    print_stdout!("{name} {verb} {}.", describe_next_fire(&schedule));
    Ok(())
}

async fn delete_schedule(name: &str, globals: &GlobalArgs) -> Result<()> {
    let request = ScheduleDeleteRequest {
        name: name.to_owned(),
    };
    let response = globals.create_client()?.call(request).await?;
    if globals.json {
        return print_json(&response);
    }
    print_stdout!("Deleted {}.", sanitize_line(name, 80));
    Ok(())
}

fn preview_fire_times(args: &PreviewArgs, globals: &GlobalArgs) -> Result<()> {
    let CronArgs {
        expression,
        time_zone,
    } = &args.cron;
    let after = match &args.after {
        Some(time) => time.resolve(Some(Cron::parse(expression, time_zone)?.zone()))?,
        None => SystemTime::now().into(),
    };
    let cron = Cron::parse_upcoming(expression, time_zone, after)?;
    let times: Vec<Timestamp> = cron
        .times_after(after)
        .take(args.count.into())
        .map(|time| SystemTime::from(time).into())
        .collect();
    if globals.json {
        return print_json(&SchedulePreviewResponse { times });
    }
    for time in times {
        print_stdout!("{}", format_zoned_time(Some(time), cron.zone().name()));
    }
    Ok(())
}

async fn list_schedules(globals: &GlobalArgs) -> Result<()> {
    let request = ScheduleListRequest {
        page_size: PAGE_SIZE,
        ..Default::default()
    };
    let client = globals.create_client()?;
    let schedules: Vec<Schedule> = client.list_items(request).try_collect().await?;
    if globals.json {
        return print_json(&ScheduleListResponse {
            schedules,
            ..Default::default()
        });
    }
    let mut table = Table::new(["NAME", "EXPRESSION", "NEXT", "STARTS"]);
    for schedule in &schedules {
        table.add_row([
            (&schedule.name).into(),
            (&schedule.expression).into(),
            describe_next_fire(schedule).into(),
            describe_target(schedule).into(),
        ]);
    }
    table.print_rows("No schedules.");
    Ok(())
}

async fn show_schedule(name: String, globals: &GlobalArgs) -> Result<()> {
    let request = ScheduleGetRequest { name };
    let response = globals.create_client()?.call(request).await?;
    if globals.json {
        return print_json(&response);
    }
    let schedule = require_field(response.schedule, "schedule")?;
    print_field("name", &schedule.name);
    print_field(
        "when",
        format!("{} in {}", schedule.expression, schedule.time_zone),
    );
    print_field("next", describe_next_fire(&schedule));
    print_field("starts", describe_target(&schedule));
    let limits = match &schedule.target {
        Some(Target::Task(spec)) => spec.limits,
        Some(Target::Goal(goal)) => goal.limits,
        _ => schedule.sop_limits,
    };
    print_field("limits", format_limits(limits.unwrap_or_default()));
    if let Some(turn_count) = limits.and_then(|limits| limits.turns) {
        print_field("turns", format!("at most {turn_count}"));
    }
    if let Some(
        Target::Task(TaskSpec { input, .. })
        | Target::Goal(GoalAdmitRequest {
            objective: input, ..
        }),
    ) = &schedule.target
    {
        print_field("overlap", format_enum(schedule.overlap()));
        print_section("Input", input);
    }
    print_stdout!();
    print_fire_table(&response.fires, &schedule.time_zone);
    Ok(())
}

fn print_fire_table(fires: &[Fire], zone_name: &str) {
    let mut table = Table::new(["TIME", "OUTCOME", "TASK", "STATUS", "REASON"]);
    for fire in fires {
        let outcome = style(format_enum(fire.admission()));
        let outcome = match fire.admission() {
            Admission::Skipped | Admission::Missed => outcome.yellow(),
            _ => outcome,
        };
        let mut reason = if fire.task_error.is_empty() {
            fire.reason.clone()
        } else {
            fire.task_error.clone()
        };
        if fire.collapsed > 0 {
            reason += &format!(" (with {})", format_count(fire.collapsed, "earlier time"));
        }
        table.add_row([
            format_zoned_time(fire.scheduled_time, zone_name).into(),
            outcome.into(),
            (&fire.task_id).into(),
            format_enum(fire.task_status()).into(),
            reason.into(),
        ]);
    }
    table.print_rows("The schedule has not fired yet.");
}

fn describe_target(schedule: &Schedule) -> String {
    match &schedule.target {
        Some(Target::Sop(name)) => format!("the SOP {name}"),
        Some(Target::Task(spec)) => {
            let queue = [&spec.queue, &spec.agent_id]
                .into_iter()
                .find(|name| !name.is_empty())
                .map_or("default", String::as_str);
            format!("a task on {queue}: {:.60}", spec.input)
        }
        Some(Target::Goal(goal)) => format!("a goal: {:.60}", goal.objective),
        None => String::new(),
    }
}

fn describe_next_fire(schedule: &Schedule) -> String {
    if schedule.paused {
        return "paused".to_owned();
    }
    if schedule.next_time.is_none() {
        return "finished".to_owned();
    }
    let zoned_time = format_zoned_time(schedule.next_time, &schedule.time_zone);
    let relative_time = format_relative_time(schedule.next_time);
    format!("{zoned_time} ({relative_time})")
}
