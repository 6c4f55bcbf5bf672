//! Reservations keep calls within a limit, without blocking those that fit.

use test_support::fixtures::token_limits;

use crate::fixture::*;

test_on_both_stores!(
    fn concurrent_calls_do_not_exceed_limit(store: Store) {
        // Three calls fit, and the remainder is less than the minimum output cap.
        let fixture = Fixture::start_with(store, token_limits(3200), |command| command);
        let mut callers: Vec<_> = (0..12)
            .map(|_| fixture.send_call(MESSAGES, &messages_request(1000)))
            .collect();
        let admitted: Vec<_> = (0..3).map(|_| fixture.accept_call().1).collect();
        for provider in admitted {
            provider.send_response(
                200,
                &[],
                &json!({"usage": token_usage(10, 1000)}).to_string(),
            );
        }

        let mut statuses: Vec<_> = callers
            .iter_mut()
            .map(|caller| caller.read_message().get_status())
            .collect();
        statuses.sort_unstable();
        assert_eq!(statuses, [&[200; 3][..], &[429; 9]].concat());
        fixture.assert_no_pending_call();
        fixture.wait_for_usage(3);
        assert_eq!(fixture.get_budget().used.unwrap().tokens, 3030);
    }
);

#[test]
fn calls_wait_for_worst_case_reservations_and_keep_their_cap() {
    // Each call reserves $10 of $25.
    let fixture = Fixture::start(cost_limits(25_000_000));
    let callers: Vec<_> = (0..8)
        .map(|_| fixture.send_call(MESSAGES, &messages_request(1_000_000)))
        .collect();
    for _ in &callers {
        let (request, provider) = fixture.accept_call();
        assert_eq!(request.parse_json()["max_tokens"], 1_000_000);
        provider.send_response(200, &[], &json!({"usage": token_usage(10, 10)}).to_string());
    }
    for mut caller in callers {
        assert_eq!(caller.read_message().get_status(), 200);
    }
    fixture.wait_for_usage(8);
    assert_eq!(fixture.get_reserved(), Amount::default());
}

#[test]
fn output_cap_and_thinking_budget_are_lowered_to_remainder() {
    let fixture = Fixture::start(token_limits(5000));
    let body = r#"{"thinking": {"budget_tokens":31999}, "z": {"b":1, "a":2}, "max_tokens": 32000, "model": "test-model"}"#;
    let _caller = fixture.send_request("POST /v1/messages", &[], body);
    let (request, _provider) = fixture.accept_call();

    let cap = request.parse_json()["max_tokens"].as_i64().unwrap();
    assert!((4900..5000).contains(&cap), "{cap}");
    assert_contains(&request.body, r#", "z": {"b":1, "a":2}, "#);
    assert_eq!(request.parse_json()["thinking"]["budget_tokens"], cap - 1);
    assert_eq!(fixture.get_reserved().tokens, 5000);
}

#[test]
fn output_cap_is_divided_among_choices() {
    let fixture = Fixture::start(token_limits(5000));
    let _caller = fixture.send_call(
        CHAT,
        &json!({"model": "test-model", "n": 4, "max_tokens": 4000}),
    );
    let cap = fixture.accept_call().0.parse_json()["max_tokens"]
        .as_i64()
        .unwrap();
    assert!((1200..1250).contains(&cap), "{cap}");
}

#[test]
fn exhausted_limit_is_rejected_in_callers_dialect() {
    let fixture = Fixture::start(token_limits(50));
    let send_call = |path| fixture.send_call(path, &messages_request(1000));
    assert_eq!(
        assert_denied(send_call(MESSAGES), "BUDGET_EXHAUSTED")["type"],
        "rate_limit_error"
    );
    for path in [RESPONSES, CHAT] {
        assert_eq!(
            assert_denied(send_call(path), "BUDGET_EXHAUSTED")["code"],
            "insufficient_quota"
        );
    }
    fixture.assert_no_pending_call();
}

#[test]
fn unpriced_model_is_rejected_under_cost_limit() {
    let fixture = Fixture::start(ample_limits());
    assert_denied(
        fixture.send_call(RESPONSES, &json!({"model": "unlisted"})),
        "MODEL_UNPRICED",
    );
    fixture.assert_no_pending_call();
}

/// Returns what a call with `content` and one output token reserves, then completes the call.
fn measure_reservation(fixture: &Fixture, content: Value, actual_input_tokens: i64) -> Amount {
    let _caller = fixture.send_call(
        MESSAGES,
        &json!({"model": "test-model", "max_tokens": 1, "messages": content}),
    );
    let (_, provider) = fixture.accept_call();
    let reserved = fixture.get_reserved();
    provider.send_response(
        200,
        &[],
        &json!({"usage": token_usage(actual_input_tokens, 1)}).to_string(),
    );
    wait_until("the report", || {
        (fixture.get_reserved().tokens == 0).then_some(())
    });
    reserved
}

#[test]
fn long_context_is_reserved_at_its_price_tier() {
    let fixture = Fixture::start(ample_limits());
    let body =
        json!({"model": "claude-sonnet-4-5", "max_tokens": 2, "system": "word ".repeat(150_000)});
    let _caller = fixture.send_call(MESSAGES, &body);
    let (_, _provider) = fixture.accept_call();
    // Above 200,000 input tokens, the bundled prices rise from $3 and $15 to $6 and $22.50.
    let reserved = fixture.get_reserved();
    assert_eq!(reserved.cost_micro_usd, (reserved.tokens - 2) * 6 + 45);
}

#[test]
fn input_estimate_follows_request_size_and_earlier_calls() {
    let fixture = Fixture::start(ample_limits());
    let content = json!("word ".repeat(180_000));
    let initial_tokens = measure_reservation(&fixture, content.clone(), 400_000).tokens;
    assert!(
        (300_000..301_000).contains(&initial_tokens),
        "{initial_tokens}"
    );
    let corrected_tokens = measure_reservation(&fixture, content, 400_000).tokens;
    assert!(
        (400_000..430_000).contains(&corrected_tokens),
        "{corrected_tokens}"
    );
}

#[test]
fn image_is_not_estimated_by_its_size() {
    let fixture = Fixture::start(ample_limits());
    let image = json!({"data": format!("iVBORw0KGgo{}", "A".repeat(1 << 20))});
    let tokens = measure_reservation(&fixture, image, 1500).tokens;
    assert!((5000..5100).contains(&tokens), "{tokens}");
}

#[test]
fn cacheable_input_is_reserved_at_cache_write_price() {
    let fixture = Fixture::start(ample_limits());
    let reserved = measure_reservation(&fixture, json!({"cache_control": {}}), 20);
    assert_eq!(reserved.cost_micro_usd, (reserved.tokens - 1) * 3 + 10);
}
