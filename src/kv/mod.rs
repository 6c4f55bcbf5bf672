//! Keys, records, the row cache, queries and write sets. This layer knows nothing of tasks.
//!
//! Every table has an id, one column of key bytes for each index, and the record as a protobuf
//! message. A store only looks up ids and scans key ranges.

pub mod codec;
mod id;
mod index_cache;
mod key;
mod query;
mod record;
mod table;

pub(crate) use codec::message;
pub use id::{Id, format_optional_id};
pub use key::{GROUP_END_BYTE, Key, compute_digest};
pub use query::{
    Direction, EncodedRow, IdScan, Query, QueryKind, QueryRow, ScanSource, TableWriteSet,
};
pub use record::{Index, Record};
pub use table::{AnyTable, Group, ReadError, Table};
