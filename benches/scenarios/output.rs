//! The latency of streamed output, and what recording it costs `tasklease worker`.

use std::{
    path::Path,
    thread,
    time::{Duration, Instant, SystemTime},
};

use futures_util::{TryStreamExt, future::join_all};
use serde_json::json;
use tasklease::{
    client::Client,
    worker::{Ending, Job, Options, Worker},
};
use test_support::{
    bench::{process::read_cpu_seconds, *},
    fixtures::*,
    *,
};
use tokio::time::{interval, sleep};

use crate::{Args, ThroughputComparison};

const MAX_TASK_COUNT: usize = 1000;
const RECORD_INTERVAL: Duration = Duration::from_millis(20);
const FOLLOWERS_PER_CONNECTION: usize = 100;
/// Short, so that a delayed renewal shows as a lapsed lease.
const LEASE_TTL: Duration = Duration::from_secs(3);
const RENEWAL_PROBE_INTERVAL: Duration = Duration::from_millis(20);
const WORKER_TASK_COUNT: usize = 1000;
const WORKER_ROUND_COUNT: usize = 5;

pub fn measure_output_latency(args: &Args, database: &Database) {
    let server = database.start_default_server();
    let task_count = ((MAX_TASK_COUNT as f64 * args.scale) as usize).clamp(1, MAX_TASK_COUNT);
    let records_per_task = (args.seconds / RECORD_INTERVAL.as_secs_f64()) as usize;
    let task_ids = server.create_tasks(&default(), task_count);
    let probe_lease = server.create_running_task(default());
    let measure_renewal = || {
        thread::sleep(RENEWAL_PROBE_INTERVAL);
        measure_duration(|| server.call_ok(heartbeat_request(&probe_lease)))
    };
    let idle_renewals = Samples::measure(20, measure_renewal);

    let address = server.address();
    let start_time = Instant::now();
    let mut renewal_durations = Vec::new();
    let latencies = thread::scope(|scope| {
        let streaming = scope.spawn(|| {
            block_on_current_thread(stream_output(&address, &task_ids, records_per_task))
        });
        while !streaming.is_finished() {
            renewal_durations.push(measure_renewal());
        }
        streaming.join().unwrap()
    });
    let seconds = start_time.elapsed().as_secs_f64();
    let server_cpu_seconds = read_cpu_seconds(server.process().id());
    let record_count = latencies.len();
    assert_eq!(record_count, task_count * records_per_task);

    let has_lapsed = |id: &&String| server.get_event_types(id).contains(&EventType::LeaseLapsed);
    let latencies = Samples::from_iter(latencies);
    let renewals = Samples::from_iter(renewal_durations);
    args.print_result(
        "output",
        json!({
            "tasks": task_count,
            "records_per_s": (record_count as f64 / seconds).round(),
            "median_ms": latencies.median_ms(),
            "p99_ms": latencies.quantile_ms(0.99),
            "idle_renewal_median_ms": idle_renewals.median_ms(),
            "renewal_median_ms": renewals.median_ms(),
            "renewal_max_ms": renewals.quantile_ms(1.0),
            "lapsed_leases": task_ids.iter().filter(has_lapsed).count(),
            "server_cores": round_to_hundredths(server_cpu_seconds / seconds),
            "server_peak_mib": server.process().read_memory_mib("VmHWM"),
        }),
    );
}

/// Runs and follows the tasks. Returns the time from `write_output` to the reader for each record.
async fn stream_output(
    address: &str,
    task_ids: &[String],
    records_per_task: usize,
) -> Vec<Duration> {
    let connect = || Client::new(address, ROOT_TOKEN).unwrap();
    let mut followers = Vec::new();
    for ids in task_ids.chunks(FOLLOWERS_PER_CONNECTION) {
        let client = connect();
        for id in ids {
            let mut messages = client.follow(follow_output_request(id, ""));
            messages.try_next().await.unwrap();
            followers.push(tokio::spawn(async move {
                let mut latencies = Vec::new();
                while let Some(message) = messages.try_next().await.unwrap() {
                    let now = SystemTime::now();
                    let write_times = message
                        .records
                        .iter()
                        .map(|record| to_system_time(record.time));
                    latencies.extend(write_times.map(|time| now.duration_since(time).unwrap()));
                }
                latencies
            }));
        }
    }
    let options = Options {
        concurrency: task_ids.len() as u32,
        lease_ttl: LEASE_TTL,
        ..default()
    };
    let worker = Worker::new(connect(), options);
    let (result, latencies) = tokio::join!(
        worker.run(|job| write_records(job, records_per_task)),
        async {
            let latencies = join_all(followers).await;
            worker.drain();
            latencies
        }
    );
    result.unwrap();
    latencies.into_iter().flat_map(Result::unwrap).collect()
}

async fn write_records(job: Job, record_count: usize) -> Ending {
    // Independent agents do not write in phase.
    sleep(RECORD_INTERVAL.mul_f64(fastrand::f64())).await;
    let mut ticks = interval(RECORD_INTERVAL);
    for _ in 0..record_count {
        ticks.tick().await;
        job.write_output(OutputRecord::new(OutputChannel::Text, " a few tokens"))
            .await;
    }
    Ending::success("")
}

/// Without `--baseline-bin`, the baseline is this binary's worker with `--no-logs`.
pub fn measure_recording_overhead(args: &Args, database: &Database) {
    let task_count = ((WORKER_TASK_COUNT as f64 * args.scale) as usize).clamp(1, WORKER_TASK_COUNT);
    let measure_rate = |binary_path: &Path, worker_args: &[&str]| {
        let mut server = Server::prepare(Store::Sqlite, DEFAULT_CONFIG);
        server.binary_path = binary_path.into();
        let server = database.start_server(server);
        let flow_id = server.create_flow(default());
        server.create_tasks(&spec_with_parent(&flow_id), task_count);
        server.close_flow(&flow_id);
        let mut command = server.command(binary_path);
        command
            .args(["worker", "--concurrency", "8"])
            .args(worker_args);
        let start_time = Instant::now();
        let _worker = command.spawn_captured();
        let wait_request = WaitRequest {
            task: task_ref(&flow_id),
            wait: None,
        };
        assert_eq!(
            server.call_ok(wait_request).task.unwrap().status(),
            Succeeded
        );
        task_count as f64 / start_time.elapsed().as_secs_f64()
    };
    for program in ["true", "echo"] {
        let rates =
            ThroughputComparison::measure_median(WORKER_ROUND_COUNT, || ThroughputComparison {
                baseline: match &args.baseline_bin {
                    Some(path) => measure_rate(path, &["--", program]),
                    None => measure_rate(&binary_path(), &["--no-logs", "--", program]),
                },
                loaded: measure_rate(&binary_path(), &["--", program]),
            });
        args.print_result(
            "recording",
            json!({
                "command": program,
                "baseline_per_s": rates.baseline.round(),
                "recording_per_s": rates.loaded.round(),
                "ratio": round_to_hundredths(rates.ratio()),
            }),
        );
    }
}
