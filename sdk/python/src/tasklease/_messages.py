"""Converts Python values and keyword arguments to protobuf messages."""

import json
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, TypedDict, TypeVar

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message

from tasklease import pb

M = TypeVar("M", bound=Message)

MAX_BATCH_ITEMS = 1000
# Well below the server's request size limit.
_MAX_BATCH_BYTES = 3 << 20

_NON_TERMINAL_STATUSES = (pb.TASK_STATUS_QUEUED, pb.TASK_STATUS_RUNNING, pb.TASK_STATUS_PAUSED)


class ChildOptions(TypedDict, total=False):
    """The fields of `pb.TaskSpec` that an attempt may set on its child. `timeout` is in seconds."""

    label: str
    run_id: str
    labels: Mapping[str, str]
    timeout: float
    tools: pb.ToolPolicy
    agent_id: str
    limits: pb.Limits
    depends_on: Sequence[pb.Task | str]


class TaskOptions(ChildOptions, total=False):
    """The fields of `pb.TaskSpec`. `max_attempts` is short for a `retry` with only that field."""

    queue: str
    priority: int
    not_before: datetime
    max_attempts: int
    retry: pb.RetryPolicy
    concurrency: pb.Concurrency
    parent_id: str
    owner_key: str
    requester_session_key: str
    child_session_key: str
    origin: Mapping[str, str]
    notify_policy: pb.NotifyPolicy
    runtime: pb.Runtime
    scope: pb.Scope


class Filter(TypedDict, total=False):
    """The fields of `pb.TaskFilter`."""

    statuses: Sequence[pb.TaskStatus]
    kinds: Sequence[pb.TaskKind]
    runtimes: Sequence[pb.Runtime]
    delivery_statuses: Sequence[pb.DeliveryStatus]
    queues: list[str]
    task_id: str
    root_id: str
    parent_id: str
    flow_id: str
    run_id: str
    owner_key: str
    scope: pb.Scope
    session_key: str
    agent_id: str
    worker_id: str
    labels: Mapping[str, str]
    flows_only: bool
    needs_person: bool
    since: datetime
    until: datetime
    error: str


def generate_id() -> str:
    """Returns a time-prefixed id, so that ids in one commit share a page of the server's index."""
    return f"{time.time_ns() // 1_000_000:012x}{secrets.token_hex(8)}"


def serialize_value(value: object) -> str:
    """Returns a str unchanged, None as an empty string, and any other value as JSON."""
    if value is None:
        return ""
    string = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    # A model's output can contain a lone surrogate, which protobuf rejects.
    return string if string.isascii() else string.encode(errors="backslashreplace").decode()


def build_duration(seconds: float) -> Duration:
    message = Duration()
    message.FromTimedelta(timedelta(seconds=seconds))
    return message


def build_task_ref(task: pb.Task | str) -> pb.TaskRef:
    return pb.TaskRef(id=task if isinstance(task, str) else task.id)


def build_task_spec(input: object, options: Mapping[str, Any]) -> pb.TaskSpec:
    fields = _convert_fields(options)
    if "timeout" in fields:
        fields["timeout"] = build_duration(fields["timeout"])
    if "depends_on" in fields:
        if isinstance(fields["depends_on"], str | pb.Task):
            raise TypeError("depends_on must be a list of tasks or ids, got a single one")
        fields["depends_on"] = [build_task_ref(task).id for task in fields["depends_on"]]
    max_attempts = fields.pop("max_attempts", None)
    spec = pb.TaskSpec(input=serialize_value(input), **fields)
    if max_attempts is not None:
        spec.retry.max_attempts = max_attempts
    return spec


def build_task_filter(fields: Filter) -> pb.TaskFilter:
    if isinstance(fields.get("queues"), str):
        raise TypeError(
            f"queues must be a list of names, such as ['default'], got {fields['queues']!r}"
        )
    return pb.TaskFilter(**_convert_fields(fields))


def _convert_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Drops None values, and makes each naive datetime local: protobuf would read it as UTC."""
    return {
        name: value.astimezone() if isinstance(value, datetime) else value
        for name, value in fields.items()
        if value is not None
    }


def is_terminal(task: pb.Task) -> bool:
    return task.status not in _NON_TERMINAL_STATUSES


def split_into_batches(
    messages: Iterable[M], get_size_bytes: Callable[[M], int] = lambda message: message.ByteSize()
) -> Iterator[list[M]]:
    """Splits `messages` into lists that each fit in one request."""
    batch: list[M] = []
    batch_size_bytes = 0
    for message in messages:
        message_size_bytes = get_size_bytes(message)
        exceeds_size_limit = batch_size_bytes + message_size_bytes > _MAX_BATCH_BYTES
        if batch and (len(batch) == MAX_BATCH_ITEMS or exceeds_size_limit):
            yield batch
            batch = []
            batch_size_bytes = 0
        batch.append(message)
        batch_size_bytes += message_size_bytes
    if batch:
        yield batch
