//! SummarizeUsage.

use crate::prelude::*;

fn report_usage(server: &Server, lease: &Lease, model: &str, input_tokens: i64) {
    let usage = Usage {
        model: model.into(),
        ..new_usage("", input_tokens)
    };
    server.call_ok(usage_report_request(lease, usage));
}

fn summary_request(grouping: UsageGrouping) -> SummarizeUsageRequest {
    SummarizeUsageRequest {
        group_by: grouping.into(),
        ..default()
    }
}

/// Returns `KEY=INPUT_TOKENS` for the groups of every page.
fn list_groups(client: &TestClient, mut request: SummarizeUsageRequest) -> Vec<String> {
    let mut groups = Vec::new();
    loop {
        let page = client.call_ok(request.clone());
        for UsageGroup { key, totals } in page.groups {
            groups.push(format!("{key}={}", totals.unwrap().input_tokens));
        }
        if page.next_page_token.is_empty() {
            return groups;
        }
        request.page_token = page.next_page_token;
    }
}

test_on_both_stores!(
    fn usage_is_grouped_and_filtered(store: Store) {
        let server = Server::start(store, AGENTS_CONFIG);
        let root = server.create_running_task(TaskSpec {
            label: "nightly".into(),
            labels: to_string_map(&[("team", "red"), ("site", "eu")]),
            agent_id: "coder".into(),
            ..spec_with_owner("ann")
        });
        let child = server.create_running_task(TaskSpec {
            label: "part".into(),
            labels: to_string_map(&[("team", "blue")]),
            ..spec_with_parent(root.id())
        });
        let other = server.create_running_task(spec_with_owner("bob"));
        report_usage(&server, &root, "a", 1);
        report_usage(&server, &child, "b", 2);
        report_usage(&server, &other, "a", 4);
        report_usage(&server, &other, "free", 0);
        let records = server.call_ok(UsageListRequest::default()).records;

        let by_tag = |key: &str| SummarizeUsageRequest {
            label_key: key.into(),
            ..summary_request(UsageGrouping::Label)
        };
        let in_range = |since, until| SummarizeUsageRequest {
            since,
            until,
            ..default()
        };
        for (request, expected_groups) in [
            (default(), ["a=5", "b=2"]),
            (summary_request(UsageGrouping::Owner), ["ann=3", "bob=4"]),
            (summary_request(UsageGrouping::Agent), ["=4", "coder=3"]),
            (summary_request(UsageGrouping::Label), ["=4", "nightly=3"]),
            (by_tag("site"), ["=4", "eu=3"]),
            (in_range(None, records[2].time), ["a=1", "b=2"]),
            (in_range(records[1].time, None), ["a=4", "b=2"]),
        ] {
            assert_eq!(list_groups(&server, request), expected_groups);
        }
        assert_eq!(
            list_groups(&server, summary_request(UsageGrouping::Root)),
            [format!("{}=3", root.id()), format!("{}=4", other.id())]
        );
        let viewer = server.create_scoped_credential("ann", Role::Viewer, &["ann"], &[]);
        assert_eq!(list_groups(&viewer, by_tag("team")), ["blue=2", "red=1"]);
    }

    fn pages_have_complete_groups_across_scans(store: Store) {
        let server = Server::start(store, "");
        let lease = server.create_running_task(default());
        let usage: Vec<_> = (0..1000)
            .map(|index| Usage {
                model: (4 - index % 5).to_string(),
                ..new_usage("", 1)
            })
            .collect();
        for _ in 0..5 {
            server.call_ok(UsageReportRequest {
                usage: usage.clone(),
                ..usage_report_request(&lease, default())
            });
        }
        let request = SummarizeUsageRequest {
            page_size: 2,
            ..default()
        };
        let first_page = server.call_ok(request.clone());
        assert_eq!(first_page.groups.len(), 2);
        assert_eq!(first_page.total.unwrap().calls, 5000);
        assert_eq!(
            list_groups(&server, request),
            ["0=1000", "1=1000", "2=1000", "3=1000", "4=1000"]
        );
    }
);

#[test]
fn invalid_summary_request_is_rejected() {
    let server = Server::start(Store::Sqlite, "");
    let changes: [fn(&mut SummarizeUsageRequest); 4] = [
        |request| request.time_zone = "Mars/Olympus".into(),
        |request| request.label_key = "team".into(),
        |request| request.group_by = 99,
        |request| request.page_size = -1,
    ];
    for apply_change in changes {
        let mut request = SummarizeUsageRequest::default();
        apply_change(&mut request);
        server.assert_rejected(request, "INVALID_FIELD");
    }
}
