"""Buffers the output that handlers write, and appends that of many attempts in one RPC."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Literal, NotRequired, TypedDict

from tasklease import pb
from tasklease._connection import Connection, is_retryable
from tasklease._errors import RpcError
from tasklease._messages import serialize_value, split_into_batches
from tasklease._threads import CallbackQueue, get_sdk_loop

log = logging.getLogger("tasklease")

Channel = Literal["text", "stdout", "stderr", "tool_call", "tool_result", "session"]

_CHANNELS = {
    "text": pb.OUTPUT_CHANNEL_TEXT,
    "stdout": pb.OUTPUT_CHANNEL_STDOUT,
    "stderr": pb.OUTPUT_CHANNEL_STDERR,
    "tool_call": pb.OUTPUT_CHANNEL_TOOL_CALL,
    "tool_result": pb.OUTPUT_CHANNEL_TOOL_RESULT,
    "session": pb.OUTPUT_CHANNEL_SESSION,
}
# A character has at most 4 bytes, so these are within the server's limits of 64 KiB and 512 bytes.
_MAX_TEXT_CHARS = 16 << 10
_MAX_NAME_CHARS = 128
MAX_BUFFERED_BYTES = 4 << 20
_MAX_CHUNK_BYTES = 512 << 10
# Counted for each record beyond its encoded size, to bound the number of tiny records.
_RECORD_OVERHEAD_BYTES = 128
# A shorter attempt needs no AppendOutput, because its outcome carries its output.
_FIRST_APPEND_DELAY = 0.05
_REFUSAL_RETRY_DELAY = 0.25
# A lease has one worker, so the id need not be unique.
_WRITER_ID = "worker"


class ToolFields(TypedDict):
    """The fields of a tool call or a tool result."""

    tool_name: NotRequired[str]
    tool_call_id: NotRequired[str]
    is_error: NotRequired[bool]


def build_records(value: object, channel: Channel, fields: ToolFields) -> Iterator[pb.OutputRecord]:
    """Yields one or more records that have the complete text of `value`."""
    if channel not in _CHANNELS:
        raise ValueError(f"channel must be one of {', '.join(_CHANNELS)}, got {channel!r}")
    text = serialize_value(value)
    for start in range(0, len(text) or 1, _MAX_TEXT_CHARS):
        record = pb.OutputRecord(
            channel=_CHANNELS[channel], text=text[start : start + _MAX_TEXT_CHARS], **fields
        )
        record.tool_name = record.tool_name[:_MAX_NAME_CHARS]
        record.tool_call_id = record.tool_call_id[:_MAX_NAME_CHARS]
        record.time.FromNanoseconds(time.time_ns())
        yield record


class OutputBuffer:
    """The records of one attempt that the server has not acknowledged. It is thread-safe."""

    def __init__(self, lease: pb.Lease, sender: "OutputSender") -> None:
        self.lease = lease
        self.first_append_time = time.monotonic() + _FIRST_APPEND_DELAY
        self._sender = sender
        self._lock = threading.Lock()
        self._records: deque[pb.OutputRecord] = deque()
        # The number of acknowledged records, which precede `_records`.
        self._offset = 0
        self._size_bytes = 0
        # True from when the buffer is queued until its append has been answered.
        self._is_queued = False
        self._is_closed = False
        self._drain_future: Future[None] | None = None

    def push_records(self, records: Iterator[pb.OutputRecord]) -> None:
        """Discards `records` if the buffer is closed."""
        new_records = list(records)
        with self._lock:
            if not self._is_closed:
                self._records += new_records
                self._size_bytes += sum(map(_get_size_bytes, new_records))
                self._enqueue()

    def get_drain_future(self, max_bytes: int) -> Future[None] | None:
        """Returns None if at most `max_bytes` are buffered, or else a future of the next change."""
        with self._lock:
            if self._size_bytes <= max_bytes:
                return None
            if not self._drain_future:
                self._drain_future = Future()
                # One waiter's cancellation must not affect the others.
                self._drain_future.set_running_or_notify_cancel()
            return self._drain_future

    async def wait_until_within(self, max_bytes: int) -> None:
        while future := self.get_drain_future(max_bytes):
            await asyncio.wrap_future(future)

    async def move_to_outcome(self, outcome: object) -> None:
        """Closes the buffer once its records are stored, or fit in `outcome`.

        They may overlap an append in flight, which the server deduplicates.
        """
        if isinstance(outcome, pb.FinalizeRequest | pb.PauseRequest):
            await self.wait_until_within(_MAX_CHUNK_BYTES)
            if chunk := self.peek_chunk():
                outcome.output.CopyFrom(chunk)
        else:
            await self.wait_until_within(0)
        self.close()

    def peek_chunk(self) -> pb.OutputChunk | None:
        """Copies the oldest records that fit in one chunk. Returns None if there are none."""
        with self._lock:
            if not self._records:
                return None
            chunk = pb.OutputChunk(writer_id=_WRITER_ID, offset=self._offset)
            size_bytes = 0
            for record in self._records:
                size_bytes += _get_size_bytes(record)
                if size_bytes > _MAX_CHUNK_BYTES:
                    break
                chunk.records.append(record)
            return chunk

    def acknowledge_records(self, record_count: int) -> None:
        """Completes an append, and requeues the buffer if other records remain."""
        with self._lock:
            for _ in range(min(record_count, len(self._records))):
                self._size_bytes -= _get_size_bytes(self._records.popleft())
            self._offset += record_count
            self._is_queued = False
            self._enqueue()
            self._wake_waiters()

    def close(self) -> bool:
        """Discards the buffered and all later records. Returns False if it was already closed."""
        with self._lock:
            was_open = not self._is_closed
            self._is_closed = True
            self._records.clear()
            self._size_bytes = 0
            self._wake_waiters()
            return was_open

    def _enqueue(self) -> None:
        if self._records and not self._is_queued:
            self._is_queued = True
            self._sender.enqueue_buffer(self)

    def _wake_waiters(self) -> None:
        if self._drain_future:
            self._drain_future.set_result(None)
            self._drain_future = None


class OutputSender:
    """Appends the records of queued buffers, on the SDK's event loop."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._callback_queue = CallbackQueue(get_sdk_loop())
        self._buffers: list[OutputBuffer] = []
        self._buffer_queued = asyncio.Event()

    def enqueue_buffer(self, buffer: OutputBuffer) -> None:
        """Thread-safe."""
        self._callback_queue.post_callback(lambda: self._add_buffer_when_due(buffer))

    async def run_append_loop(self) -> None:
        while True:
            await self._buffer_queued.wait()
            self._buffer_queued.clear()
            buffers_by_token = {buffer.lease.token: buffer for buffer in self._buffers}
            self._buffers = []
            items = (
                pb.AppendOutputRequest.Item(lease_token=token, chunk=chunk)
                for token, buffer in buffers_by_token.items()
                if (chunk := buffer.peek_chunk())
            )
            for batch in split_into_batches(items, _get_item_size_bytes):
                refusals = await append_items(self._connection, batch)
                if any(map(is_retryable, refusals)):
                    await asyncio.sleep(_REFUSAL_RETRY_DELAY)
                for item, refusal in zip(batch, refusals, strict=False):
                    _apply_reply(buffers_by_token[item.lease_token], item.chunk, refusal)

    def _add_buffer_when_due(self, buffer: OutputBuffer) -> None:
        if (delay := buffer.first_append_time - time.monotonic()) > 0:
            get_sdk_loop().call_later(delay, self._add_buffer_when_due, buffer)
        else:
            self._buffers.append(buffer)
            self._buffer_queued.set()


async def append_items(
    connection: Connection, items: list[pb.AppendOutputRequest.Item]
) -> list[pb.Refusal]:
    """Returns a refusal for each item. That of a stored item is empty."""
    try:
        response = await connection.send_request(pb.AppendOutputRequest(items=items))
    except RpcError as error:
        return [pb.Refusal(code=error.code.value[0], message=str(error))] * len(items)
    return [item.refusal for item in response.items]


def warn_of_lost_output(task_id: str, cause: object) -> None:
    log.warning("the remaining output of task %s is not recorded: %s", task_id, cause)


def _apply_reply(buffer: OutputBuffer, chunk: pb.OutputChunk, refusal: pb.Refusal) -> None:
    if not refusal.code:
        buffer.acknowledge_records(len(chunk.records))
    elif is_retryable(refusal):
        buffer.acknowledge_records(0)
    elif buffer.close():
        warn_of_lost_output(buffer.lease.task.id, refusal.message)


def _get_size_bytes(record: pb.OutputRecord) -> int:
    return record.ByteSize() + _RECORD_OVERHEAD_BYTES


def _get_item_size_bytes(item: pb.AppendOutputRequest.Item) -> int:
    return item.ByteSize() + len(item.chunk.records) * _RECORD_OVERHEAD_BYTES
