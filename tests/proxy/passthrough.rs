//! Requests and responses pass through unchanged, and the provider's counts reach the ledger.

use crate::fixture::*;

test_on_both_stores!(
    fn messages_call_passes_through_with_provider_key(store: Store) {
        let fixture = Fixture::start_with(store, ample_limits(), |command| command);
        let body = r#" { "tools": {"z": 1.50, "a": "\u00e9"}, "max_tokens" : 100, "model":"test-model" } "#;
        let api_key = format!("x-api-key: {}", fixture.lease.token);
        let headers = [
            api_key.as_str(),
            "anthropic-beta: a,b",
            "accept-encoding: gzip",
        ];
        let mut caller = Connection::send_request(
            fixture.proxy_address,
            "POST /v1/messages?beta=true",
            &headers,
            body,
        );

        let (request, provider) = fixture.accept_call();
        assert_eq!(request.start_line, "POST /v1/messages?beta=true HTTP/1.1");
        assert_eq!(request.body, body);
        assert_eq!(request.headers["x-api-key"], ANTHROPIC_KEY);
        assert_eq!(request.headers["anthropic-beta"], "a,b");
        assert_eq!(request.headers["accept-encoding"], "identity");
        let response_body = json!({"usage": token_usage(30, 7)}).to_string();
        provider.send_response(
            200,
            &["anthropic-ratelimit-tokens-remaining: 5"],
            &response_body,
        );

        let response = caller.read_message();
        assert_eq!(response.body, response_body);
        assert_eq!(
            response.headers["anthropic-ratelimit-tokens-remaining"],
            "5"
        );
        let usage = fixture.wait_for_usage(1);
        assert_exact_usage(&usage, 30, 7);
        assert_eq!(usage.provider, "anthropic");
        assert_eq!(usage.cost_micro_usd, Some(30 * 2 + 7 * 10));
    }
);

#[test]
fn stream_is_forwarded_before_it_ends() {
    let fixture = Fixture::start(ample_limits());
    let (caller, provider) = fixture.open_stream();
    finish_stream(caller, provider);
    assert_exact_usage(&fixture.wait_for_usage(1), 70, 300);
}

#[test]
fn cache_writes_are_counted_once_and_keep_their_ttl() {
    let fixture = Fixture::start(ample_limits());
    let initial_usage = json!({
        "input_tokens": 10, "output_tokens": 1, "cache_read_input_tokens": 500,
        "cache_creation_input_tokens": 300, "service_tier": "priority",
        "cache_creation": {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 200},
    });
    let final_usage = json!({
        "input_tokens": 40, "output_tokens": 9, "cache_read_input_tokens": null,
        "cache_creation_input_tokens": 300, "server_tool_use": {"web_search_requests": 2},
    });
    let events = format_events(&[
        json!({"type": "message_start", "message": {"usage": initial_usage}}),
        json!({"type": "ping"}),
        json!({"type": "message_delta", "usage": final_usage}),
    ])
    .replace('\n', "\r\n");
    let (_, received) = fixture.complete_stream(MESSAGES, &messages_request(100), &events);

    assert_eq!(received, events);
    let usage = fixture.wait_for_usage(1);
    assert_exact_usage(&usage, 40 + 500 + 300, 9);
    assert_eq!(usage.cache_read_tokens, 500);
    assert_eq!(usage.cache_write_tokens, 300);
    assert_eq!(usage.cache_write_1h_tokens, 200);
    assert_eq!(usage.web_search_requests, 2);
    assert_eq!(usage.service_tier, "priority");
    // A one-hour write costs twice the input price.
    assert_eq!(
        usage.cost_micro_usd,
        Some(40 * 2 + 500 + 100 * 3 + 200 * 4 + 9 * 10)
    );
}

#[test]
fn responses_call_gets_output_cap_and_reports_cached_input() {
    let fixture = Fixture::start(ample_limits());
    let counts = json!({"input_tokens": 100, "output_tokens": 20, "input_tokens_details": {"cached_tokens": 60}});
    let events = format_events(&[
        json!({"type": "response.created", "response": {"usage": null}}),
        json!({"type": "response.completed", "response": {"usage": counts}}),
    ]);
    let (request, received) = fixture.complete_stream(
        RESPONSES,
        &json!({"model": "test-model", "stream": true}),
        &events,
    );
    assert_eq!(request.start_line, "POST /openai/v1/responses HTTP/1.1");
    assert_eq!(
        request.headers["authorization"],
        format!("Bearer {OPENAI_KEY}")
    );
    assert_eq!(request.parse_json()["max_output_tokens"], 32_000);
    assert_eq!(received, events);
    assert_eq!(
        fixture.wait_for_usage(1).cost_micro_usd,
        Some(40 * 2 + 60 + 20 * 10)
    );

    for (index, path) in [RESPONSES, "/v1/responses/compact"].into_iter().enumerate() {
        fixture.complete_call(path, &json!({"model": "test-model"}), counts.clone());
        assert_exact_usage(&fixture.wait_for_usage(index + 2), 100, 20);
    }
}

#[test]
fn chat_usage_chunk_is_forwarded_only_if_caller_requested_it() {
    let fixture = Fixture::start(ample_limits());
    let counts = json!({"prompt_tokens": 11, "completion_tokens": 4});
    let content =
        format_events(&[json!({"choices": [{"delta": {"content": "é"}}], "usage": null})]);
    let usage_chunk = format_events(&[json!({"choices": [], "usage": counts})]);
    let events = format!("{content}{usage_chunk}data: [DONE]\n\n");
    let mut body = json!({"model": "test-model", "stream": true});

    let (request, received) = fixture.complete_stream(CHAT, &body, &events);
    assert_eq!(
        request.parse_json()["stream_options"]["include_usage"],
        true
    );
    assert_eq!(request.parse_json()["max_completion_tokens"], 16_384);
    assert_eq!(received, format!("{content}\ndata: [DONE]\n\n"));
    assert_exact_usage(&fixture.wait_for_usage(1), 11, 4);

    body["stream_options"] = json!({"include_usage": true});
    assert_eq!(fixture.complete_stream(CHAT, &body, &events).1, events);
    assert_exact_usage(&fixture.wait_for_usage(2), 11, 4);

    fixture.complete_call(CHAT, &messages_request(50), counts);
    assert_exact_usage(&fixture.wait_for_usage(3), 11, 4);
}

#[test]
fn reported_zero_is_not_replaced_by_estimate() {
    let fixture = Fixture::start(ample_limits());
    fixture.complete_call(MESSAGES, &messages_request(100), token_usage(0, 0));
    assert_exact_usage(&fixture.wait_for_usage(1), 0, 0);
}

#[test]
fn missing_usage_is_charged_as_estimate() {
    let fixture = Fixture::start(ample_limits());
    fixture.complete_call(MESSAGES, &messages_request(100), json!({}));
    let usage = fixture.wait_for_usage(1);
    assert_eq!(usage.accuracy(), UsageAccuracy::Estimated);
    assert_eq!(usage.output_tokens, 100);
}
