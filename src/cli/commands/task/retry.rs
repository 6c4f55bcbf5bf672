//! `tasklease task retry`

use anyhow::{Result, ensure};

use crate::cli::args::GlobalArgs;
use crate::cli::output::format::format_count;
use crate::cli::output::{print_json, print_stdout};
use crate::cli::tasks::control::print_updated_task;
use crate::cli::tasks::filter::FilterArgs;
use crate::cli::tasks::lookup::resolve_task_id;
use crate::client::{Client, to_task_ref};
use crate::proto::{BatchRetryRequest, RetryRequest, TaskFilter};

#[derive(clap::Args)]
#[command(after_help = "Filters match cancelled tasks only with --status cancelled.")]
pub struct RetryArgs {
    task: Option<String>,
    /// Only count the tasks that the filters match
    #[arg(long, conflicts_with = "task")]
    dry_run: bool,
    #[command(flatten)]
    filter: FilterArgs,
}

pub async fn retry_selected_tasks(
    client: &Client,
    args: RetryArgs,
    globals: &GlobalArgs,
) -> Result<()> {
    let filter = args.filter.resolve_filter(client).await?;
    let has_filter = filter != TaskFilter::default();
    ensure!(
        has_filter != args.task.is_some(),
        "either name the task to retry or pass filters such as --status failed, but not both"
    );
    if let Some(key) = &args.task {
        let request = RetryRequest {
            task: to_task_ref(resolve_task_id(client, key).await?),
            expected_revision: 0,
        };
        return print_updated_task(client.call(request).await?.task, globals);
    }
    let request = BatchRetryRequest {
        filter: Some(filter),
        dry_run: args.dry_run,
    };
    let response = client.call(request).await?;
    if globals.json {
        return print_json(&response);
    }
    let mut counts = format!("{} retried", format_count(response.retried, "task"));
    if response.skipped > 0 {
        counts += &format!(
            ", {} skipped; retry one by its id to see why",
            response.skipped
        );
    }
    if args.dry_run {
        print_stdout!("Nothing was changed. Without --dry-run: {counts}");
    } else {
        print_stdout!("{counts}");
    }
    Ok(())
}
