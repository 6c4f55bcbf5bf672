//! How latency and throughput scale with the size of trees, backlogs, ledgers and history, and with stream count.
//! Set `TASKLEASE_BIN` to measure another binary.

mod batch_cancel;
mod dataset;
mod fairness;
mod many_queues;
mod output;
mod quotas;
mod rpc_latency;
mod scaling;
mod time_range;
mod wide;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use serde_json::Value;
use test_support::{
    Server,
    bench::{
        workload::{ClientConfig, Mode, Workload},
        *,
    },
};

use crate::dataset::BATCH_SIZE;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Scenario {
    /// Cancel a tree of 10,000 tasks
    Cancel,
    /// BatchCancel 25 flows with 10,000 children each, while another client writes
    BatchCancel,
    /// Claim behind 200,000 tasks that are blocked on one key
    Blocked,
    /// Write with 1,000 streams open, one of them never read
    Streams,
    /// Latency from Finalize to a waiting receiver
    Delivery,
    /// Reserve and report on a new goal and on one with 100,000 ledger rows
    Ledger,
    /// Reserve with one quota and one ledger row, and with 10,000 and 1,000,000
    Quotas,
    /// List and sweep with 1,000 to 1,000,000 ended tasks
    History,
    /// Claim from 10, 100 and 1,000 busy queues
    Queues,
    /// Claim with one owner and with 10,000
    Owners,
    /// Write beside a queue that is at its running limit
    Limited,
    /// List with a token for `acme:*`, behind 100,000 newer tasks of other owners
    Tenant,
    /// List a time range among 1,000 to 2,000,000 tasks
    TimeRange,
    /// 1,000 tasks that each stream 50 records a second to a reader
    Output,
    /// No-op commands through `tasklease worker`, with and without recording their output
    Recording,
    /// Every RPC, on an empty store and on one with 2,000,000 ended and 200,000 queued tasks
    Wide,
}

#[derive(Parser)]
struct Args {
    /// [default: all]
    scenarios: Vec<Scenario>,
    /// Multiplies the size of each backlog, ledger and history
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Duration of each throughput measurement
    #[arg(long, default_value_t = 3.0)]
    seconds: f64,
    /// For `recording`: a binary that records no output
    #[arg(long)]
    baseline_bin: Option<PathBuf>,
    #[command(flatten)]
    common: CommonArgs,
}

impl Args {
    /// Applies `--scale` to `count`, rounding up to a multiple of [`BATCH_SIZE`].
    fn scale_count(&self, count: usize) -> usize {
        ((count as f64 * self.scale) as usize).next_multiple_of(BATCH_SIZE)
    }

    fn print_result(&self, scenario: &str, mut metrics: Value) {
        metrics["scenario"] = scenario.into();
        self.common.print_result(metrics);
    }

    /// Returns lifecycles per second in the `single` workload.
    fn measure_throughput(&self, server: &Server) -> f64 {
        let config = ClientConfig::for_servers(&[server]);
        block_on_current_thread(async {
            let mut workload = Workload::start(&config, Mode::Single, generate_random_id);
            let warm_up_seconds = self.seconds / 5.0;
            workload.measure_throughput(warm_up_seconds).await;
            let throughput = workload.measure_throughput(self.seconds).await;
            workload.stop().await;
            throughput
        })
    }
}

/// Lifecycles per second on a baseline server and on a loaded one.
struct ThroughputComparison {
    baseline: f64,
    loaded: f64,
}

impl ThroughputComparison {
    /// Returns the round with the median ratio. Alternating between the servers cancels out host drift.
    fn measure_median(round_count: usize, measure_round: impl Fn() -> Self) -> Self {
        let mut rounds: Vec<_> = (0..round_count).map(|_| measure_round()).collect();
        rounds.sort_by(|left, right| left.ratio().total_cmp(&right.ratio()));
        rounds.swap_remove(round_count / 2)
    }

    fn ratio(&self) -> f64 {
        self.loaded / self.baseline
    }
}

fn main() {
    let args = Args::parse();
    let database = Database::new(&args.common);
    let scenarios = if args.scenarios.is_empty() {
        Scenario::value_variants()
    } else {
        &args.scenarios
    };
    for scenario in scenarios {
        match scenario {
            Scenario::Cancel => scaling::measure_tree_cancel(&args, &database),
            Scenario::BatchCancel => batch_cancel::measure_batch_cancel(&args, &database),
            Scenario::Blocked => scaling::measure_blocked_backlog(&args, &database),
            Scenario::Streams => scaling::measure_stream_overhead(&args, &database),
            Scenario::Delivery => scaling::measure_delivery_latency(&args, &database),
            Scenario::Ledger => scaling::measure_ledger_growth(&args, &database),
            Scenario::Quotas => quotas::measure_quota_growth(&args, &database),
            Scenario::History => scaling::measure_history_growth(&args, &database),
            Scenario::Queues => many_queues::measure_claim_from_many_queues(&args, &database),
            Scenario::Owners => fairness::measure_claim_with_many_owners(&args, &database),
            Scenario::Limited => fairness::measure_limited_queue_overhead(&args, &database),
            Scenario::Tenant => many_queues::measure_list_by_owner_pattern(&args, &database),
            Scenario::TimeRange => time_range::measure_time_range_listing(&args, &database),
            Scenario::Output => output::measure_output_latency(&args, &database),
            Scenario::Recording => output::measure_recording_overhead(&args, &database),
            Scenario::Wide => wide::compare_store_sizes(&args, &database),
        }
    }
}
