//! The cost of round-robin dispatch, and of a limited queue to the other queues.

use serde_json::json;
use test_support::{bench::*, *};

use crate::{Args, ThroughputComparison, many_queues::create_tasks};

const ROUND_COUNT: usize = 5;
const TASKS_PER_OWNER: usize = 10;

/// Compares one owner with many, whose tasks arrive in the order of their turns or at random. Each
/// backlog exceeds the writer's cache.
pub fn measure_claim_with_many_owners(args: &Args, database: &Database) {
    let owner_count = args.scale_count(10_000);
    let task_count = owner_count * TASKS_PER_OWNER;
    let start_server = |get_owner_index: &dyn Fn(usize) -> usize| {
        let server = database.start_default_server();
        create_tasks(&server, task_count, |index| TaskSpec {
            owner_key: format!("owner-{:05}", get_owner_index(index)),
            ..default()
        });
        server
    };
    for arrival in ["in turn", "random"] {
        let one_owner = start_server(&|_| 0);
        let many_owners = start_server(&|index| match arrival {
            "random" => fastrand::usize(..owner_count),
            _ => index % owner_count,
        });
        for (max_tasks, claim_count) in [(1, task_count / 200), (32, task_count / 500)] {
            let measure_tasks_per_second = |server: &Server| {
                let duration = measure_duration(|| {
                    for _ in 0..claim_count {
                        assert_eq!(server.claim_tasks(&[], max_tasks).len(), max_tasks as usize);
                    }
                });
                (claim_count * max_tasks as usize) as f64 / duration.as_secs_f64()
            };
            let comparison =
                ThroughputComparison::measure_median(ROUND_COUNT, || ThroughputComparison {
                    baseline: measure_tasks_per_second(&one_owner),
                    loaded: measure_tasks_per_second(&many_owners),
                });
            args.print_result(
                "owners",
                json!({
                    "owners": owner_count,
                    "arrival": arrival,
                    "max_tasks": max_tasks,
                    "one_owner_per_second": comparison.baseline.round(),
                    "many_owners_per_second": comparison.loaded.round(),
                    "ratio": round_to_hundredths(comparison.ratio()),
                }),
            );
        }
    }
}

/// The limited queue is at its running limit, and has a backlog and waiting claims.
pub fn measure_limited_queue_overhead(args: &Args, database: &Database) {
    let baseline_server = database.start_default_server();
    let server = database.start_default_server();
    let settings = QueueSettings {
        max_running: 10,
        rate: new_rate(100, 1000),
        max_queued_per_owner: 1_000_000,
        fifo: false,
    };
    server.set_queue("limited", settings);
    let backlog_size = args.scale_count(100_000);
    create_tasks(&server, backlog_size, |_| {
        fixtures::spec_with_queue("limited")
    });
    let request = ClaimRequest {
        queues: to_strings(&["limited"]),
        max_tasks: 10,
        lease_ttl: duration_ms(fixtures::HOUR_MS),
        wait: duration_ms(60_000),
        ..default()
    };
    let _claims = Vec::from_iter((0..100).map(|_| server.spawn_call(request.clone())));
    let comparison = ThroughputComparison::measure_median(ROUND_COUNT, || ThroughputComparison {
        baseline: args.measure_throughput(&baseline_server),
        loaded: args.measure_throughput(&server),
    });
    args.print_result(
        "limited",
        json!({
            "backlog": backlog_size,
            "alone_per_second": comparison.baseline.round(),
            "beside_limited_per_second": comparison.loaded.round(),
            "ratio": round_to_hundredths(comparison.ratio()),
        }),
    );
}
