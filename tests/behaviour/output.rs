//! AppendOutput, ListOutput and FollowOutput.

use tonic::Code;

use crate::prelude::*;

const SHORT_RETENTION: &str = "[tasks]\nretention = '50ms'\nlost_retention = '50ms'";

/// Sizes vary, so that records are stored inline, in small chunks and in large ones.
fn create_texts(record_count: usize) -> Vec<String> {
    let to_text = |index: usize| format!("{index} \0{}", "語".repeat(index.pow(3) % 700));
    (0..record_count).map(to_text).collect()
}

fn collect_attempts(records: &[OutputRecord]) -> Vec<i32> {
    records.iter().map(|record| record.attempt).collect()
}

fn count_output_rows(server: &Server) -> usize {
    let row_counts = server.count_table_rows();
    row_counts["output_logs"] + row_counts["output_chunks"]
}

#[test]
fn invalid_chunks_are_rejected_and_store_nothing() {
    let server = Server::start(Store::Sqlite, "");
    let lease = server.create_running_task(default());
    let modify_chunk = |modify: fn(&mut OutputChunk)| {
        let mut chunk = output_chunk(0, &["a", "b"]);
        modify(&mut chunk);
        chunk
    };
    for (chunk, reason, field) in [
        (
            output_chunk(0, &["x".repeat(64 * KIB + 1)]),
            "TOO_LARGE",
            "text",
        ),
        (
            output_chunk(0, &vec!["x".repeat(64 * KIB); 16]),
            "TOO_LARGE",
            "records",
        ),
        (output_chunk(1, &["a"]), "INVALID_FIELD", "offset"),
        (output_chunk(-1, &["a"]), "INVALID_FIELD", "offset"),
        (
            modify_chunk(|chunk| chunk.writer_id.clear()),
            "INVALID_FIELD",
            "writer_id",
        ),
        (
            modify_chunk(|chunk| chunk.records[1].channel = 99),
            "INVALID_FIELD",
            "channel",
        ),
        (
            modify_chunk(|chunk| chunk.records[1].set_channel(OutputChannel::Gap)),
            "INVALID_FIELD",
            "channel",
        ),
        (
            modify_chunk(|chunk| chunk.records[1].tool_name = "x".repeat(513)),
            "TOO_LARGE",
            "tool_name",
        ),
    ] {
        let refusal = server.try_append_output(&lease, chunk.clone()).unwrap();
        assert_eq!(refusal.reason, reason);
        assert_contains(&refusal.message, field);
        let request = FinalizeRequest {
            output: Some(chunk),
            ..finalize_request(&lease, Succeeded)
        };
        server.assert_rejected(request, reason);
    }
    assert_eq!(server.list_output(lease.id()), []);

    let refusals = (0..17).map(|index| {
        let chunk = OutputChunk {
            writer_id: index.to_string(),
            ..output_chunk(0, &["a"])
        };
        server.try_append_output(&lease, chunk)
    });
    let reasons = Vec::from_iter(refusals.flatten().map(|refusal| refusal.reason));
    assert_eq!(reasons, ["TOO_LARGE"]);

    let records = server.list_output(lease.id());
    assert_eq!(records.len(), 16);
    let other_id = server.create_task(default()).id;
    let foreign_request = follow_output_request(&other_id, &records[0].cursor);
    server.assert_rejected(foreign_request, "CURSOR_EXPIRED");
    server.assert_rejected(follow_output_request(&other_id, "x"), "INVALID_FIELD");
}

#[test]
fn output_is_visible_to_exactly_the_readers_of_its_task() {
    let server = Server::start(Store::Sqlite, "");
    let parent = server.create_running_task(spec_with_owner("ann"));
    let lease = server.create_running_task(spec_with_parent(parent.id()));
    let sibling = server.create_running_task(spec_with_parent(parent.id()));
    server.append_output(&lease, 0, &["secret"]);

    let create_client =
        |name, role, owners, queues| server.create_scoped_credential(name, role, owners, queues);
    for (client, may_read) in [
        (create_client("ann", Role::Viewer, &["ann"], &[]), true),
        (create_client("bob", Role::Runtime, &["bob"], &[]), false),
        (
            create_client("worker", Role::Worker, &[], &["default"]),
            true,
        ),
        (create_client("other", Role::Worker, &[], &["other"]), false),
        (create_client("approver", Role::Approver, &[], &[]), false),
        (server.with_token(&parent.token), true),
        (server.with_token(&sibling.token), false),
    ] {
        let get_code = client
            .call(get_request(lease.id()))
            .err()
            .map(|status| status.code());
        assert_eq!(get_code.is_none(), may_read);
        let list_error = client.call(list_output_request(lease.id())).err();
        assert_eq!(list_error.map(|status| status.code()), get_code);
        let follow_error = client.call(follow_output_request(lease.id(), "")).err();
        assert_eq!(follow_error.map(|status| status.code()), get_code);
    }

    let parent_client = server.with_token(&parent.token);
    let refusal = parent_client.try_append_output(&lease, output_chunk(1, &["forged"]));
    assert_eq!(refusal.unwrap().reason, "NOT_ALLOWED");
    let mut stream = parent_client.open_stream(follow_output_request(lease.id(), ""));
    stream.read_records(1);
    server.finalize_task(&parent, Succeeded);
    server.append_output(&lease, 1, &["after the parent's lease"]);
    assert_reason(&stream.next_message().unwrap_err(), "LEASE_LOST");
}

#[test]
fn output_past_the_limit_keeps_its_start_and_end() {
    let server = Server::start(Store::Sqlite, "");
    let lease = server.create_running_task(default());
    let record_count = 15 * 75;
    let to_text = |index: usize| format!("{index:08}").repeat(8 * KIB);
    for offset in (0..record_count).step_by(15) {
        let texts = Vec::from_iter((offset..offset + 15).map(to_text));
        server.append_output(&lease, offset as i64, &texts);
    }

    let mut records = server.list_output(lease.id());
    let is_gap = |record: &OutputRecord| record.channel() == OutputChannel::Gap;
    let gap_index = records.iter().position(is_gap).unwrap();
    let gap = records.remove(gap_index);
    let dropped_count = record_count - records.len();
    assert_contains(&gap.text, &format!("{dropped_count} records were dropped"));
    assert_eq!(gap.attempt, 1);
    assert_eq!((gap_index, records.len()), (511, 1022));
    let expected_indexes = (0..gap_index).chain(gap_index + dropped_count..record_count);
    for (record, index) in records.iter().zip(expected_indexes) {
        assert!(record.text == to_text(index), "record {index}");
    }
    assert_eq!(server.count_table_rows()["output_chunks"], 1022);
}

#[test]
fn corrupt_output_blocks_neither_finalize_nor_pruning() {
    for table in ["output_logs", "output_chunks"] {
        let mut server = Server::start(Store::Sqlite, SHORT_RETENTION);
        let lease = server.create_running_task(default());
        server.append_output(&lease, 0, &create_texts(100));
        server.stop().expect_success();
        server.corrupt_rows(table, "true");
        server.start_process();
        server.assert_rejected(list_output_request(lease.id()), "DAMAGED");
        server.finalize_task(&lease, Succeeded);
        wait_until("pruning", || {
            (count_output_rows(&server) == 0).then_some(())
        });
    }
}

#[test]
fn follower_receives_output_appended_on_another_replica() {
    if !has_postgres() {
        return;
    }
    let server = Server::start(Store::Postgres, "");
    let replica = server.start_replica();
    let lease = server.create_running_task(default());
    let texts = create_texts(20);
    let request = follow_output_request(lease.id(), "");
    let mut streams = [&server, &replica].map(|server| server.subscribe(request.clone()));
    for (index, text) in texts.iter().enumerate() {
        [&server, &replica][index % 2].append_output(&lease, index as i64, &[text]);
        for stream in &mut streams {
            assert_eq!(collect_texts(&stream.read_records(1)), [text]);
        }
    }
    server.finalize_task(&lease, Succeeded);
    assert_eq!(streams[1].read_remaining_records(), []);
}

test_on_both_stores!(
    fn overlapping_appends_store_each_record_once(store: Store) {
        let server = Server::start(store, "");
        let lease = server.create_running_task(default());
        let cursor = server.call_ok(ListRequest::default()).cursor;
        let texts = create_texts(400);
        for range in [0..1, 0..3, 3..4, 1..2, 2..300, 300..301, 250..390] {
            server.append_output(&lease, range.start as i64, &texts[range]);
        }
        assert_eq!(server.call_ok(ListRequest::default()).cursor, cursor);
        let finalize = FinalizeRequest {
            output: Some(output_chunk(380, &texts[380..])),
            ..finalize_request(&lease, Succeeded)
        };
        server.call_ok(finalize.clone());
        server.call_ok(finalize);

        let records = server.list_output_pages(ListOutputRequest {
            page_size: 37,
            ..list_output_request(lease.id())
        });
        assert_eq!(collect_texts(&records), texts);
        assert!(records.iter().all(|record| record.time.is_some()));
        let mut reversed_records = server.list_output_pages(ListOutputRequest {
            page_size: 37,
            newest_first: true,
            ..list_output_request(lease.id())
        });
        reversed_records.reverse();
        assert_eq!(reversed_records, records);
        let refusal = server.try_append_output(&lease, output_chunk(400, &["late"]));
        assert_eq!(refusal.unwrap().reason, "LEASE_LOST");
    }

    fn reconnecting_follower_sees_each_record_once_with_its_attempt(store: Store) {
        let mut server = Server::start(store, "");
        let id = server.create_task(spec_with_attempts(2)).id;
        let mut stream = server.subscribe(follow_output_request(&id, ""));
        let first_lease = server.start_task(&id);
        server.append_output(&first_lease, 0, &["a", "b"]);
        let mut records = stream.read_records(2);
        records.truncate(1);

        server.restart();
        let mut stream = server.subscribe(follow_output_request(&id, &records[0].cursor));
        let mut first_attempt_stream = server.subscribe(FollowOutputRequest {
            attempt: 1,
            ..follow_output_request(&id, "")
        });
        server.call_ok(PauseRequest {
            output: Some(output_chunk(0, &["a", "b", "c"])),
            ..worker_pause_request(&first_lease, PauseReason::NeedsInput)
        });
        server.resume_task(&id, "");
        let second_lease = server.claim_task("default");
        server.append_output(&second_lease, 0, &["d"]);
        let refusal = server.try_append_output(&first_lease, output_chunk(3, &["stale"]));
        assert_eq!(refusal.unwrap().reason, "LEASE_LOST");
        let first_attempt_records = first_attempt_stream.read_remaining_records();
        assert_eq!(collect_texts(&first_attempt_records), ["a", "b", "c"]);
        server.finalize_task(&second_lease, Succeeded);

        records.extend(stream.read_remaining_records());
        assert_eq!(stream.wait_for_end().code(), Code::Ok);
        assert_eq!(collect_texts(&records), ["a", "b", "c", "d"]);
        assert_eq!(collect_attempts(&records), [1, 1, 1, 2]);
        let request = ListOutputRequest {
            attempt: 2,
            ..list_output_request(&id)
        };
        assert_eq!(server.list_output_pages(request), records[3..]);
    }

    fn lost_attempt_may_append_until_another_starts(store: Store) {
        let server = Server::start(store, "");
        let id = server.create_task(default()).id;
        let lease = server.start_and_expire_lease(&id);
        server.append_output(&lease, 0, &["late"]);
        server.call_ok(retry_request(&id));
        server.claim_task("default");
        let refusal = server.try_append_output(&lease, output_chunk(1, &["fenced"]));
        assert_eq!(refusal.unwrap().reason, "LEASE_LOST");
        assert_eq!(collect_texts(&server.list_output(&id)), ["late"]);
    }

    fn output_is_pruned_with_its_task(store: Store) {
        let server = Server::start(store, SHORT_RETENTION);
        let short_lease = server.create_running_task(default());
        let long_lease = server.create_running_task(spec_with_parent(short_lease.id()));
        server.append_output(&short_lease, 0, &["short"]);
        for offset in 0..40 {
            server.append_output(&long_lease, offset, &["x".repeat(2 * KIB)]);
        }
        assert_eq!(count_output_rows(&server), 42);
        server.finalize_task(&long_lease, Succeeded);
        server.finalize_task(&short_lease, Succeeded);
        wait_until("pruning", || {
            (count_output_rows(&server) == 0).then_some(())
        });
        server.assert_rejected(list_output_request(long_lease.id()), "NOT_FOUND");
    }
);
