//! The stores, and all SQL. A store looks up ids, scans key ranges and commits write sets; it does
//! not interpret rows.

mod error;
#[cfg(feature = "test-internals")]
pub mod memory;
mod migrations;
mod postgres;
mod sql;
mod sqlite;
mod url;

use prost::Message;
use tempfile::NamedTempFile;

#[cfg(feature = "test-internals")]
pub use self::migrations::FORMAT;
pub use self::{
    error::{Error, Result},
    sqlite::read_system_clock,
    url::DatabaseUrl,
};
use crate::{
    kv::{Query, QueryRow},
    model::{StoreMetadata, WallTime, WriteSet},
};

pub enum Store {
    Sqlite(sqlite::SqliteStore),
    Postgres(postgres::PostgresStore),
    #[cfg(feature = "test-internals")]
    Memory(memory::MemoryStore),
}

/// The single connection through which a server writes.
pub enum WriteConnection {
    Sqlite(Box<sqlite::WriteConnection>),
    Postgres(postgres::WriteConnection),
    #[cfg(feature = "test-internals")]
    Memory(memory::WriteConnection),
}

/// A read-only transaction with a consistent view of the store.
pub enum Snapshot {
    Sqlite(sqlx::Transaction<'static, sqlx::Sqlite>),
    Postgres(sqlx::Transaction<'static, sqlx::Postgres>),
    #[cfg(feature = "test-internals")]
    Memory(memory::Snapshot),
}

/// What a store reads at the start of every transaction.
#[derive(Clone, Default)]
pub struct TransactionStart {
    pub metadata: StoreMetadata,
    /// The store's clock, which all replicas share.
    pub now: WallTime,
}

/// Executes the queries that a transaction's cache misses produce.
pub trait QueryExecutor {
    fn fetch_rows(&mut self, query: &Query) -> impl Future<Output = Result<Vec<QueryRow>>> + Send;
}

impl Store {
    /// Opens and migrates a store. An unavailable Postgres is not an error: the write connection
    /// reconnects on each [`WriteConnection::begin`].
    pub async fn open(url: &DatabaseUrl) -> Result<(Self, WriteConnection)> {
        match url {
            DatabaseUrl::Sqlite(path) => {
                let (store, connection) = sqlite::open_store(path).await?;
                Ok((
                    Self::Sqlite(store),
                    WriteConnection::Sqlite(connection.into()),
                ))
            }
            DatabaseUrl::Postgres(config) => {
                let (store, connection) = postgres::open_store(config).await?;
                Ok((Self::Postgres(store), WriteConnection::Postgres(connection)))
            }
        }
    }

    pub async fn begin_snapshot(&self) -> Result<(Snapshot, TransactionStart)> {
        match self {
            Self::Sqlite(store) => {
                let (transaction, start) = store.begin_snapshot().await?;
                Ok((Snapshot::Sqlite(transaction), start))
            }
            Self::Postgres(store) => {
                let (transaction, start) = store.begin_snapshot().await?;
                Ok((Snapshot::Postgres(transaction), start))
            }
            #[cfg(feature = "test-internals")]
            Self::Memory(store) => {
                let (snapshot, start) = store.begin_snapshot();
                Ok((Snapshot::Memory(snapshot), start))
            }
        }
    }

    /// Returns `true` if other replicas can write to this store.
    pub fn is_shared(&self) -> bool {
        !matches!(self, Self::Sqlite(_))
    }

    /// Returns `true` if any replica is in [`Self::listen_for_commits`], which a replica calls only
    /// after its first commit.
    pub async fn has_listening_replicas(&self) -> Result<bool> {
        match self {
            Self::Sqlite(_) => Ok(false),
            Self::Postgres(store) => store.notifier.has_listeners().await,
            #[cfg(feature = "test-internals")]
            Self::Memory(store) => Ok(store.has_listeners()),
        }
    }

    /// Tells the other replicas that this one has committed. Delivery is not guaranteed.
    pub async fn notify_replicas(&self) -> Result<()> {
        match self {
            Self::Sqlite(_) => Ok(()),
            Self::Postgres(store) => store.notifier.notify_replicas().await,
            #[cfg(feature = "test-internals")]
            Self::Memory(store) => {
                store.notify_replicas();
                Ok(())
            }
        }
    }

    /// Calls `on_commit` whenever another replica may have committed. Returns only on an error.
    pub async fn listen_for_commits(&self, on_commit: impl Fn()) -> Result<()> {
        match self {
            Self::Sqlite(_) => std::future::pending().await,
            Self::Postgres(store) => store.notifier.listen_for_commits(on_commit).await,
            #[cfg(feature = "test-internals")]
            Self::Memory(store) => store.listen_for_commits(on_commit).await,
        }
    }

    /// Returns a consistent copy of the store, or `None` if the store is not a file.
    pub async fn create_backup(&self) -> Result<Option<NamedTempFile>> {
        match self {
            Self::Sqlite(store) => store.create_backup().await.map(Some),
            _ => Ok(None),
        }
    }

    pub async fn close(&self) {
        if let Self::Sqlite(store) = self {
            store.close().await;
        }
    }
}

impl WriteConnection {
    /// Acquires the write lock, and then reads the metadata and the clock.
    pub async fn begin(&mut self) -> Result<TransactionStart> {
        match self {
            Self::Sqlite(connection) => connection.begin().await,
            Self::Postgres(connection) => connection.begin().await,
            #[cfg(feature = "test-internals")]
            Self::Memory(connection) => Ok(connection.begin().await),
        }
    }

    /// Returns once `write_set` is durable, and releases the write lock. After an error, the commit
    /// may or may not have been applied.
    pub async fn commit(&mut self, write_set: WriteSet) -> Result<()> {
        match self {
            Self::Sqlite(connection) => connection.commit(write_set).await,
            Self::Postgres(connection) => connection.commit(write_set).await,
            #[cfg(feature = "test-internals")]
            Self::Memory(connection) => connection.commit(write_set).await,
        }
    }

    /// Releases the write lock without writing.
    pub async fn rollback(&mut self) -> Result<()> {
        match self {
            Self::Sqlite(_) => Ok(()),
            Self::Postgres(connection) => connection.rollback().await,
            #[cfg(feature = "test-internals")]
            Self::Memory(connection) => {
                connection.release_lock();
                Ok(())
            }
        }
    }

    /// Discards the transaction and all cached state. Call it after any error.
    pub async fn reset(&mut self) {
        match self {
            Self::Sqlite(connection) => connection.reset().await,
            Self::Postgres(connection) => connection.reset(),
            #[cfg(feature = "test-internals")]
            Self::Memory(connection) => connection.release_lock(),
        }
    }

    pub async fn close(self) {
        match self {
            Self::Sqlite(connection) => connection.close().await,
            Self::Postgres(mut connection) => connection.close().await,
            #[cfg(feature = "test-internals")]
            Self::Memory(_) => {}
        }
    }
}

impl QueryExecutor for WriteConnection {
    async fn fetch_rows(&mut self, query: &Query) -> Result<Vec<QueryRow>> {
        match self {
            Self::Sqlite(connection) => connection.fetch_rows(query).await,
            Self::Postgres(connection) => connection.fetch_rows(query).await,
            #[cfg(feature = "test-internals")]
            Self::Memory(connection) => Ok(connection.fetch_rows(query)),
        }
    }
}

impl QueryExecutor for Snapshot {
    async fn fetch_rows(&mut self, query: &Query) -> Result<Vec<QueryRow>> {
        match self {
            Self::Sqlite(transaction) => sqlite::fetch_rows(transaction, query).await,
            Self::Postgres(transaction) => postgres::fetch_rows(transaction, query).await,
            #[cfg(feature = "test-internals")]
            Self::Memory(snapshot) => Ok(snapshot.fetch_rows(query)),
        }
    }
}

impl TransactionStart {
    /// `metadata_body` is empty until the store's first commit.
    fn decode(metadata_body: &[u8], now: WallTime) -> Result<Self> {
        let metadata = if metadata_body.is_empty() {
            let mut signing_key = [0; 32];
            getrandom::fill(&mut signing_key).map_err(std::io::Error::other)?;
            StoreMetadata::new(signing_key, now)
        } else {
            StoreMetadata::decode(metadata_body)
                .map_err(|error| Error::Corrupt(error.to_string()))?
        };
        Ok(Self { metadata, now })
    }
}
