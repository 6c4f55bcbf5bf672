//! Calls every RPC with a lease token, and with each role: unlimited, with an owner limit, and with a queue limit.

use std::collections::BTreeSet;

use prost_reflect::DynamicMessage;
use test_support::rpc_table::{
    FIXTURE_OWNERS, FIXTURE_QUEUES, LimitEffect, RPC_CASES, RpcFixture, find_method,
    get_limit_effect,
};

use crate::prelude::*;

/// Callers by their role code in `RPC_CASES`. `M` is a model, which has only a lease token.
const ROLES: [(char, Option<Role>); 6] = [
    ('O', Some(Role::Operator)),
    ('R', Some(Role::Runtime)),
    ('W', Some(Role::Worker)),
    ('A', Some(Role::Approver)),
    ('V', Some(Role::Viewer)),
    ('M', None),
];

#[test]
fn every_rpc_has_permission_case() {
    let case_names: BTreeSet<_> = RPC_CASES.iter().map(|(name, ..)| *name).collect();
    assert_eq!(
        case_names,
        TestClient::list_methods()
            .iter()
            .map(|method| method.name())
            .collect()
    );
}

/// The roles that a token with a limit may have.
fn list_limitable_roles() -> &'static [(char, Option<Role>)] {
    &ROLES[1..5]
}

#[derive(Clone, Copy, Debug)]
struct TokenLimits {
    owner_keys: &'static [&'static str],
    queues: &'static [&'static str],
}

impl TokenLimits {
    const NONE: Self = Self {
        owner_keys: &[],
        queues: &[],
    };
    const BETA_OWNERS: Self = Self {
        owner_keys: &["beta:*"],
        queues: &[],
    };
    const BETA_QUEUE: Self = Self {
        owner_keys: &[],
        queues: &["beta"],
    };

    fn create_client(self, server: &Server, role: Role) -> TestClient {
        let name = format!("name-{}", fastrand::u64(..));
        server.create_scoped_credential(&name, role, self.owner_keys, self.queues)
    }
}

/// Whether the token's limits match the objects of the requests.
#[derive(Clone, Copy, PartialEq)]
enum Objects {
    WithinLimits,
    OutsideLimits,
}

/// A task that matches both `BETA_OWNERS` and `BETA_QUEUE`.
fn beta_spec() -> TaskSpec {
    TaskSpec {
        queue: "beta".into(),
        ..spec_with_owner("beta:ann")
    }
}

/// Each limit, with a task that differs from [`beta_spec`] only in the limited attribute.
fn list_excluded_specs() -> [(TokenLimits, TaskSpec); 2] {
    [
        (
            TokenLimits::BETA_OWNERS,
            TaskSpec {
                owner_key: "acme:ann".into(),
                ..beta_spec()
            },
        ),
        (
            TokenLimits::BETA_QUEUE,
            TaskSpec {
                queue: "acme".into(),
                ..beta_spec()
            },
        ),
    ]
}

fn has_json_field(method_name: &str, reply: &[u8], field: &str) -> bool {
    let message = DynamicMessage::decode(find_method(method_name).output(), reply).unwrap();
    serde_json::to_string(&message)
        .unwrap()
        .contains(&format!("{field:?}:"))
}

/// The reply for a stored item of AppendOutput has no field whose absence shows a rejection.
fn is_append_refused(method_name: &str, reply: &[u8]) -> bool {
    method_name == "AppendOutput" && has_json_field(method_name, reply, "refusal")
}

/// Sends each request of `RPC_CASES` with each of `roles`, and asserts the outcomes.
fn assert_permissions(
    store: Store,
    roles: &[(char, Option<Role>)],
    limits: TokenLimits,
    objects: Objects,
) {
    let mut server = RpcFixture::prepare_server(store, "");
    server.start_process();

    let mismatches = run_in_parallel(roles.len(), |index| {
        let (role_code, role) = roles[index];
        let create_fixture =
            || RpcFixture::with_limits(&server, role, limits.owner_keys, limits.queues);
        let mut fixture = create_fixture();
        fixture.populate_listings();
        let mut mismatches = Vec::new();
        for (name, allowed_roles, build_request) in RPC_CASES {
            let reply = fixture
                .client
                .call_raw(&get_method_path(find_method(name)), build_request(&fixture));
            let denied = match &reply {
                Ok(reply) => is_append_refused(name, reply),
                Err(error) => ["NOT_ALLOWED", "NOT_FOUND"].contains(&&*get_error_reason(error)),
            };
            // On Postgres, Backup passes authorization and then fails: there is no file.
            let granted =
                !denied && (reply.is_ok() || (*name == "Backup" && store == Store::Postgres));
            let has_field = |field| {
                reply
                    .as_ref()
                    .is_ok_and(|reply| has_json_field(name, reply, field))
            };
            let is_expected = match (objects, get_limit_effect(name)) {
                _ if !allowed_roles.contains(role_code) => denied,
                (Objects::WithinLimits, LimitEffect::Omits(field)) => has_field(field),
                (Objects::WithinLimits, _) | (_, LimitEffect::Unaffected) => granted,
                (_, LimitEffect::Denied) => denied,
                (_, LimitEffect::Omits(field)) => denied || (granted && !has_field(field)),
                (_, LimitEffect::FiltersStream) => denied || granted,
            };
            if !is_expected {
                mismatches.push(format!(
                    "{name} by {role_code}: {:?}",
                    reply.map(drop).map_err(|error| error.to_string())
                ));
            }
            if fixture.has_ended() {
                fixture = create_fixture();
            }
        }
        mismatches
    });
    assert!(
        mismatches.concat().is_empty(),
        "{limits:?}\n{}",
        mismatches.concat().join("\n")
    );
}

/// Opens the stream `method_name`. Returns a function that waits for the task id of its first item.
fn open_task_stream(client: &TestClient, method_name: &str) -> Box<dyn FnMut() -> String> {
    match method_name {
        "Watch" => {
            let mut stream = client.subscribe(WatchRequest::default());
            Box::new(move || {
                wait_until("an event", || {
                    Some(
                        stream
                            .next_message()
                            .unwrap()
                            .events
                            .first()?
                            .task_id
                            .clone(),
                    )
                })
            })
        }
        "SubscribeDeliveryStatus" => {
            let mut stream = client.subscribe(SubscribeDeliveryStatusRequest::default());
            Box::new(move || {
                wait_until("a status", || {
                    Some(
                        stream
                            .next_message()
                            .unwrap()
                            .events
                            .first()?
                            .task_id
                            .clone(),
                    )
                })
            })
        }
        "ReceiveDeliveries" => {
            let mut stream = client.subscribe(ReceiveDeliveriesRequest {
                owner_keys: to_strings(&["*"]),
                max_in_flight: 1,
                ..default()
            });
            Box::new(move || {
                wait_until("a delivery", || {
                    Some(stream.next_message().unwrap().deliveries.pop()?.task?.id)
                })
            })
        }
        _ => panic!("open_task_stream has no case for the stream {method_name}"),
    }
}

test_on_both_stores!(
    fn each_role_may_call_exactly_its_allowed_rpcs(store: Store) {
        assert_permissions(store, &ROLES, TokenLimits::NONE, Objects::WithinLimits);
    }

    fn limited_role_keeps_its_rpcs_within_its_limits(store: Store) {
        let limits = TokenLimits {
            owner_keys: FIXTURE_OWNERS,
            queues: FIXTURE_QUEUES,
        };
        assert_permissions(store, list_limitable_roles(), limits, Objects::WithinLimits);
    }

    fn owner_limit_applies_to_every_role_and_rpc(store: Store) {
        assert_permissions(
            store,
            list_limitable_roles(),
            TokenLimits::BETA_OWNERS,
            Objects::OutsideLimits,
        );
    }

    fn queue_limit_applies_to_every_role_and_rpc(store: Store) {
        assert_permissions(
            store,
            list_limitable_roles(),
            TokenLimits::BETA_QUEUE,
            Objects::OutsideLimits,
        );
    }

    fn both_limits_apply_to_every_role_and_stream(store: Store) {
        let streams = RPC_CASES
            .iter()
            .filter(|(name, ..)| get_limit_effect(name) == LimitEffect::FiltersStream);
        for (name, allowed_roles, _) in streams {
            for (limits, excluded_spec) in list_excluded_specs() {
                let server = Server::start(store, "");
                let waiters: Vec<_> = list_limitable_roles()
                    .iter()
                    .filter(|(role_code, _)| allowed_roles.contains(*role_code))
                    .map(|(_, role)| {
                        open_task_stream(&limits.create_client(&server, role.unwrap()), name)
                    })
                    .collect();
                for _ in 0..3 {
                    server.create_task_in_status(Succeeded, excluded_spec.clone());
                }
                let included_id = server.create_task_in_status(Succeeded, beta_spec());
                for mut wait_for_first_id in waiters {
                    assert_eq!(wait_for_first_id(), included_id, "{name} with {limits:?}");
                }
            }
        }
    }

    fn delivery_reaches_only_the_waiting_receiver_of_its_queue(store: Store) {
        let server = Server::start(store, "");
        let open_receiver = |queue| {
            let client = server.create_scoped_credential(queue, Role::Runtime, &[], &[queue]);
            (open_task_stream(&client, "ReceiveDeliveries"), client)
        };
        let (_idle_stream, idle_client) = open_receiver("acme");
        let (mut wait_for_first_id, _) = open_receiver("beta");
        let task_id = server.create_task_in_status(Succeeded, beta_spec());
        assert_eq!(wait_for_first_id(), task_id);

        server.create_task_in_status(Succeeded, beta_spec());
        let request = ReceiveDeliveriesRequest {
            owner_keys: to_strings(&["*"]),
            ..default()
        };
        let delivery = server
            .subscribe(request)
            .next_message()
            .unwrap()
            .deliveries
            .remove(0);
        let request = SetDeliveryStatusRequest {
            delivery_id: delivery.id,
            status: DeliveryStatus::Delivered.into(),
            ..default()
        };
        idle_client.assert_rejected(request, "NOT_FOUND");
    }

    fn claim_skips_and_does_not_block_tasks_of_other_owners(store: Store) {
        let server = Server::start(store, "");
        let spawn_claim = |owners| {
            let worker = server.create_scoped_credential(owners, Role::Worker, &[owners], &[]);
            worker.spawn_call(ClaimRequest {
                wait: duration_ms(60_000),
                ..default()
            })
        };
        let unclaimed_ids = server.create_tasks(&spec_with_owner("other"), 50);
        let acme_claim = spawn_claim("acme:*");
        let beta_claim = spawn_claim("beta:*");
        for (owner, claim) in [("beta:ann", beta_claim), ("acme:ann", acme_claim)] {
            let task_id = server.create_task(spec_with_owner(owner)).id;
            assert_eq!(
                collect_leased_ids(&claim.wait_for_reply().unwrap().leases),
                [task_id]
            );
        }
        assert_eq!(server.claim_task("default").id(), unclaimed_ids[0]);
    }

    fn run_id_does_not_expose_task_on_another_queue(store: Store) {
        let server = Server::start(store, "");
        let spec_on_queue = |queue: &str| TaskSpec {
            run_id: "run".into(),
            queue: queue.into(),
            ..beta_spec()
        };
        server.create_task(spec_on_queue("acme"));
        TokenLimits::BETA_QUEUE
            .create_client(&server, Role::Runtime)
            .assert_rejected(create_request(spec_on_queue("beta")), "RUN_ID_CONFLICT");
    }

    fn scheduled_sop_run_has_the_owner_that_sop_run_would_give(store: Store) {
        let mut server = RpcFixture::prepare_server(store, "");
        server.start_process();
        let request = ScheduleSetRequest {
            schedule: Some(Schedule {
                name: "often".into(),
                expression: "* * * * * *".into(),
                target: Some(schedule::Target::Sop("gated".into())),
                ..default()
            }),
        };
        TokenLimits::BETA_OWNERS
            .create_client(&server, Role::Runtime)
            .assert_rejected(request.clone(), "NOT_ALLOWED");

        server
            .create_scoped_credential("beta:app", Role::Runtime, &["beta:*"], &[])
            .call_ok(request);
        let run = wait_until("a run", || server.list_tasks(default()).pop());
        assert_eq!(run.spec().owner_key, "beta:app");
    }
);
