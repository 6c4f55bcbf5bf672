//! AppendOutput, and the output of a Finalize or a Pause.

use std::{mem, sync::Arc};

use prost::Message;

use crate::{
    handlers::auth::resolve_attempt,
    model::{
        Action, ApiError, ApiResult, Caller, ErrorReason, Task,
        lease_token::LeaseState,
        output::{
            BY_TASK, MAX_APPEND_BYTES, MAX_OUTPUT_BYTES, MAX_RECORD_TEXT_BYTES,
            MAX_WRITERS_PER_LEASE, OutputLog, OutputWriter, RecordBlock, StoredChunk,
        },
        telemetry_record::TelemetryRecord,
        validate,
    },
    proto::{
        AppendOutputRequest, AppendOutputResponse, OutputChannel, OutputChunk, OutputRecord,
        append_output_request, append_output_response,
    },
    tx::{Transaction, TxResult},
};

/// Every append rewrites the inline records, and Postgres moves a row over 2 KiB out of line.
const MAX_INLINE_BYTES: usize = 1536;
/// A chunk is closed at this size.
const TARGET_CHUNK_BYTES: usize = 64 << 10;
const MAX_HEAD_BYTES: u64 = MAX_OUTPUT_BYTES / 2;
const MAX_TAIL_BYTES: u64 = MAX_OUTPUT_BYTES - MAX_HEAD_BYTES - MAX_INLINE_BYTES as u64;
/// The limit of the first scan for chunks to drop. It doubles for each further scan.
const MIN_DROP_SCAN_CHUNKS: usize = 16;

pub fn append_output(
    tx: &mut Transaction,
    caller: &Caller,
    request: &AppendOutputRequest,
) -> TxResult<AppendOutputResponse> {
    caller.require(Action::Report)?;
    validate::check_item_count("items", request.items.len())?;
    let results = tx.map_isolated(&request.items, |tx, item| append_item(tx, caller, item))?;
    let items = results
        .into_iter()
        .map(|result| append_output_response::Item {
            refusal: result.err().map(Into::into),
        });
    Ok(AppendOutputResponse {
        items: items.collect(),
    })
}

/// Appends the `output` of the request that ends the latest attempt. The caller saves `task`.
pub fn append_final_output(
    tx: &mut Transaction,
    task: &mut Task,
    output: Option<&OutputChunk>,
) -> TxResult<()> {
    if let Some(log) = build_appended_log(tx, task, output)? {
        let closed_log = OutputLog {
            is_open: false,
            ..log
        };
        save_log(tx, task, closed_log);
    }
    Ok(())
}

fn append_item(
    tx: &mut Transaction,
    caller: &Caller,
    item: &append_output_request::Item,
) -> TxResult<()> {
    let (mut task, lease) = resolve_attempt(tx, caller, &item.lease_token, &None)?;
    // The output of an attempt that the server has ended may explain why it was late.
    if !matches!(
        lease.get_state(&task),
        LeaseState::Running | LeaseState::Abandoned
    ) {
        return lease.to_lease_lost_error().into_result();
    }
    let Some(mut log) = build_appended_log(tx, &task, item.chunk.as_ref())? else {
        return Ok(());
    };
    log.is_open = true;
    let had_output = task.has_output;
    save_log(tx, &mut task, log);
    if !had_output {
        tx.save_task(&mut task);
    }
    Ok(())
}

/// Writes the chunks that the append fills, and returns the log to save. Returns `None` if `chunk`
/// has no new record.
fn build_appended_log(
    tx: &mut Transaction,
    task: &Task,
    chunk: Option<&OutputChunk>,
) -> TxResult<Option<OutputLog>> {
    let Some(chunk) = chunk.filter(|chunk| !chunk.records.is_empty()) else {
        return Ok(None);
    };
    validate_chunk(chunk)?;
    let mut log = if task.has_output {
        OutputLog::clone(&*tx.get_required(task.id)?)
    } else {
        OutputLog {
            task_id: task.id,
            ..OutputLog::default()
        }
    };
    let new_records = advance_writer(&mut log, task.latest_attempt.fencing_token, chunk)?;
    if new_records.is_empty() {
        return Ok(None);
    }
    let records = new_records.iter().map(|record| OutputRecord {
        channel: match record.channel() {
            OutputChannel::Unspecified => OutputChannel::Text.into(),
            channel => channel.into(),
        },
        time: record.time.or_else(|| Some(tx.now().to_timestamp())),
        attempt: task.attempt,
        cursor: String::new(),
        ..record.clone()
    });
    let records: Vec<_> = records.collect();
    push_records(tx, &mut log, &records);
    drop_excess_chunks(tx, &mut log)?;
    Ok(Some(log))
}

fn validate_chunk(chunk: &OutputChunk) -> ApiResult<()> {
    validate::check_size("records", chunk.encoded_len(), MAX_APPEND_BYTES)?;
    validate::check_required_name("writer_id", &chunk.writer_id)?;
    validate::check_non_negative("offset", chunk.offset)?;
    for record in &chunk.records {
        validate::check_size("text", record.text.len(), MAX_RECORD_TEXT_BYTES)?;
        validate::check_name("tool_name", &record.tool_name)?;
        validate::check_name("tool_call_id", &record.tool_call_id)?;
        validate::parse_timestamp("time", record.time)?;
        if validate::parse_enum::<OutputChannel>("channel", record.channel)? == OutputChannel::Gap {
            let problem = "is OUTPUT_CHANNEL_GAP, which only the server writes";
            return Err(ApiError::invalid_field("channel", problem));
        }
    }
    Ok(())
}

/// Counts the records of `chunk` for its writer, and returns those that are not yet stored.
fn advance_writer<'a>(
    log: &mut OutputLog,
    fencing_token: u32,
    chunk: &'a OutputChunk,
) -> ApiResult<&'a [OutputRecord]> {
    if log.fencing_token != fencing_token {
        log.fencing_token = fencing_token;
        log.writers.clear();
    }
    let writers = &mut log.writers;
    let position = writers
        .iter()
        .position(|writer| writer.id == chunk.writer_id)
        .unwrap_or(writers.len());
    if position == MAX_WRITERS_PER_LEASE {
        let message = format!(
            "the lease has {MAX_WRITERS_PER_LEASE} writers, which is the limit; reuse a writer_id"
        );
        return Err(ErrorReason::TooLarge
            .with_message(message)
            .with_field("writer_id"));
    }
    if position == writers.len() {
        writers.push(OutputWriter {
            id: chunk.writer_id.clone(),
            record_count: 0,
        });
    }
    let writer = &mut writers[position];
    let Some(duplicate_count) = writer.record_count.checked_sub(chunk.offset as u64) else {
        let problem = format!(
            "is {}, but this writer has appended {} records; send the missing ones first",
            chunk.offset, writer.record_count
        );
        return Err(ApiError::invalid_field("offset", problem));
    };
    let new_records = chunk.records.get(duplicate_count as usize..).unwrap_or(&[]);
    writer.record_count += new_records.len() as u64;
    Ok(new_records)
}

/// Leaves all of `records` inline if they fit, so that a follower needs no chunk to read them.
fn push_records(tx: &mut Transaction, log: &mut OutputLog, records: &[OutputRecord]) {
    let size_bytes: usize = records
        .iter()
        .map(Message::encoded_len)
        .map(|size_bytes| size_bytes + prost::length_delimiter_len(size_bytes))
        .sum();
    if size_bytes <= MAX_INLINE_BYTES && log.inline.bytes.len() + size_bytes > MAX_INLINE_BYTES {
        move_inline_to_chunk(tx, log);
    }
    for record in records {
        log.inline.push_record(record);
        if log.inline.bytes.len() >= TARGET_CHUNK_BYTES {
            move_inline_to_chunk(tx, log);
        }
    }
    if log.inline.bytes.len() > MAX_INLINE_BYTES {
        move_inline_to_chunk(tx, log);
    }
}

fn move_inline_to_chunk(tx: &mut Transaction, log: &mut OutputLog) {
    let next_block = RecordBlock::starting_at(log.record_count());
    let block = mem::replace(&mut log.inline, next_block);
    let size_bytes = block.bytes.len() as u64;
    if log.tail_bytes == 0 && log.head_bytes + size_bytes <= MAX_HEAD_BYTES {
        log.head_bytes += size_bytes;
        log.gap.first_index = block.end_index();
    } else {
        log.tail_bytes += size_bytes;
    }
    let id = tx.allocate_id();
    tx.insert(StoredChunk {
        id,
        task_id: log.task_id,
        block,
    });
}

/// Moves the oldest chunks of the tail to the gap, until the tail fits in [`MAX_TAIL_BYTES`].
fn drop_excess_chunks(tx: &mut Transaction, log: &mut OutputLog) -> TxResult<()> {
    let mut limit = MIN_DROP_SCAN_CHUNKS;
    while log.tail_bytes > MAX_TAIL_BYTES {
        let range = log.get_chunk_range(log.gap.end_index(), log.inline.first_index);
        let chunks = tx.scan_deleting_corrupt(&BY_TASK, range, limit)?;
        if chunks.is_empty() {
            break;
        }
        for chunk in chunks {
            if log.tail_bytes <= MAX_TAIL_BYTES {
                break;
            }
            let block = &chunk.block;
            let record_count = block.end_index() - log.gap.end_index();
            log.gap
                .extend_range(record_count, block.first_attempt, block.last_attempt);
            log.tail_bytes -= block.bytes.len() as u64;
            tx.delete::<StoredChunk>(chunk.id);
        }
        limit *= 2;
    }
    Ok(())
}

/// The caller saves `task` if it had no output.
fn save_log(tx: &mut Transaction, task: &mut Task, log: OutputLog) {
    let log = Arc::new(log);
    if task.has_output {
        tx.update::<OutputLog>(log.clone());
    } else {
        tx.insert::<OutputLog>(log.clone());
        task.has_output = true;
    }
    tx.record_telemetry(TelemetryRecord::OutputAppended { log });
}
