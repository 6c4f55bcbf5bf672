//! Senders that share a Slack webhook's cursor, while they crash, stall and fail.

use std::collections::BTreeSet;

use handlers::webhook::{EventLease, advance_cursor, defer_event, lease_event, open_cursor};

use crate::{default_periods::start_service, prelude::*};

const NAME: &str = "slack";
const EVENT_COUNT: u64 = 12;
const LEASE_TTL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
struct Sender {
    /// The next event to send.
    position: Id,
    /// Set while a request is in progress.
    attempt: Option<u32>,
}

#[test]
fn each_event_is_sent_in_order_and_never_after_its_success_is_recorded() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let service = start_service();
        let start_sender = || Sender {
            position: service.write(|tx| open_cursor(tx, NAME)).unwrap().next(),
            attempt: None,
        };
        let mut senders = [start_sender(); 3];
        let first_position = senders[0].position;
        let mut accepted = BTreeSet::new();
        let mut recorded = BTreeSet::new();
        let mut last_grant = None;
        while (recorded.len() as u64) < EVENT_COUNT {
            let sender = &mut senders[rng.usize(..3)];
            let position = sender.position;
            match (rng.u8(..10), sender.attempt) {
                (0, _) => service.advance_clock(SECOND * rng.u32(..8)),
                (1, attempt) => {
                    // The receiver accepts the request, but the sender crashes.
                    accepted.extend(attempt.map(|_| position));
                    *sender = start_sender();
                }
                (2..5, Some(attempt)) => {
                    let defer = move |tx: &mut _| defer_event(tx, NAME, position, attempt, SECOND);
                    service.write(defer).unwrap();
                    sender.attempt = None;
                    last_grant.take_if(|(grant, _)| *grant == (position, attempt));
                }
                (_, Some(_)) => {
                    accepted.insert(position);
                    let advance = move |tx: &mut _| advance_cursor(tx, NAME, position);
                    service.write(advance).unwrap();
                    recorded.insert(position);
                    sender.attempt = None;
                }
                (_, None) => {
                    let lease = move |tx: &mut _| lease_event(tx, NAME, position, LEASE_TTL);
                    match service.write(lease).unwrap() {
                        EventLease::Granted { attempt } => {
                            assert!(!recorded.contains(&position), "seed {seed}");
                            let sent_count = accepted.range(..position).count() as u64;
                            assert_eq!(first_position.offset(sent_count), position, "seed {seed}");
                            if let Some(((leased_position, _), time)) = last_grant
                                && leased_position == position
                            {
                                assert!(service.now() - time >= LEASE_TTL, "seed {seed}");
                            }
                            last_grant = Some(((position, attempt), service.now()));
                            sender.attempt = Some(attempt);
                        }
                        EventLease::AlreadySent => {
                            assert!(accepted.contains(&position), "seed {seed}");
                            sender.position = position.next();
                        }
                        EventLease::Unavailable(_) => {}
                    }
                }
            }
        }
    }
}
