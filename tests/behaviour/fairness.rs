//! Owners take turns in Claim and in ReceiveDeliveries.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
};

use crate::prelude::*;

fn build_spec(queue: &str, owner_key: &str) -> TaskSpec {
    TaskSpec {
        queue: queue.into(),
        ..spec_with_owner(owner_key)
    }
}

fn create_backlog(server: &Server, owner_key: &str, task_count: usize) {
    for start in (0..task_count).step_by(1000) {
        server.create_tasks(&spec_with_owner(owner_key), 1000.min(task_count - start));
    }
}

/// Runs every ready task of the default queue, which enqueues a delivery for each.
fn finalize_backlog(server: &Server) {
    while let leases = server.claim_all_tasks("default")
        && !leases.is_empty()
    {
        let to_request = |lease| finalize_request(lease, Succeeded);
        let requests = leases.iter().map(to_request).collect();
        server.call_ok(BatchFinalizeRequest { requests });
    }
}

struct SharedReceiver {
    stream: ReplyStream<ReceiveDeliveriesResponse>,
    buffer: VecDeque<Delivery>,
}

impl SharedReceiver {
    fn new(caller: &TestClient, max_in_flight: i32) -> Self {
        let stream = caller.subscribe(ReceiveDeliveriesRequest {
            owner_keys: to_strings(&["*"]),
            max_in_flight,
            ack_timeout: duration_ms(HOUR_MS),
        });
        Self {
            stream,
            buffer: default(),
        }
    }

    /// Returns the id and the owner of the next delivery.
    fn receive_next(&mut self) -> (String, String) {
        while self.buffer.is_empty() {
            let message = self.stream.next_message().unwrap();
            self.buffer.extend(message.deliveries);
        }
        let delivery = self.buffer.pop_front().unwrap();
        (delivery.id, delivery.event.unwrap().owner_key)
    }

    fn acknowledge_next(&mut self, caller: &TestClient) -> String {
        let (id, owner_key) = self.receive_next();
        caller.acknowledge_delivery(&id);
        owner_key
    }
}

#[track_caller]
fn assert_equal_shares(owners: &[String]) {
    let ann_count = owners.iter().filter(|owner| *owner == "ann").count();
    let percentage = 100 * ann_count / owners.len();
    assert!((45..=55).contains(&percentage), "{owners:?}");
}

fn check_fairness_behind_backlog(store: Store, backlog_size: usize) {
    let server = Server::start(store, "");
    create_backlog(&server, "ann", backlog_size);
    let mut leases = server.claim_tasks(&[], 20);
    assert_eq!(leases.len(), 20, "a lone owner gets every slot");
    create_backlog(&server, "zoe", 100);
    leases = Vec::from_iter((0..2).flat_map(|_| server.claim_tasks(&[], 1)));
    assert!(leases.iter().any(|lease| get_owner(lease) == "zoe"));
    leases = Vec::from_iter((0..20).flat_map(|_| server.claim_tasks(&[], 3)));
    assert_equal_shares(&Vec::from_iter(
        leases.iter().map(|lease| get_owner(lease).into()),
    ));

    finalize_backlog(&server);
    let mut receiver = SharedReceiver::new(&server, 0);
    let owners = Vec::from_iter((0..60).map(|_| receiver.acknowledge_next(&server)));
    assert!(owners[..2].contains(&"zoe".into()), "{owners:?}");
    assert_equal_shares(&owners);
}

#[test]
#[ignore = "creates 100,000 tasks on each store"]
fn owners_take_turns_behind_100000_tasks() {
    for store in [Store::Sqlite, Store::Postgres] {
        check_fairness_behind_backlog(store, 100_000);
    }
}

/// The documented order, computed without an index.
#[derive(Default)]
struct DispatchModel {
    backlogs: BTreeMap<Reverse<i32>, BTreeMap<String, VecDeque<String>>>,
    last_owners: BTreeMap<i32, String>,
}

impl DispatchModel {
    fn add_task(&mut self, spec: &TaskSpec, id: String) {
        let owners = self.backlogs.entry(Reverse(spec.priority)).or_default();
        owners
            .entry(spec.owner_key.clone())
            .or_default()
            .push_back(id);
    }

    fn claim_tasks(&mut self, max_tasks: usize) -> Vec<String> {
        let mut ids = Vec::new();
        for (Reverse(priority), owners) in &mut self.backlogs {
            let has_several_owners = owners.len() > 1;
            while ids.len() < max_tasks && !owners.is_empty() {
                let last_owner = self.last_owners.entry(*priority).or_default();
                let later_owner = owners.keys().find(|owner| *owner > last_owner);
                let owner = later_owner.or(owners.keys().next()).unwrap().clone();
                ids.extend(owners.get_mut(&owner).unwrap().pop_front());
                owners.retain(|_, backlog| !backlog.is_empty());
                if has_several_owners {
                    *last_owner = owner;
                }
            }
        }
        ids
    }
}

test_on_both_stores!(
    fn owners_take_turns_behind_backlog(store: Store) {
        check_fairness_behind_backlog(store, 300);
    }

    /// Each restart empties the cache, and keeps the cursors.
    fn claims_follow_model_of_dispatch_order(store: Store) {
        let mut server = Server::start(store, "");
        let mut rng = fastrand::Rng::with_seed(1);
        for (queue_count, owner_count) in [(1, 3), (1, 90), (4, 5), (30, 40)] {
            let to_queue_name = |index| format!("{queue_count}-{owner_count}-{index}");
            let names = Vec::from_iter((0..queue_count).map(to_queue_name));
            let queues = Vec::from_iter(names.iter().map(String::as_str));
            let mut model = DispatchModel::default();
            for step in 0..4 {
                let tasks = Vec::from_iter((0..100).map(|_| {
                    // The owners with low numbers have the longest backlogs.
                    let owner_index = rng.usize(..owner_count).min(rng.usize(..owner_count));
                    TaskSpec {
                        priority: (rng.u8(..10) == 0).into(),
                        ..build_spec(rng.choice(&names).unwrap(), &format!("o{owner_index}"))
                    }
                }));
                let request = BatchCreateQueuedRequest {
                    tasks: tasks.clone(),
                };
                for (spec, id) in tasks.iter().zip(server.call_ok(request).task_ids) {
                    model.add_task(spec, id);
                }
                if step == 2 {
                    server.restart();
                }
                for max_tasks in [1, 2, 17, 1, 5, 25 * (step + 1)] {
                    let leases = server.claim_tasks(&queues, max_tasks as i32);
                    assert_eq!(collect_leased_ids(&leases), model.claim_tasks(max_tasks));
                }
            }
        }
    }

    fn retry_precedes_backlog_of_its_owner(store: Store) {
        let server = Server::start(store, "");
        let ids = server.create_tasks(&spec_with_owner("ann"), 5);
        server.finalize_task(&server.claim_task("default"), Failed);
        server.call_ok(retry_request(&ids[0]));
        assert_eq!(collect_leased_ids(&server.claim_all_tasks("default")), ids);
    }

    fn other_claims_do_not_move_rotation(store: Store) {
        let server = Server::start(store, "");
        let worker = server.create_scoped_credential("b", Role::Worker, &["b*", "bob"], &[]);
        for owner_key in ["ann", "bea", "bob", "cat"] {
            server.create_tasks(&spec_with_owner(owner_key), 8);
        }
        let urgent_spec = |owner_key| TaskSpec {
            priority: 1,
            ..spec_with_owner(owner_key)
        };
        for expected_owner in ["ann", "bea", "bob", "cat"] {
            server.create_task(urgent_spec("yan"));
            server.create_task(urgent_spec("zoe"));
            assert_eq!(worker.claim_owners(&[], 2), ["bea", "bob"]);
            assert_eq!(get_owner(&server.claim_tasks(&[], 2)[1]), "zoe");
            assert_eq!(server.claim_owners(&[], 1), [expected_owner]);
        }
    }

    /// More tasks are queued than one batch of the reindex pass covers.
    fn fifo_applies_to_queued_tasks(store: Store) {
        let server = Server::start(store, "");
        server.create_tasks(&spec_with_owner("zoe"), 5);
        server.create_tasks(&spec_with_owner("ann"), 5);
        for _ in 0..2 {
            server.create_tasks(&spec_with_queue("other"), 520);
        }
        let settings = QueueSettings {
            fifo: true,
            ..default()
        };
        server.set_queue("default", settings);
        server.create_task(spec_with_owner("bob"));
        assert_eq!(server.claim_owners(&[], 3), ["zoe"; 3]);
        let worker = server.create_scoped_credential("a", Role::Worker, &["a*"], &[]);
        assert_eq!(worker.claim_owners(&[], 1), ["ann"]);

        server.set_queue("default", default());
        assert_eq!(server.claim_owners(&[], 4), ["ann", "bob", "zoe", "ann"]);
    }

    fn unacknowledged_deliveries_block_no_other_owner(store: Store) {
        let server = Server::start(store, "");
        create_backlog(&server, "ann", 40);
        finalize_backlog(&server);
        let mut receiver = SharedReceiver::new(&server, 8);
        let held = [(); 8].map(|()| receiver.receive_next());

        create_backlog(&server, "zoe", 4);
        finalize_backlog(&server);
        for _ in 0..3 {
            assert_eq!(receiver.acknowledge_next(&server), "zoe");
        }
        assert_eq!(receiver.receive_next().1, "zoe");
        // The stream now has its one extra delivery, so two acknowledgements free one slot.
        server.acknowledge_delivery(&held[0].0);
        server.create_task_in_status(Succeeded, spec_with_owner("bob"));
        server.acknowledge_delivery(&held[1].0);
        assert_eq!(receiver.receive_next().1, "bob");
    }

    fn queue_limited_receiver_skips_other_queues(store: Store) {
        let server = Server::start(store, "");
        for owner_key in ["ann", "bob", "cat"] {
            server.create_tasks(&spec_with_owner(owner_key), 10);
        }
        finalize_backlog(&server);
        for owner_key in ["zoe", "zoe", "cat", "cat"] {
            server.create_task_in_status(Succeeded, build_spec("mail", owner_key));
        }
        let runtime = server.create_scoped_credential("mail", Role::Runtime, &[], &["mail"]);
        let mut receiver = SharedReceiver::new(&runtime, 1);
        let owners = [(); 4].map(|()| receiver.acknowledge_next(&runtime));
        assert_eq!(owners, ["cat", "zoe", "cat", "zoe"]);
    }
);
