//! The latency of a reservation with one quota and one ledger row, and with many of each.

use std::thread;

use serde_json::json;
use test_support::{bench::*, fixtures::*, *};

use crate::{Args, dataset::BATCH_SIZE};

const ROUND_COUNT: usize = 2000;
const SETUP_THREAD_COUNT: usize = 32;
const OWNER_COUNT: usize = 100;

fn set_quota(server: &Server, owner_key: String) {
    let quota = Some(Quota {
        name: owner_key.clone(),
        owner_key,
        period: QuotaPeriod::Month.into(),
        tokens: Some(1 << 40),
        ..default()
    });
    server.call_ok(SetQuotaRequest { quota });
}

/// Returns the lease whose calls are measured. One quota covers them, and all the rows.
fn prepare_server(server: &Server, quota_count: usize, row_count: usize) -> Lease {
    let start_attempt = |owner_key: &str| {
        let request = CreateRunningRequest {
            task: Some(spec_with_owner(owner_key)),
            lease_ttl: duration_ms(HOUR_MS),
            ..default()
        };
        server.call_ok(request).lease.unwrap()
    };
    set_quota(server, "*".into());
    thread::scope(|scope| {
        for first_index in 1..=SETUP_THREAD_COUNT {
            scope.spawn(move || {
                for index in (first_index..quota_count).step_by(SETUP_THREAD_COUNT) {
                    set_quota(server, format!("owner-{index}"));
                }
            });
        }
    });
    for (index, start) in (0..row_count).step_by(BATCH_SIZE).enumerate() {
        let lease = start_attempt(&format!("owner-{}", index % OWNER_COUNT));
        server.call_ok(FinalizeRequest {
            usage: vec![new_usage("", 1); BATCH_SIZE.min(row_count - start)],
            ..finalize_request(&lease, Succeeded)
        });
    }
    let request = ListQuotasRequest {
        name: "*".into(),
        ..default()
    };
    let usage = wait_until("the total", || {
        server.call_ok(request.clone()).quotas[0].usage
    });
    assert_eq!(usage.calls, row_count as i64);
    start_attempt("measured")
}

pub fn measure_quota_growth(args: &Args, database: &Database) {
    let quota_count = args.scale_count(10_000);
    let row_count = args.scale_count(1_000_000);
    let mut runs = [(1, 1), (quota_count, row_count)].map(|(quota_count, row_count)| {
        let server = database.start_default_server();
        let lease = prepare_server(&server, quota_count, row_count);
        (server, lease, Vec::new())
    });
    // Alternating between the servers cancels out host drift.
    for _ in 0..ROUND_COUNT {
        for (server, lease, latencies) in &mut runs {
            let call_id = generate_random_id();
            let request = usage_reserve_request(lease, &call_id, 2);
            latencies.push(measure_duration(|| server.call_ok(request)));
            server.call_ok(usage_report_request(lease, new_usage(&call_id, 1)));
        }
    }
    let [small, large] = runs.map(|(_, _, latencies)| Samples::from_iter(latencies));
    args.print_result(
        "quotas",
        json!({
            "quotas": quota_count,
            "rows": row_count,
            "small_median_ms": small.median_ms(),
            "large_median_ms": large.median_ms(),
            "small_p99_ms": small.quantile_ms(0.99),
            "large_p99_ms": large.quantile_ms(0.99),
            "ratio": round_to_hundredths(large.median_ms() / small.median_ms()),
        }),
    );
}
