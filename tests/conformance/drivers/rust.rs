//! The Rust worker's driver, as `../README.md` specifies.

use std::{env, time::Duration};

use tasklease::{
    client::Client,
    worker::{Ending, Job, Options, Worker},
};
use test_support::*;
use tokio::signal::unix::{SignalKind, signal};

use crate::harness::Script;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[tokio::test]
#[ignore = "the scenarios run it as a child process"]
async fn run_driver() {
    let get_variable = |name| env::var(name).expect(name);
    let client = Client::new(
        &get_variable("TASKLEASE_ADDR"),
        &get_variable("TASKLEASE_TOKEN"),
    )
    .unwrap();
    let options = Options {
        lease_ttl: Duration::from_secs(get_variable("LEASE_TTL_SECONDS").parse().unwrap()),
        ..default()
    };
    let worker = Worker::new(client, options);
    let mut sigterm = signal(SignalKind::terminate()).unwrap();
    let drain_handle = worker.clone();
    tokio::spawn(async move {
        sigterm.recv().await;
        drain_handle.drain();
    });
    worker.run(handle_job).await.unwrap();
}

async fn handle_job(job: Job) -> Ending {
    let script: Script = serde_json::from_str(job.input()).unwrap();
    job.record_usage(Usage {
        input_tokens: 1,
        ..default()
    });
    println!("started {}", job.task().id);
    while !script.release_path.exists() {
        if let Ok(reason) = tokio::time::timeout(POLL_INTERVAL, job.stopped()).await {
            println!("stopped {}", job.task().id);
            if script.ignore_stop {
                break;
            }
            return Ending::stopped(reason);
        }
    }
    if script.question_bytes > 0 {
        return Ending::pause(Blocker {
            reason: PauseReason::NeedsInput.into(),
            message: "x".repeat(script.question_bytes),
            ..Default::default()
        });
    }
    Ending::success("x".repeat(script.result_bytes))
}
