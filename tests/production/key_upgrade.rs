//! The rebuild of format 1's index keys at startup.

use prost::Message;
use sqlx::{Connection, Executor, PgConnection};
use tasklease::internal::model::StoreMetadata;

use crate::{http::ProbedServer, prelude::*};

/// Exceeds one batch of the rebuild.
const BACKLOG_SIZE: usize = 1200;

/// The ready keys of a FIFO queue are those of format 1, so only the metadata has to change.
async fn downgrade_metadata(connection: &mut PgConnection) -> sqlx::Result<()> {
    let select = sqlx::query_scalar("SELECT body FROM store_metadata");
    let body: Vec<u8> = select.fetch_one(&mut *connection).await?;
    let metadata = StoreMetadata {
        has_owner_keys: false,
        configured_queues: Vec::new(),
        ..StoreMetadata::decode(&body[..]).unwrap()
    };
    let update = sqlx::query("UPDATE store_metadata SET body = $1");
    update
        .bind(metadata.encode_to_vec())
        .execute(connection)
        .await?;
    Ok(())
}

#[test]
fn key_rebuild_answers_liveness_probe_and_resumes_after_kill() {
    if !has_postgres() {
        return;
    }
    let cluster = PostgresCluster::start();
    let mut server = ProbedServer::prepare(Store::Sqlite, "");
    server.database_url = Some(cluster.url());
    server.start_process();
    let settings = QueueSettings {
        fifo: true,
        ..default()
    };
    server.set_queue("default", settings);
    let ann_ids = server.create_tasks(&spec_with_owner("ann"), BACKLOG_SIZE / 2);
    let bob_ids = server.create_tasks(&spec_with_owner("bob"), BACKLOG_SIZE / 2);
    server.stop().expect_success();

    // The rebuild reaches the oldest task last, so locking its row blocks the second batch.
    let mut connection = block_on(async {
        let mut connection = PgConnection::connect(&cluster.url()).await?;
        connection.execute("SET search_path = tasklease").await?;
        downgrade_metadata(&mut connection).await?;
        let lock_oldest = "BEGIN; SELECT FROM task_states ORDER BY id LIMIT 1 FOR UPDATE";
        connection.execute(lock_oldest).await?;
        sqlx::Result::<_>::Ok(connection)
    })
    .unwrap();
    let mut process = server.serve_command().spawn_captured();
    wait_until("the rebuild to wait for the lock", || {
        let waiting_count = cluster.run_sql("SELECT count(*) FROM pg_locks WHERE NOT granted");
        (waiting_count.trim() != "0").then_some(())
    });
    assert_eq!(server.get_probe("/healthz").0, 200);
    assert_eq!(server.get_probe("/readyz").0, 503);
    process.kill();
    let count_key_lengths = "SELECT count(DISTINCT length(by_ready)) FROM task_states";
    let length_count: i64 =
        block_on(sqlx::query_scalar(count_key_lengths).fetch_one(&mut connection)).unwrap();
    assert_eq!(length_count, 2, "the first batch is committed");
    block_on(connection.close()).unwrap();

    server.start_process();
    let expected_ids = ann_ids
        .iter()
        .zip(&bob_ids)
        .flat_map(|(ann_id, bob_id)| [ann_id, bob_id]);
    let leases = server.claim_all_tasks("default");
    assert_eq!(
        collect_leased_ids(&leases),
        Vec::from_iter(expected_ids.take(1000))
    );
}
