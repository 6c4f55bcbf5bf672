//! ListOutput, and the reads of FollowOutput.

use std::sync::Arc;

use prost::Message;

use crate::{
    handlers::auth::{authorize, find_task_by_ref},
    model::{
        Action, ApiResult, Caller, ErrorReason, Id,
        event::parse_cursor,
        limits::MAX_BATCH_ITEMS,
        output::{
            BY_TASK, OutputLog, RecordBlock, format_cursor, get_next_index, unreadable_output_error,
        },
        validate,
    },
    proto::{FollowOutputRequest, ListOutputRequest, ListOutputResponse, OutputRecord, TaskRef},
    tx::{Transaction, TxResult},
};

const CHUNKS_PER_PAGE: usize = 16;
/// Small, because each stalled stream retains its last message.
const TARGET_PAGE_BYTES: usize = 256 << 10;

/// A position in a task's output, and which records to return from it.
pub struct OutputReader {
    task: Option<TaskRef>,
    /// Zero matches every attempt.
    attempt: i32,
    page_size: usize,
    next_index: u64,
}

#[derive(Default)]
pub struct OutputPage {
    pub records: Vec<OutputRecord>,
    /// Set if records are stored after this page.
    pub has_more: bool,
    /// Set if the task, or the requested attempt, can produce no record after this page.
    pub has_ended: bool,
    next_index: u64,
    size_bytes: usize,
}

pub fn list_output(
    tx: &mut Transaction,
    caller: &Caller,
    request: &ListOutputRequest,
) -> TxResult<ListOutputResponse> {
    let reader = OutputReader {
        task: request.task.clone(),
        attempt: request.attempt,
        page_size: validate::parse_page_size(request.page_size)?,
        next_index: get_next_index(validate::parse_page_token(&request.page_token)?),
    };
    if request.newest_first {
        let (log, _) = reader.open_log(tx, caller)?;
        let end_index = match request.page_token.as_str() {
            "" => log.record_count(),
            _ => reader.next_index,
        };
        return reader.read_page_backward(tx, &log, end_index);
    }
    let page = reader.read_page(tx, caller)?;
    let cursor = format_cursor(page.next_index);
    Ok(ListOutputResponse {
        records: page.records,
        next_page_token: if page.has_more {
            cursor.clone()
        } else {
            String::new()
        },
        cursor,
    })
}

impl OutputReader {
    pub fn for_follow(request: &FollowOutputRequest) -> ApiResult<Self> {
        let cursor = (!request.cursor.is_empty()).then(|| parse_cursor(&request.cursor));
        Ok(Self {
            task: request.task.clone(),
            attempt: request.attempt,
            page_size: MAX_BATCH_ITEMS,
            next_index: get_next_index(cursor.transpose()?),
        })
    }

    pub fn cursor(&self) -> String {
        format_cursor(self.next_index)
    }

    /// Makes later reads use `task_id`, since a run id may come to match another task.
    pub fn set_task_id(&mut self, task_id: Id) {
        self.task = Some(TaskRef {
            id: task_id.to_string(),
            ..TaskRef::default()
        });
    }

    pub fn advance_past(&mut self, page: &OutputPage) {
        self.next_index = page.next_index;
    }

    /// Checks the request, and returns the id of its task.
    pub fn resolve_task(&self, tx: &mut Transaction, caller: &Caller) -> TxResult<Id> {
        Ok(self.open_log(tx, caller)?.0.task_id)
    }

    pub fn read_page(&self, tx: &mut Transaction, caller: &Caller) -> TxResult<OutputPage> {
        let (log, is_complete) = self.open_log(tx, caller)?;
        let mut page = self.start_page();
        if (log.gap.first_index..log.gap.end_index()).contains(&page.next_index) {
            self.add_gap(&mut page, &log.gap);
        } else if page.next_index < log.inline.first_index {
            self.add_chunks(tx, &mut page, &log)?;
        }
        if page.next_index >= log.inline.first_index {
            self.add_block(&mut page, &log.inline)?;
        }
        page.has_more = page.next_index < log.record_count();
        page.has_ended = is_complete && !page.has_more;
        Ok(page)
    }

    /// Returns the last records before `end_index`, newest first.
    fn read_page_backward(
        &self,
        tx: &mut Transaction,
        log: &OutputLog,
        end_index: u64,
    ) -> TxResult<ListOutputResponse> {
        let mut page = OutputPage::default();
        let mut start_index = end_index;
        for _ in 0..CHUNKS_PER_PAGE {
            if start_index == 0 || self.is_page_full(&page) {
                break;
            }
            let last_index = start_index - 1;
            if (log.gap.first_index..log.gap.end_index()).contains(&last_index) {
                start_index = log.gap.first_index;
                page.next_index = start_index;
                self.add_gap(&mut page, &log.gap);
                continue;
            }
            for record in decode_block_through(tx, log, last_index)?.into_iter().rev() {
                if self.is_page_full(&page) {
                    break;
                }
                start_index -= 1;
                self.add_record(&mut page, record);
            }
        }
        Ok(ListOutputResponse {
            records: page.records,
            next_page_token: match start_index {
                0 => String::new(),
                _ => format_cursor(start_index),
            },
            cursor: format_cursor(end_index),
        })
    }

    /// Returns the new records of `log` without reading the store, or `None` if that takes
    /// [`Self::read_page`].
    pub fn read_inline_page(&self, log: &OutputLog) -> Option<OutputPage> {
        let is_attempt_current = self.attempt == 0 || self.attempt == log.inline.last_attempt;
        if self.next_index < log.inline.first_index || !is_attempt_current {
            return None;
        }
        let mut page = self.start_page();
        self.add_block(&mut page, &log.inline).ok()?;
        Some(page)
    }

    /// Also returns `true` if no more records are expected.
    fn open_log(&self, tx: &mut Transaction, caller: &Caller) -> TxResult<(Arc<OutputLog>, bool)> {
        authorize(tx, caller, Action::Read)?;
        validate::check_non_negative("attempt", self.attempt)?;
        let task = find_task_by_ref(tx, caller, &self.task)?;
        let log = if task.has_output {
            tx.get_required(task.id)?
        } else {
            Arc::new(OutputLog {
                task_id: task.id,
                ..OutputLog::default()
            })
        };
        if self.next_index > log.record_count() {
            return ErrorReason::CursorExpired.reject(format!(
                "the cursor is past the output of {task}, so it is from another task or from \
                 before a restore; read from the start"
            ));
        }
        let is_complete = !task.is_live() || (1..task.attempt).contains(&self.attempt);
        Ok((log, is_complete))
    }

    fn start_page(&self) -> OutputPage {
        OutputPage {
            next_index: self.next_index,
            ..OutputPage::default()
        }
    }

    fn add_gap(&self, page: &mut OutputPage, gap: &RecordBlock) {
        if self.matches_block(gap) {
            let mut record = gap.to_gap_record(page.next_index);
            record.attempt = record.attempt.max(self.attempt);
            page.records.push(record);
        }
        page.next_index = gap.end_index();
    }

    /// Stops at the gap, and when `page` is full.
    fn add_chunks(
        &self,
        tx: &mut Transaction,
        page: &mut OutputPage,
        log: &OutputLog,
    ) -> TxResult<()> {
        let range = log.get_chunk_range(page.next_index, log.inline.first_index);
        for chunk in tx.scan_strict(&BY_TASK, range, CHUNKS_PER_PAGE)? {
            if chunk.block.first_index > page.next_index {
                break;
            }
            self.add_block(page, &chunk.block)?;
        }
        if page.next_index == self.next_index {
            return unreadable_output_error().into_result();
        }
        Ok(())
    }

    /// `block` must contain the record `page.next_index`, or end there.
    fn add_block(&self, page: &mut OutputPage, block: &RecordBlock) -> ApiResult<()> {
        if !self.matches_block(block) {
            page.next_index = page.next_index.max(block.end_index());
            return Ok(());
        }
        for record in block.decode_from(page.next_index) {
            if self.is_page_full(page) {
                break;
            }
            page.next_index += 1;
            self.add_record(page, record?);
        }
        Ok(())
    }

    fn add_record(&self, page: &mut OutputPage, record: OutputRecord) {
        if self.attempt == 0 || self.attempt == record.attempt {
            page.size_bytes += record.encoded_len();
            page.records.push(record);
        }
    }

    fn is_page_full(&self, page: &OutputPage) -> bool {
        page.records.len() == self.page_size || page.size_bytes >= TARGET_PAGE_BYTES
    }

    fn matches_block(&self, block: &RecordBlock) -> bool {
        self.attempt == 0 || (block.first_attempt..=block.last_attempt).contains(&self.attempt)
    }
}

/// Decodes the block that contains the record `last_index`, up to and including that record.
fn decode_block_through(
    tx: &mut Transaction,
    log: &OutputLog,
    last_index: u64,
) -> TxResult<Vec<OutputRecord>> {
    let decode_block = |block: &RecordBlock| -> ApiResult<Vec<OutputRecord>> {
        let offset = last_index.checked_sub(block.first_index);
        let record_count = offset.ok_or_else(unreadable_output_error)? as usize + 1;
        block.decode_from(0).take(record_count).collect()
    };
    if last_index >= log.inline.first_index {
        return Ok(decode_block(&log.inline)?);
    }
    let range = log.get_chunk_range(last_index, log.inline.first_index);
    let chunk = tx.scan_strict(&BY_TASK, range, 1)?.pop();
    Ok(decode_block(
        &chunk.ok_or_else(unreadable_output_error)?.block,
    )?)
}
