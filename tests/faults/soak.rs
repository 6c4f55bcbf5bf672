//! Under constant load with short retention, memory, files and tables must stop growing.

use std::{
    collections::BTreeMap,
    fs,
    time::{Duration, Instant},
};

use crate::prelude::*;

const CONFIG: &str = r#"
[tasks]
sweep_interval = "1s"
retention = "30s"
lost_retention = "30s"
delivery_window = "10s"

[sop]
sops_dir = "sops"
"#;
const SOP_MANIFEST: &str = r#"
sop = { name = "pulse", description = "Do nothing.", agent = "default", execution_mode = "auto" }
triggers = [{ type = "cron", expression = "* * * * * *" }]
steps = [{ title = "Nothing", capability = "noop" }]
"#;
const ROUND_INTERVAL: Duration = Duration::from_millis(250);
const SAMPLE_COUNT: u32 = 40;
/// Each goal adds a ledger row, which is kept for 90 days regardless of `retention`.
const LEDGER_TABLES: [&str; 2] = ["usage_records", "usage_expirations"];

/// Row counts by table name, plus memory and file sizes.
type ResourceUsage = BTreeMap<String, usize>;

#[test]
#[ignore = "takes 20 minutes"]
fn resource_usage_is_bounded_on_sqlite() {
    run_soak_test(Store::Sqlite);
}

#[test]
#[ignore = "takes 20 minutes"]
fn resource_usage_is_bounded_on_postgres() {
    run_soak_test(Store::Postgres);
}

fn run_soak_test(store: Store) {
    let duration = Duration::from_mins(read_env_number("TASKLEASE_SOAK_MINUTES", 20) as u64);
    let mut server = Server::prepare(store, CONFIG);
    server.write_file("sops/pulse/SOP.toml", SOP_MANIFEST);
    server.start_process();
    server.call_ok(SopGetRequest {
        name: "pulse".into(),
    });
    let mut events = server.subscribe(WatchRequest::default());
    let mut deliveries = server.subscribe(ReceiveDeliveriesRequest {
        owner_keys: to_strings(&["ann"]),
        ..default()
    });

    let start_time = Instant::now();
    let mut round_count = 0;
    let mut samples = Vec::new();
    for sample_number in 1..=SAMPLE_COUNT {
        while ROUND_INTERVAL * round_count < duration * sample_number / SAMPLE_COUNT {
            std::thread::sleep((ROUND_INTERVAL * round_count).saturating_sub(start_time.elapsed()));
            write_to_every_table(&server, round_count);
            acknowledge_deliveries(&server, &mut deliveries);
            while let Some(message) = events.next_message_within(Duration::ZERO) {
                message.unwrap();
            }
            round_count += 1;
        }
        samples.push(measure_resource_usage(&server));
    }

    println!(
        "{store:?}: {round_count} rounds in {:?}; the peak in each quarter:",
        start_time.elapsed()
    );
    assert_no_growth(&samples);
}

fn assert_no_growth(samples: &[ResourceUsage]) {
    let mut growing_resources = Vec::new();
    for name in samples[0].keys() {
        let peaks: Vec<_> = samples
            .chunks(samples.len() / 4)
            .map(|quarter| quarter.iter().map(|usage| usage[name]).max().unwrap())
            .collect();
        println!("  {name:20} {peaks:?}");
        // A constant leak would double the peak from the second quarter to the fourth.
        if peaks[3] > peaks[1] + peaks[1] / 5 + 4 {
            growing_resources.push(name);
        }
    }
    assert!(
        growing_resources.is_empty(),
        "resources are still growing: {growing_resources:?}"
    );
}

fn write_to_every_table(server: &Server, round_index: u32) {
    let round_key = round_index.to_string();
    let large_text = "x".repeat(5 * KIB);

    let flow_id = server.create_flow(TaskSpec {
        run_id: round_key.clone(),
        ..spec_with_owner("ann")
    });
    let child_spec = TaskSpec {
        parent_id: flow_id.clone(),
        labels: to_string_map(&[("round", &round_key)]),
        notify_policy: NotifyPolicy::Silent.into(),
        ..spec_with_concurrency(&round_key, 8)
    };
    server.create_tasks(&child_spec, 8);
    server.close_flow(&flow_id);
    let leases = server.claim_all_tasks("default");
    server.call_ok(ProgressRequest {
        checkpoint: Some(large_text.clone()),
        ..progress_request(&leases[0], &large_text)
    });
    let mut follower = server.subscribe(follow_output_request(leases[0].id(), ""));
    server.append_output(&leases[0], 0, &[&large_text, &round_key]);
    let requests = leases
        .iter()
        .map(|lease| FinalizeRequest {
            output: Some(output_chunk(0, &[&round_key; 3])),
            ..finalize_request(lease, Succeeded)
        })
        .collect();
    server.call_ok(BatchFinalizeRequest { requests });
    assert_eq!(follower.read_remaining_records().len(), 3);

    let goal_id = server.admit_goal(GoalAdmitRequest {
        owner_key: "owner without a receiver".into(),
        ..goal_admit_request("")
    });
    server.finalize_with_result(&server.claim_task("default"), "some progress");
    server.cancel_task(&goal_id);

    // This task's lease expires.
    server.call_ok(CreateRunningRequest {
        task: Some(TaskSpec {
            input: large_text,
            ..spec_with_owner("ann")
        }),
        lease_ttl: duration_ms(100),
        ..default()
    });
    server.list_tasks(TaskFilter {
        root_id: flow_id,
        ..default()
    });
}

fn acknowledge_deliveries(
    server: &Server,
    deliveries: &mut ReplyStream<ReceiveDeliveriesResponse>,
) {
    while let Some(message) = deliveries.next_message_within(Duration::ZERO) {
        for delivery in message.unwrap().deliveries {
            server.acknowledge_delivery(&delivery.id);
        }
    }
}

fn measure_resource_usage(server: &Server) -> ResourceUsage {
    let mut usage = server.count_table_rows();
    usage.retain(|table, _| !LEDGER_TABLES.contains(&table.as_str()));
    usage.insert(
        "memory, MiB".into(),
        server.process().read_memory_mib("VmRSS"),
    );
    usage.insert("files, MiB".into(), measure_store_bytes(server) / MIB);
    usage
}

fn measure_store_bytes(server: &Server) -> usize {
    if server.database_url.is_some() {
        // Autovacuum, which runs once a minute, bounds this size.
        let query = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class \
                     WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace";
        server.run_sql(query)[0].parse().unwrap()
    } else {
        let entries = fs::read_dir(server.path("data")).unwrap();
        entries
            .map(|entry| entry.unwrap().metadata().unwrap().len() as usize)
            .sum()
    }
}
