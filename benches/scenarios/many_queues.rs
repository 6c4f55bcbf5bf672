//! Scenarios with many queues or many owners.

use serde_json::json;
use test_support::{bench::*, fixtures::*, *};

use crate::{
    Args,
    dataset::{BATCH_SIZE, Dataset},
};

const TASKS_PER_QUEUE: usize = 100;
const CLAIM_COUNT: usize = 50;

pub fn create_tasks(server: &Server, task_count: usize, build_spec: impl Fn(usize) -> TaskSpec) {
    for start in (0..task_count).step_by(BATCH_SIZE) {
        let tasks = (start..start + BATCH_SIZE).map(&build_spec).collect();
        server.call_ok(BatchCreateQueuedRequest { tasks });
    }
}

pub fn measure_claim_from_many_queues(args: &Args, database: &Database) {
    for queue_count in [10, 100, 1000] {
        let server = database.start_default_server();
        let queues: Vec<_> = (0..queue_count)
            .map(|index| format!("queue-{index}"))
            .collect();
        let task_count = args.scale_count(queue_count * TASKS_PER_QUEUE) + 2 * BATCH_SIZE;
        create_tasks(&server, task_count, |index| TaskSpec {
            input: "x".repeat(200),
            ..spec_with_queue(&queues[index % queue_count])
        });
        for max_tasks in [1, 32] {
            let latencies = Samples::measure(CLAIM_COUNT, || {
                let request = ClaimRequest {
                    queues: queues.clone(),
                    max_tasks,
                    ..default()
                };
                measure_duration(|| {
                    assert_eq!(server.call_ok(request).leases.len(), max_tasks as usize)
                })
            });
            args.print_result(
                "queues",
                json!({
                    "queues": queue_count,
                    "max_tasks": max_tasks,
                    "median_ms": latencies.median_ms(),
                    "max_ms": latencies.quantile_ms(1.0),
                }),
            );
        }
    }
}

pub fn measure_list_by_owner_pattern(args: &Args, database: &Database) {
    let server = database.start_default_server();
    let own_count = args.scale_count(10_000);
    create_tasks(&server, own_count, |index| {
        spec_with_owner(&format!("acme:{index}"))
    });
    let viewer = server.create_scoped_credential("viewer", Role::Viewer, &["acme:*"], &[]);
    let measure_list_ms = || {
        let list_page = || assert_eq!(viewer.call_ok(ListRequest::default()).tasks.len(), 100);
        Samples::measure(21, || measure_duration(list_page)).median_ms()
    };
    let list_alone_ms = measure_list_ms();
    let other_count = args.scale_count(100_000);
    Dataset::Backlog.add_tasks(&server, other_count);
    args.print_result(
        "tenant",
        json!({
            "own": own_count,
            "others": other_count,
            "list_alone_ms": list_alone_ms,
            "list_behind_ms": measure_list_ms(),
        }),
    );
}
