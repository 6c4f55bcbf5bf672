//! The latency of List with `since` and `until`, as the store grows.

use serde_json::json;
use test_support::{bench::*, fixtures::*, *};

use crate::{
    Args,
    dataset::{BATCH_SIZE, Dataset},
};

const MAX_TASK_COUNT: usize = 2_000_000;
/// The number of tasks in each time range, which is less than a page.
const RANGE_TASK_COUNT: usize = 50;

/// Each range has the same matches at every size, so a listing that scanned past either bound
/// would get slower.
pub fn measure_time_range_listing(args: &Args, database: &Database) {
    let server = database.start_default_server();
    let oldest = add_range(&server);
    let mut task_count = 0;
    for store_size in [BATCH_SIZE, 100_000, MAX_TASK_COUNT] {
        let store_size = store_size.min(args.scale_count(MAX_TASK_COUNT));
        if store_size == task_count {
            break;
        }
        let added_count = store_size - task_count;
        let first_half = (added_count / 2).next_multiple_of(BATCH_SIZE);
        Dataset::Backlog.add_tasks(&server, first_half);
        let middle = add_range(&server);
        Dataset::Backlog.add_tasks(&server, added_count - first_half);
        let newest = add_range(&server);
        task_count = store_size;

        let mut metrics = json!({ "tasks": task_count });
        for (name, filter) in [
            ("oldest", oldest.clone()),
            ("middle", middle),
            ("newest", newest),
        ] {
            let latencies = Samples::measure(15, || {
                measure_duration(|| {
                    assert_eq!(server.list_tasks(filter.clone()).len(), RANGE_TASK_COUNT)
                })
            });
            metrics[format!("{name}_ms")] = latencies.median_ms().into();
        }
        args.print_result("time-range", metrics);
    }
}

/// Adds tasks, and returns a filter whose time range has only those.
fn add_range(server: &Server) -> TaskFilter {
    let ids = server.create_tasks(&default(), RANGE_TASK_COUNT);
    TaskFilter {
        since: server.get_task(&ids[0]).create_time,
        until: server.create_task(spec_with_queue("marker")).create_time,
        ..default()
    }
}
