//! Runs handlers against the store: one writer, any number of readers, and the event streams.

mod clock;
mod events;
mod loader;
mod maintenance;
mod output;
mod topics;
mod writer;

use std::{io, ops::Deref, sync::Arc, thread};

use futures_util::future::BoxFuture;
use tokio::sync::{Notify, oneshot, watch};
use tokio_util::sync::CancellationToken;

#[cfg(feature = "test-internals")]
pub use self::events::Subscription;
pub use self::{clock::StoreClock, loader::run_to_completion, writer::WriteOptions};
use self::{
    events::EventBroadcaster,
    output::OutputBroadcaster,
    writer::{HandlerJob, WriteQueue, Writer},
};
use crate::{
    handlers::{self, maintenance::record_damaged_rows},
    model::{
        ApiError, ApiResult, Caller, ErrorReason, access::SYSTEM_ACTOR, damage::DamagedRow,
        metadata::SigningKey, policy::Policy,
    },
    store::{self, Store, WriteConnection},
    tx::{ActivePolicy, Transaction, TxResult},
};

#[derive(Clone)]
pub struct Engine(Arc<EngineState>);

pub struct EngineState {
    pub store: Store,
    pub clock: StoreClock,
    /// Cancelled when the server begins to stop, which ends streams and long polls.
    pub shutdown: CancellationToken,
    write_queue: WriteQueue,
    broadcaster: EventBroadcaster,
    output_broadcaster: OutputBroadcaster,
    status: watch::Sender<WriterStatus>,
    /// Notified after each of this replica's commits.
    committed: Notify,
    /// Notified when the event log may be ahead of `broadcaster`.
    log_advanced: Notify,
    system_caller: Caller,
}

/// What this replica last learned about the store.
#[derive(Clone, Default)]
pub struct WriterStatus {
    pub is_writable: bool,
    pub active_policy: ActivePolicy,
    pub signing_key: SigningKey,
    pub revocation_count: u64,
}

/// Stops the engine.
pub struct EngineHandle {
    engine: Engine,
    writer_stopped: oneshot::Receiver<()>,
}

impl Engine {
    /// Returns after the writer's first attempt to activate `policy`, and after any upgrade of index
    /// keys. If that attempt failed, the engine is not writable, and the writer keeps retrying.
    pub async fn start(
        store: Store,
        connection: WriteConnection,
        policy: Policy,
    ) -> io::Result<(Self, EngineHandle)> {
        let (engine, handle) =
            Self::start_without_maintenance(store, connection, policy.into(), spawn_writer_thread)
                .await?;
        if let Err(error) = maintenance::upgrade_keys(&engine).await {
            tracing::debug!("maintenance will rebuild any index keys of format 1: {error}");
        }
        engine.spawn(maintenance::run_maintenance_loops(engine.clone()));
        Ok((engine, handle))
    }

    /// Starts the writer through `spawn_writer`, and the log tailer on the current runtime. Neither
    /// reads any clock but tokio's and the store's, so a simulation can run them deterministically.
    pub async fn start_without_maintenance(
        store: Store,
        connection: WriteConnection,
        policy: Arc<Policy>,
        spawn_writer: fn(BoxFuture<'static, ()>) -> io::Result<()>,
    ) -> io::Result<(Self, EngineHandle)> {
        let engine = Self(Arc::new(EngineState {
            store,
            clock: StoreClock::default(),
            shutdown: CancellationToken::new(),
            write_queue: WriteQueue::default(),
            broadcaster: EventBroadcaster::default(),
            output_broadcaster: OutputBroadcaster::default(),
            status: watch::Sender::default(),
            committed: Notify::new(),
            log_advanced: Notify::new(),
            system_caller: Caller::operator(SYSTEM_ACTOR),
        }));
        let (started_sender, writer_started) = oneshot::channel();
        let (stopped_sender, writer_stopped) = oneshot::channel();
        let mut writer = Writer::new(engine.clone(), connection, policy);
        spawn_writer(Box::pin(async move {
            writer.probe_store().await;
            let _ = started_sender.send(());
            writer.run_until_closed().await;
            let _ = stopped_sender.send(());
        }))?;
        let _ = writer_started.await;
        engine.spawn(events::run_log_tailer(engine.clone()));
        engine.spawn(output::run_output_poller(engine.clone()));
        Ok((
            engine.clone(),
            EngineHandle {
                engine,
                writer_stopped,
            },
        ))
    }

    /// Runs `handler` in the next batch, and returns once that batch is durable. The handler may
    /// run several times; only its last run takes effect.
    pub async fn write<T: Send + 'static>(
        &self,
        options: WriteOptions,
        caller: Caller,
        handler: impl Fn(&mut Transaction, &Caller) -> TxResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        if !self.is_writable() {
            return Err(store_unavailable_error());
        }
        let (job, reply) = HandlerJob::new(options, caller, handler);
        self.write_queue.push(Box::new(job))?;
        reply
            .await
            .unwrap_or_else(|_| Err(store_unavailable_error()))
    }

    /// Like [`Self::write`], with the server as the caller.
    pub async fn run_maintenance<T: Send + 'static>(
        &self,
        handler: impl Fn(&mut Transaction) -> TxResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        self.write(
            WriteOptions::URGENT,
            self.system_caller.clone(),
            move |tx, _| handler(tx),
        )
        .await
    }

    /// Runs `handler` on a snapshot, and discards its changes.
    pub async fn read<T>(&self, handler: impl Fn(&mut Transaction) -> TxResult<T>) -> ApiResult<T> {
        // A file stays readable when its disk is full, but a read from an unavailable database
        // server would only wait for its timeout.
        if self.store.is_shared() && !self.is_writable() {
            return Err(store_unavailable_error());
        }
        let (result, damaged_rows) = self.read_snapshot(handler).await.map_err(|error| {
            tracing::warn!(%error, "cannot read the store");
            store_unavailable_error()
        })?;
        if !damaged_rows.is_empty() {
            let record_rows = move |tx: &mut _| record_damaged_rows(tx, &damaged_rows);
            // If this fails, the next read of those rows reports them again.
            let _ = Box::pin(self.run_maintenance(record_rows)).await;
        }
        result
    }

    async fn read_snapshot<T>(
        &self,
        handler: impl Fn(&mut Transaction) -> TxResult<T>,
    ) -> store::Result<(ApiResult<T>, Vec<DamagedRow>)> {
        let (mut snapshot, start) = self.store.begin_snapshot().await?;
        // Boxed to keep the caller's future small.
        let mut tx = Box::new(Transaction::new(&handlers::DISPATCH));
        tx.active_policy = self.status().active_policy.clone();
        tx.begin_batch(start.metadata, start.now);
        let result = run_to_completion(&mut tx, &mut snapshot, SYSTEM_ACTOR, handler).await?;
        Ok((result, tx.take_damaged_rows()))
    }

    pub fn status(&self) -> watch::Ref<'_, WriterStatus> {
        self.status.borrow()
    }

    pub fn watch_status(&self) -> watch::Receiver<WriterStatus> {
        self.status.subscribe()
    }

    pub fn is_writable(&self) -> bool {
        self.status().is_writable
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.status().active_policy.policy.clone()
    }

    /// Runs `task` until shutdown begins.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.shutdown.clone().run_until_cancelled_owned(task));
    }
}

impl Deref for Engine {
    type Target = EngineState;

    fn deref(&self) -> &EngineState {
        &self.0
    }
}

impl EngineHandle {
    /// Commits the queued jobs and closes the store.
    pub async fn stop(self) {
        self.engine.shutdown.cancel();
        self.engine.store.close().await;
        self.engine.write_queue.close();
        let _ = self.writer_stopped.await;
    }
}

/// Gives the writer its own runtime, so that network load does not delay it. Handlers run on the
/// `writer` thread; while they run speculatively, the `committer` thread drives the previous
/// commit.
fn spawn_writer_thread(writer: BoxFuture<'static, ()>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("committer")
        .enable_all()
        .build()?;
    thread::Builder::new()
        .name("writer".into())
        .spawn(move || runtime.block_on(writer))?;
    Ok(())
}

pub fn store_unavailable_error() -> ApiError {
    ErrorReason::StoreUnavailable.with_message(
        "the store cannot be reached or written, and a change may or may not have been committed; \
         retry the call shortly",
    )
}
