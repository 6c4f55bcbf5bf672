//! Injects faults under load, then runs the checker. Set `TASKLEASE_KILLS=500` for the long run.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    thread,
};

use crate::{
    checker::check_history,
    clients::Clients,
    deployment::{Deployment, Fault},
    prelude::*,
};

const DEFAULT_KILL_COUNT: usize = 10;

test_on_both_stores!(
    fn acknowledged_writes_survive_process_and_network_faults(store: Store) {
        let mut other_faults = vec![
            Fault::SuspendServer,
            Fault::KillWorker,
            Fault::SuspendWorker,
            Fault::KillMeteringProxy,
            Fault::DisconnectClients,
            Fault::FailReceivers,
        ];
        if store == Store::Postgres {
            other_faults.extend([Fault::DisconnectDatabase, Fault::CrashDatabase]);
        }
        let kill_count = read_env_number("TASKLEASE_KILLS", DEFAULT_KILL_COUNT);
        let mut faults = vec![Fault::KillServer; kill_count];
        faults.extend(other_faults.repeat(kill_count.div_ceil(DEFAULT_KILL_COUNT)));
        fastrand::shuffle(&mut faults);
        run_fault_test(Deployment::start(store, None), &faults);
    }

    fn acknowledged_writes_survive_full_disk(store: Store) {
        let kill_count = read_env_number("TASKLEASE_KILLS", DEFAULT_KILL_COUNT);
        let round_count = kill_count.div_ceil(5 * DEFAULT_KILL_COUNT);
        if let Some(disk) = TmpfsDisk::mount() {
            let faults = [Fault::FillDisk, Fault::KillServer].repeat(round_count);
            run_fault_test(Deployment::start(store, Some(disk)), &faults);
        }
    }
);

fn run_fault_test(mut deployment: Deployment, faults: &[Fault]) {
    let clients = &Clients::new(&deployment.client_addresses());
    let start_cursor = deployment.servers[0].call_ok(ListRequest::default()).cursor;
    let metering = deployment.metering.clone();
    thread::scope(|scope| {
        let creator_threads = [
            scope.spawn(|| clients.run_creator()),
            scope.spawn(|| clients.run_creator()),
            scope.spawn(|| clients.run_scheduler()),
            scope.spawn(|| clients.run_message_sender()),
            scope.spawn(|| metering.run_caller(clients)),
        ];
        for _ in 0..3 {
            scope.spawn(|| clients.run_worker());
        }
        scope.spawn(|| clients.run_watcher(start_cursor.clone()));
        scope.spawn(|| clients.run_delivery_receiver());
        scope.spawn(|| clients.run_message_worker());
        scope.spawn(|| clients.run_output_follower());
        // The scope joins the client threads, so they must be stopped after a panic too.
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            wait_until("the schedule to be set", || {
                clients.lock_history().first_instant
            });
            let mut question_ids = Vec::new();
            for &fault in faults {
                wait_for_more_results(clients);
                question_ids.extend(clients.ask_question());
                deployment.inject_fault(fault, clients);
            }
            wait_for_more_results(clients);
            wait_until("a call with a superseded lease", || {
                (!clients.lock_history().stale_lease_outcomes.is_empty()).then_some(())
            });
            clients.stop_creating();
            for id in &question_ids {
                deployment.receivers.wait_for_notification(id);
                clients.cancel_task(id);
            }
            for thread in creator_threads {
                thread.join().unwrap();
            }
            wait_until_quiescent(&deployment.servers[0], clients);
        }));
        clients.stop();
        if let Err(panic) = outcome {
            resume_unwind(panic);
        }
    });

    // After a restart the checker reads the store, not a server's cache.
    for server in &mut deployment.servers {
        server.restart();
    }
    let mut history = clients.lock_history();
    for (task_id, revision, delivery_id) in deployment.receivers.list_accepted_results() {
        let delivery_ids = history.delivery_ids.entry((task_id, revision));
        delivery_ids.or_default().insert(delivery_id);
    }
    check_history(&deployment.servers[0], &history, &start_cursor);
    metering.check_ledger(&deployment.servers[0]);
    deployment.check_database_integrity();

    let mut fault_counts = BTreeMap::<_, usize>::new();
    for fault in faults {
        *fault_counts.entry(fault).or_default() += 1;
    }
    println!(
        "{fault_counts:?}: {} tasks, {} results, {} events, {} stale calls, {} fires",
        history.task_ids_by_run_id.len(),
        history.results.len(),
        history.events.len(),
        history.stale_lease_outcomes.len(),
        history.fires.len()
    );
}

/// Ensures that each fault is injected while tasks are being processed.
fn wait_for_more_results(clients: &Clients) {
    let expected_count = clients.lock_history().results.len() + 4;
    wait_until("more results", || {
        (clients.lock_history().results.len() >= expected_count).then_some(())
    });
}

/// Waits until every task has ended and been delivered. Any progress restarts the timeout.
fn wait_until_quiescent(server: &Server, clients: &Clients) {
    // A live task counts twice, because ending it creates a pending delivery.
    let count_remaining_steps = || {
        let stats = server.call(StatsRequest::default()).ok()?;
        let live_count: i64 = stats
            .queues
            .iter()
            .flat_map(|queue| &queue.counts)
            .map(|status_count| status_count.count)
            .sum();
        Some(2 * live_count + stats.pending_deliveries)
    };
    let mut remaining_count = i64::MAX;
    while remaining_count > 0 {
        remaining_count = wait_until("every task to end and be delivered", || {
            count_remaining_steps().filter(|&count| count < remaining_count)
        });
    }
    let event_count: i64 = server
        .list_tasks(default())
        .iter()
        .map(|task| task.revision)
        .sum();
    wait_until("the watcher to receive every event", || {
        (clients.lock_history().events.len() as i64 >= event_count).then_some(())
    });
}
