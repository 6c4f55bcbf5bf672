//! A task's output: a sequence of records, indexed from zero.
//!
//! The newest records are inline in the [`OutputLog`], so a small append writes one row. Older ones
//! are in immutable [`StoredChunk`] rows.

use prost::Message;

use super::{ApiError, ApiResult, ErrorReason, Id, Key};
use crate::{
    kv::{Index, Record, message},
    proto::{OutputChannel, OutputRecord},
};

/// The encoded records that one task retains: half from the start, and half from the end.
pub const MAX_OUTPUT_BYTES: u64 = 64 << 20;
/// The text of one record.
pub const MAX_RECORD_TEXT_BYTES: usize = 64 << 10;
/// One encoded `proto::OutputChunk`.
pub const MAX_APPEND_BYTES: usize = 1 << 20;
pub const MAX_WRITERS_PER_LEASE: usize = 16;

message! {
    /// Consecutive records.
    pub struct RecordBlock {
        pub first_index: u64 = 1,
        pub record_count: u64 = 2,
        pub first_attempt: i32 = 3,
        pub last_attempt: i32 = 4,
        /// Length-delimited [`OutputRecord`] messages.
        pub bytes: Vec<u8> = 5,
    }

    pub struct OutputWriter {
        pub id: String = 1,
        pub record_count: u64 = 2,
    }

    /// Exists if `State::has_output` is set.
    pub struct OutputLog {
        pub task_id: Id = 1,
        /// The records that follow the last chunk.
        pub inline: RecordBlock = 2 as Nested,
        /// The records that the size limit dropped. It has no `bytes`.
        pub gap: RecordBlock = 3 as Nested,
        /// The size of the chunks that are never dropped. They end at `gap.first_index`.
        pub head_bytes: u64 = 4,
        /// The size of the chunks that follow `gap`.
        pub tail_bytes: u64 = 5,
        /// Identifies the lease of `writers`.
        pub fencing_token: u32 = 6,
        pub writers: Vec<OutputWriter> = 7 as RepeatedNested,
        /// Set if the last append did not end its attempt, so that more are likely.
        pub is_open: bool = 8,
        /// Set if the task is pruned, and its chunks have yet to be deleted.
        pub is_orphan: bool = 9,
    }

    pub struct StoredChunk {
        pub id: Id = 1,
        pub task_id: Id = 2,
        pub block: RecordBlock = 3 as Nested,
    }
}

pub const BY_ORPHAN: Index<OutputLog> = Index {
    column: "by_orphan",
    key: |log| log.is_orphan.then(|| Key::new().id(log.task_id)),
};

pub const BY_TASK: Index<StoredChunk> = Index {
    column: "by_task",
    key: |chunk| Some(Key::new().id(chunk.task_id).number(chunk.block.end_index())),
};

impl Record for OutputLog {
    const TABLE: &str = "output_logs";
    const INDEXES: &[Index<Self>] = &[BY_ORPHAN];

    fn id(&self) -> Id {
        self.task_id
    }

    fn is_pinned(&self) -> bool {
        self.is_open
    }
}

impl Record for StoredChunk {
    const TABLE: &str = "output_chunks";
    const INDEXES: &[Index<Self>] = &[BY_TASK];

    fn id(&self) -> Id {
        self.id
    }
}

impl OutputLog {
    /// Includes the dropped records.
    pub fn record_count(&self) -> u64 {
        self.inline.end_index()
    }

    /// Returns the range of [`BY_TASK`] that has the chunks with the records in `start..end`.
    pub fn get_chunk_range(&self, start: u64, end: u64) -> std::ops::Range<Key> {
        let prefix = Key::new().id(self.task_id);
        prefix.clone().number(start + 1)..prefix.number(end + 1)
    }
}

impl RecordBlock {
    pub fn starting_at(first_index: u64) -> Self {
        Self {
            first_index,
            ..Self::default()
        }
    }

    /// The index after the last record.
    pub fn end_index(&self) -> u64 {
        self.first_index + self.record_count
    }

    pub fn push_record(&mut self, record: &OutputRecord) {
        record
            .encode_length_delimited(&mut self.bytes)
            .expect("a Vec grows as needed");
        self.extend_range(1, record.attempt, record.attempt);
    }

    /// Counts `record_count` more records, of the attempts `first_attempt..=last_attempt`.
    pub fn extend_range(&mut self, record_count: u64, first_attempt: i32, last_attempt: i32) {
        if self.record_count == 0 {
            self.first_attempt = first_attempt;
        }
        self.record_count += record_count;
        self.last_attempt = last_attempt;
    }

    /// Decodes the records from `start_index` on, and sets their cursors.
    pub fn decode_from(
        &self,
        start_index: u64,
    ) -> impl Iterator<Item = ApiResult<OutputRecord>> + use<'_> {
        let mut bytes = &self.bytes[..];
        let frames = (self.first_index..self.end_index()).map(move |index| {
            let size_bytes = prost::decode_length_delimiter(&mut bytes).ok();
            (index, size_bytes.and_then(|size| bytes.split_off(..size)))
        });
        frames
            .filter(move |&(index, _)| index >= start_index)
            .map(|(index, frame)| {
                let record = frame.and_then(|frame| OutputRecord::decode(frame).ok());
                Ok(OutputRecord {
                    cursor: format_cursor(index + 1),
                    ..record.ok_or_else(unreadable_output_error)?
                })
            })
    }

    /// Returns the record that replaces the dropped ones from `start_index` on.
    pub fn to_gap_record(&self, start_index: u64) -> OutputRecord {
        OutputRecord {
            channel: OutputChannel::Gap.into(),
            text: format!(
                "{} records were dropped, because the output exceeded {} MiB",
                self.end_index() - start_index,
                MAX_OUTPUT_BYTES >> 20
            ),
            attempt: self.first_attempt,
            cursor: format_cursor(self.end_index()),
            ..OutputRecord::default()
        }
    }
}

/// Formats the cursor that resumes at the record `next_index`.
pub fn format_cursor(next_index: u64) -> String {
    Id::MIN.offset(next_index).to_string()
}

/// Returns the index of the record at which `cursor` resumes. `None` is the start.
pub fn get_next_index(cursor: Option<Id>) -> u64 {
    cursor.map_or(0, |cursor| cursor.get() - Id::MIN.get())
}

pub fn unreadable_output_error() -> ApiError {
    ErrorReason::Damaged.with_message("stored output is missing or corrupt; restore a backup")
}
