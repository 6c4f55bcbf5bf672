//! The Prometheus endpoint.

use std::collections::BTreeSet;

use crate::{http::ProbedServer, prelude::*};

fn format_depth_series(queue: &str, status: &str) -> String {
    format!(r#"tasklease_queue_depth{{queue="{queue}",status="{status}"}}"#)
}

fn format_age_series(queue: &str) -> String {
    format!(r#"tasklease_queue_age_seconds{{queue="{queue}"}}"#)
}

fn usage_with_model(model: &str) -> Usage {
    Usage {
        provider: "acme".into(),
        model: model.into(),
        input_tokens: 1000,
        output_tokens: 50,
        ..default()
    }
}

fn every_second_schedule_request() -> ScheduleSetRequest {
    let target = Some(schedule::Target::Task(spec_with_queue("cron")));
    let schedule = Schedule {
        name: "often".into(),
        expression: "* * * * * *".into(),
        target,
        ..default()
    };
    ScheduleSetRequest {
        schedule: Some(schedule),
    }
}

test_on_both_stores!(
    fn gauges_report_state_of_each_queue(store: Store) {
        let server = ProbedServer::start(store, "");
        let queued_ids = server.create_tasks(&spec_with_queue("build"), 3);
        server.create_task_in_status(Running, spec_with_queue("build"));
        server.create_task(TaskSpec {
            not_before: timestamp_after_ms(HOUR_MS),
            ..spec_with_queue("later")
        });
        server.call_ok(QueuePauseRequest {
            queue: "suspended".into(),
            paused: true,
        });

        server.wait_for_metric(r#"tasklease_queue_paused{queue="suspended"}"#, 1.);
        assert_eq!(
            server.get_metric(&format_depth_series("build", "queued")),
            Some(3.)
        );
        assert_eq!(
            server.get_metric(&format_depth_series("build", "running")),
            Some(1.)
        );
        assert!(server.get_metric(&format_age_series("build")).unwrap() > 0.);
        // A task that is not due yet must not trigger an alert on the queue age.
        assert_eq!(
            server.get_metric(&format_depth_series("later", "queued")),
            Some(1.)
        );
        assert_eq!(server.get_metric(&format_age_series("later")), Some(0.));

        for id in &queued_ids {
            server.cancel_task(id);
        }
        server.wait_for_metric(&format_age_series("build"), 0.);
        server.call_ok(QueuePauseRequest {
            queue: "suspended".into(),
            paused: false,
        });
        wait_until("the idle queue to be omitted", || {
            (!server.scrape_metrics().contains(r#""suspended""#)).then_some(())
        });
    }
);

#[test]
fn counters_include_only_committed_changes() {
    let server = ProbedServer::start(Store::Sqlite, "");
    assert_eq!(server.get_metric("tasklease_lease_lapses_total"), Some(0.));
    server.create_task_in_status(Lost, default());
    let succeeded_id = server.create_task_in_status(Succeeded, spec_with_owner("ann"));
    let partly_invalid_tasks = vec![default(), spec_with_parent("nothing")];
    server
        .call(BatchCreateQueuedRequest {
            tasks: partly_invalid_tasks,
        })
        .unwrap_err();
    server.assert_rejected(get_request("nothing"), "NOT_FOUND");
    server.wait_for_metric("tasklease_deliveries_pending", 1.);
    let status = DeliveryStatus::Delivered.into();
    server.call_ok(SetDeliveryStatusRequest {
        task: task_ref(&succeeded_id),
        status,
        ..default()
    });

    for (series, expected) in [
        ("tasklease_tasks_created_total", 2.),
        (r#"tasklease_tasks_ended_total{status="lost"}"#, 1.),
        (r#"tasklease_tasks_ended_total{status="succeeded"}"#, 1.),
        ("tasklease_lease_lapses_total", 1.),
        (
            r#"tasklease_deliveries_settled_total{status="delivered"}"#,
            1.,
        ),
        ("tasklease_delivery_lag_seconds_count", 1.),
        (
            r#"tasklease_rpc_duration_seconds_count{code="NOT_FOUND",method="Get"}"#,
            1.,
        ),
        (
            r#"tasklease_rpc_duration_seconds_count{code="OK",method="Start"}"#,
            2.,
        ),
    ] {
        assert_eq!(server.get_metric(series), Some(expected), "{series}");
    }
    for series in [
        "tasklease_delivery_lag_seconds_sum",
        "tasklease_commit_duration_seconds_sum",
        "tasklease_batch_size_sum",
    ] {
        assert!(server.get_metric(series).unwrap() > 0., "{series}");
    }
}

#[test]
fn usage_counters_count_each_recorded_call_once() {
    let server = ProbedServer::start(
        Store::Sqlite,
        "[prices.big]\ninput = 200.0\noutput = 1000.0",
    );
    let lease = server.create_running_task(TaskSpec {
        agent_id: "default".into(),
        ..default()
    });
    for _ in 0..2 {
        server.call_ok(usage_report_request(
            &lease,
            Usage {
                call_id: "same".into(),
                ..usage_with_model("big")
            },
        ));
    }
    server.call_ok(usage_report_request(&lease, usage_with_model("unlisted")));
    let usage = vec![
        usage_with_model("big"),
        Usage {
            input_tokens: -1,
            ..default()
        },
    ];
    server.assert_rejected(
        UsageReportRequest {
            usage,
            ..usage_report_request(&lease, default())
        },
        "INVALID_FIELD",
    );

    let format_labels = |model| {
        format!(
            r#"gen_ai_agent_name="default",gen_ai_provider_name="acme",gen_ai_request_model="{model}""#
        )
    };
    for (series, expected) in [
        (
            format!(
                r#"tasklease_usage_tokens_total{{{},gen_ai_token_type="input"}}"#,
                format_labels("big")
            ),
            1000.,
        ),
        (
            format!(
                r#"tasklease_usage_tokens_total{{{},gen_ai_token_type="output"}}"#,
                format_labels("big")
            ),
            50.,
        ),
        (
            format!("tasklease_usage_cost_usd_total{{{}}}", format_labels("big")),
            0.25,
        ),
        (
            format!(
                "tasklease_usage_unpriced_calls_total{{{}}}",
                format_labels("unlisted")
            ),
            1.,
        ),
    ] {
        assert_eq!(
            server.get_metric(&series),
            Some(expected),
            "{series} in\n{}",
            server.scrape_metrics()
        );
    }
}

#[test]
fn labels_have_bounded_cardinality_and_omit_free_text() {
    let server = ProbedServer::start(Store::Sqlite, "");
    let private_spec = TaskSpec {
        label: "private".into(),
        run_id: "private".into(),
        input: "private".into(),
        ..spec_with_owner("private")
    };
    let lease = server.create_running_task(TaskSpec {
        queue: "a private \"queue\"".into(),
        ..private_spec
    });
    let models = (0..300).map(|index| format!("model-{index}"));
    let usage = ["a private model".into()]
        .into_iter()
        .chain(models)
        .map(|model| usage_with_model(&model))
        .collect();
    server.call_ok(UsageReportRequest {
        usage,
        ..usage_report_request(&lease, default())
    });
    server
        .call_raw("/tasklease.v1.TaskService/private", Vec::new())
        .unwrap_err();
    server.call_ok(BatchCreateQueuedRequest {
        tasks: (0..300)
            .map(|index| spec_with_queue(&format!("q{index}")))
            .collect(),
    });

    // The invalid name sorts first, so `(other)` uses one of the 100 label values.
    server.wait_for_metric(&format_depth_series("(other)", "queued"), 201.);
    let text = server.scrape_metrics();
    let count_series = |name| text.lines().filter(|line| line.starts_with(name)).count();
    assert_eq!(count_series("tasklease_queue_age_seconds"), 100);
    assert_eq!(count_series("tasklease_usage_unpriced_calls_total"), 101);
    assert!(!text.contains("private"), "{text}");
    assert!(
        text.lines()
            .all(|line| line.starts_with('#') || line.starts_with("tasklease_"))
    );
}

#[test]
fn docs_list_every_metric_and_alerts_use_only_existing_metrics() {
    let server = ProbedServer::start(Store::Sqlite, "");
    server.call_ok(every_second_schedule_request());
    let lease = server.create_running_task(spec_with_owner("ann"));
    let usage = [UsageAccuracy::Estimated, UsageAccuracy::Unknown].map(|accuracy| Usage {
        accuracy: accuracy.into(),
        ..new_usage("", 1)
    });
    server.call_ok(FinalizeRequest {
        usage: usage.into(),
        ..finalize_request(&lease, Succeeded)
    });
    let status = DeliveryStatus::Delivered.into();
    server.call_ok(SetDeliveryStatusRequest {
        task: task_ref(lease.id()),
        status,
        ..default()
    });
    server.wait_for_metric(&format_depth_series("cron", "queued"), 1.);
    wait_until("a cron tick", || {
        server.get_metric("tasklease_cron_tick_duration_seconds_count")
    });
    assert!(server.get_metric("tasklease_cron_lag_seconds_sum").unwrap() > 0.);

    let served_names = extract_metric_names(&server.scrape_metrics());
    assert_eq!(
        extract_metric_names(include_str!("../../docs/telemetry.md")),
        served_names
    );
    let alert_names = extract_metric_names(include_str!("../../deploy/alerts.yaml"));
    assert_eq!(alert_names.difference(&served_names).next(), None);
}

fn extract_metric_names(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let to_family_name = |name: &str| {
        ["_bucket", "_count", "_sum"]
            .iter()
            .find_map(|suffix| name.strip_suffix(suffix))
            .unwrap_or(name)
            .to_owned()
    };
    words
        .filter(|word| word.starts_with("tasklease_"))
        .map(to_family_name)
        .collect()
}
