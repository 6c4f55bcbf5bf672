//! Fuzzes the event parsers. Any input must produce a result and usage that the server accepts.

use fastrand::Rng;
use serde_json::{Value, json};

use super::event::testing::sum_tokens;
use super::*;
use crate::proto::{Budget, Lease, Limits, TaskStatus, Usage};

struct Fixture {
    format: OutputFormat,
    events: Vec<Value>,
    expected_result: &'static str,
    expected_tokens: i64,
}

fn create_fixtures() -> [Fixture; 2] {
    [
        Fixture {
            format: OutputFormat::Claude,
            events: claude::tests::create_transcript(),
            expected_result: "Done.",
            expected_tokens: 287,
        },
        Fixture {
            format: OutputFormat::Codex,
            events: codex::tests::create_transcript(),
            expected_result: "Last.",
            expected_tokens: 107,
        },
    ]
}

fn generate_invalid_value(rng: &mut Rng) -> Value {
    let values = [
        json!(null),
        json!(true),
        json!(-1),
        json!(i64::MAX),
        json!(u64::MAX),
        json!(1e308),
        json!(""),
        json!("result"),
        json!("語\u{0}\u{1b}[2J"),
        json!([[], {}]),
        json!({"type": {}}),
    ];
    values[rng.usize(..values.len())].clone()
}

fn corrupt_value(value: &mut Value, rng: &mut Rng) {
    if rng.u8(..25) == 0 {
        *value = generate_invalid_value(rng);
    } else if let Value::Object(fields) = value {
        for field in fields.values_mut() {
            corrupt_value(field, rng);
        }
    } else if let Value::Array(elements) = value {
        for element in elements {
            corrupt_value(element, rng);
        }
    }
}

/// Parses `stdout` with a random chunk size, and randomly with or without a cost limit.
fn parse_stdout(format: OutputFormat, stdout: &[u8], rng: &mut Rng) -> (Ending, Vec<Usage>) {
    let remaining = Limits {
        cost_micro_usd: rng.bool().then_some(1),
        ..Limits::default()
    };
    let lease = Lease {
        budget: Some(Budget {
            remaining: Some(remaining),
            ..Budget::default()
        }),
        ..Lease::default()
    };
    let job = Job::new(
        lease,
        crate::worker::job::create_test_client(),
        Instant::now(),
    );
    let mut output = OutputCollector::new(format, job.clone(), "m".into(), None);
    for chunk in stdout.chunks(rng.usize(1..200)) {
        output.push_chunk(Pipe::Stdout, chunk);
    }
    let ending = output.into_ending(CommandExit::Code(0));
    (ending, job.get_pending_usage())
}

fn encode_lines(events: &[Value]) -> Vec<u8> {
    let lines: Vec<_> = events.iter().map(Value::to_string).collect();
    lines.join("\n").into_bytes()
}

#[test]
fn corrupt_streams_produce_valid_endings_and_usage() {
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        for fixture in create_fixtures() {
            let mut events: Vec<_> = (0..12)
                .map(|_| fixture.events[rng.usize(..fixture.events.len())].clone())
                .collect();
            for event in &mut events {
                corrupt_value(event, rng);
            }
            let mut stdout = encode_lines(&events);
            for _ in 0..rng.usize(..4) {
                let index = rng.usize(..stdout.len());
                stdout[index] = rng.u8(..);
            }

            let (ending, records) = parse_stdout(fixture.format, &stdout, rng);
            let has_failed = ending.status == TaskStatus::Failed;
            assert_eq!(has_failed, !ending.error.is_empty(), "seed {seed}");
            for usage in records {
                assert!(usage.output_tokens >= 0, "seed {seed}");
                assert!(usage.cache_read_tokens >= 0, "seed {seed}");
                assert!(usage.cache_write_tokens >= 0, "seed {seed}");
                assert!(usage.cost_micro_usd.unwrap_or(0) >= 0, "seed {seed}");
                let cached_tokens = usage.cache_read_tokens + usage.cache_write_tokens;
                assert!(usage.input_tokens >= cached_tokens, "seed {seed}");
            }
        }
    }
}

#[test]
fn invalid_lines_and_chunk_size_do_not_change_result_or_usage() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        for fixture in create_fixtures() {
            let mut events = fixture.events;
            for _ in 0..3 {
                let index = rng.usize(..=events.len());
                events.insert(index, generate_invalid_value(rng));
            }
            let stdout = [b"a warning \xff\r\n", encode_lines(&events).as_slice()].concat();

            let (ending, records) = parse_stdout(fixture.format, &stdout, rng);
            assert_eq!(
                ending,
                Ending::success(fixture.expected_result),
                "seed {seed}"
            );
            assert_eq!(sum_tokens(&records), fixture.expected_tokens, "seed {seed}");
        }
    }
}

#[test]
fn stream_truncated_before_final_event_is_a_failure() {
    for fixture in create_fixtures() {
        let stdout = encode_lines(&fixture.events[..4]);
        for length in 0..stdout.len() {
            let rng = &mut Rng::with_seed(0);
            let (ending, _) = parse_stdout(fixture.format, &stdout[..length], rng);
            assert_eq!(ending.status, TaskStatus::Failed);
        }
    }
}
