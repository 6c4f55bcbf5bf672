import datetime

from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TaskStatus(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TASK_STATUS_UNSPECIFIED: _ClassVar[TaskStatus]
    TASK_STATUS_QUEUED: _ClassVar[TaskStatus]
    TASK_STATUS_RUNNING: _ClassVar[TaskStatus]
    TASK_STATUS_PAUSED: _ClassVar[TaskStatus]
    TASK_STATUS_SUCCEEDED: _ClassVar[TaskStatus]
    TASK_STATUS_FAILED: _ClassVar[TaskStatus]
    TASK_STATUS_TIMED_OUT: _ClassVar[TaskStatus]
    TASK_STATUS_CANCELLED: _ClassVar[TaskStatus]
    TASK_STATUS_LOST: _ClassVar[TaskStatus]

class TaskKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TASK_KIND_UNSPECIFIED: _ClassVar[TaskKind]
    TASK_KIND_WORK: _ClassVar[TaskKind]
    TASK_KIND_FLOW: _ClassVar[TaskKind]
    TASK_KIND_GOAL: _ClassVar[TaskKind]
    TASK_KIND_GOAL_TURN: _ClassVar[TaskKind]
    TASK_KIND_GOAL_CHECK: _ClassVar[TaskKind]
    TASK_KIND_SOP_RUN: _ClassVar[TaskKind]
    TASK_KIND_SOP_STEP: _ClassVar[TaskKind]

class Runtime(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    RUNTIME_UNSPECIFIED: _ClassVar[Runtime]
    RUNTIME_SUBAGENT: _ClassVar[Runtime]
    RUNTIME_ACP: _ClassVar[Runtime]
    RUNTIME_CLI: _ClassVar[Runtime]
    RUNTIME_CRON: _ClassVar[Runtime]

class Scope(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SCOPE_UNSPECIFIED: _ClassVar[Scope]
    SCOPE_SESSION: _ClassVar[Scope]
    SCOPE_SYSTEM: _ClassVar[Scope]

class NotifyPolicy(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    NOTIFY_POLICY_UNSPECIFIED: _ClassVar[NotifyPolicy]
    NOTIFY_POLICY_DONE_ONLY: _ClassVar[NotifyPolicy]
    NOTIFY_POLICY_STATE_CHANGES: _ClassVar[NotifyPolicy]
    NOTIFY_POLICY_SILENT: _ClassVar[NotifyPolicy]

class DeliveryStatus(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DELIVERY_STATUS_UNSPECIFIED: _ClassVar[DeliveryStatus]
    DELIVERY_STATUS_PENDING: _ClassVar[DeliveryStatus]
    DELIVERY_STATUS_DELIVERED: _ClassVar[DeliveryStatus]
    DELIVERY_STATUS_SESSION_QUEUED: _ClassVar[DeliveryStatus]
    DELIVERY_STATUS_FAILED: _ClassVar[DeliveryStatus]
    DELIVERY_STATUS_PARENT_MISSING: _ClassVar[DeliveryStatus]
    DELIVERY_STATUS_NOT_APPLICABLE: _ClassVar[DeliveryStatus]

class Outcome(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OUTCOME_UNSPECIFIED: _ClassVar[Outcome]
    OUTCOME_COMPLETE: _ClassVar[Outcome]
    OUTCOME_BLOCKED: _ClassVar[Outcome]

class WaitingFor(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    WAITING_FOR_UNSPECIFIED: _ClassVar[WaitingFor]
    WAITING_FOR_WORKER: _ClassVar[WaitingFor]
    WAITING_FOR_TIME: _ClassVar[WaitingFor]
    WAITING_FOR_CONCURRENCY: _ClassVar[WaitingFor]
    WAITING_FOR_PAUSED_ANCESTOR: _ClassVar[WaitingFor]
    WAITING_FOR_PAUSED_QUEUE: _ClassVar[WaitingFor]
    WAITING_FOR_BUDGET: _ClassVar[WaitingFor]
    WAITING_FOR_DEPENDENCIES: _ClassVar[WaitingFor]
    WAITING_FOR_QUEUE_RUNNING_LIMIT: _ClassVar[WaitingFor]
    WAITING_FOR_QUEUE_RATE_LIMIT: _ClassVar[WaitingFor]
    WAITING_FOR_WORKSPACE: _ClassVar[WaitingFor]

class PauseReason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PAUSE_REASON_UNSPECIFIED: _ClassVar[PauseReason]
    PAUSE_REASON_OPERATOR: _ClassVar[PauseReason]
    PAUSE_REASON_NEEDS_INPUT: _ClassVar[PauseReason]
    PAUSE_REASON_HUMAN_ESCALATION: _ClassVar[PauseReason]
    PAUSE_REASON_EXTERNAL_DEPENDENCY: _ClassVar[PauseReason]
    PAUSE_REASON_PROVIDER_UNAVAILABLE: _ClassVar[PauseReason]
    PAUSE_REASON_CHILDREN: _ClassVar[PauseReason]
    PAUSE_REASON_APPROVAL: _ClassVar[PauseReason]
    PAUSE_REASON_COMPLETION_REVIEW: _ClassVar[PauseReason]
    PAUSE_REASON_VERIFIER_BLOCKED: _ClassVar[PauseReason]
    PAUSE_REASON_BUDGET_EXHAUSTED: _ClassVar[PauseReason]
    PAUSE_REASON_BUDGET_UNAVAILABLE: _ClassVar[PauseReason]
    PAUSE_REASON_NO_PROGRESS: _ClassVar[PauseReason]
    PAUSE_REASON_WORKER_LOST: _ClassVar[PauseReason]
    PAUSE_REASON_AGENT_UNAVAILABLE: _ClassVar[PauseReason]
    PAUSE_REASON_QUARANTINED: _ClassVar[PauseReason]
    PAUSE_REASON_MESSAGE: _ClassVar[PauseReason]
    PAUSE_REASON_QUOTA_EXHAUSTED: _ClassVar[PauseReason]

class EventType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    EVENT_TYPE_UNSPECIFIED: _ClassVar[EventType]
    EVENT_TYPE_CREATED: _ClassVar[EventType]
    EVENT_TYPE_STARTED: _ClassVar[EventType]
    EVENT_TYPE_PROGRESS: _ClassVar[EventType]
    EVENT_TYPE_PAUSED: _ClassVar[EventType]
    EVENT_TYPE_RESUMED: _ClassVar[EventType]
    EVENT_TYPE_REQUEUED: _ClassVar[EventType]
    EVENT_TYPE_CANCEL_REQUESTED: _ClassVar[EventType]
    EVENT_TYPE_LEASE_LAPSED: _ClassVar[EventType]
    EVENT_TYPE_RECOVERED: _ClassVar[EventType]
    EVENT_TYPE_ENDED: _ClassVar[EventType]
    EVENT_TYPE_DELIVERY_CHANGED: _ClassVar[EventType]
    EVENT_TYPE_UPDATED: _ClassVar[EventType]
    EVENT_TYPE_READY: _ClassVar[EventType]
TASK_STATUS_UNSPECIFIED: TaskStatus
TASK_STATUS_QUEUED: TaskStatus
TASK_STATUS_RUNNING: TaskStatus
TASK_STATUS_PAUSED: TaskStatus
TASK_STATUS_SUCCEEDED: TaskStatus
TASK_STATUS_FAILED: TaskStatus
TASK_STATUS_TIMED_OUT: TaskStatus
TASK_STATUS_CANCELLED: TaskStatus
TASK_STATUS_LOST: TaskStatus
TASK_KIND_UNSPECIFIED: TaskKind
TASK_KIND_WORK: TaskKind
TASK_KIND_FLOW: TaskKind
TASK_KIND_GOAL: TaskKind
TASK_KIND_GOAL_TURN: TaskKind
TASK_KIND_GOAL_CHECK: TaskKind
TASK_KIND_SOP_RUN: TaskKind
TASK_KIND_SOP_STEP: TaskKind
RUNTIME_UNSPECIFIED: Runtime
RUNTIME_SUBAGENT: Runtime
RUNTIME_ACP: Runtime
RUNTIME_CLI: Runtime
RUNTIME_CRON: Runtime
SCOPE_UNSPECIFIED: Scope
SCOPE_SESSION: Scope
SCOPE_SYSTEM: Scope
NOTIFY_POLICY_UNSPECIFIED: NotifyPolicy
NOTIFY_POLICY_DONE_ONLY: NotifyPolicy
NOTIFY_POLICY_STATE_CHANGES: NotifyPolicy
NOTIFY_POLICY_SILENT: NotifyPolicy
DELIVERY_STATUS_UNSPECIFIED: DeliveryStatus
DELIVERY_STATUS_PENDING: DeliveryStatus
DELIVERY_STATUS_DELIVERED: DeliveryStatus
DELIVERY_STATUS_SESSION_QUEUED: DeliveryStatus
DELIVERY_STATUS_FAILED: DeliveryStatus
DELIVERY_STATUS_PARENT_MISSING: DeliveryStatus
DELIVERY_STATUS_NOT_APPLICABLE: DeliveryStatus
OUTCOME_UNSPECIFIED: Outcome
OUTCOME_COMPLETE: Outcome
OUTCOME_BLOCKED: Outcome
WAITING_FOR_UNSPECIFIED: WaitingFor
WAITING_FOR_WORKER: WaitingFor
WAITING_FOR_TIME: WaitingFor
WAITING_FOR_CONCURRENCY: WaitingFor
WAITING_FOR_PAUSED_ANCESTOR: WaitingFor
WAITING_FOR_PAUSED_QUEUE: WaitingFor
WAITING_FOR_BUDGET: WaitingFor
WAITING_FOR_DEPENDENCIES: WaitingFor
WAITING_FOR_QUEUE_RUNNING_LIMIT: WaitingFor
WAITING_FOR_QUEUE_RATE_LIMIT: WaitingFor
WAITING_FOR_WORKSPACE: WaitingFor
PAUSE_REASON_UNSPECIFIED: PauseReason
PAUSE_REASON_OPERATOR: PauseReason
PAUSE_REASON_NEEDS_INPUT: PauseReason
PAUSE_REASON_HUMAN_ESCALATION: PauseReason
PAUSE_REASON_EXTERNAL_DEPENDENCY: PauseReason
PAUSE_REASON_PROVIDER_UNAVAILABLE: PauseReason
PAUSE_REASON_CHILDREN: PauseReason
PAUSE_REASON_APPROVAL: PauseReason
PAUSE_REASON_COMPLETION_REVIEW: PauseReason
PAUSE_REASON_VERIFIER_BLOCKED: PauseReason
PAUSE_REASON_BUDGET_EXHAUSTED: PauseReason
PAUSE_REASON_BUDGET_UNAVAILABLE: PauseReason
PAUSE_REASON_NO_PROGRESS: PauseReason
PAUSE_REASON_WORKER_LOST: PauseReason
PAUSE_REASON_AGENT_UNAVAILABLE: PauseReason
PAUSE_REASON_QUARANTINED: PauseReason
PAUSE_REASON_MESSAGE: PauseReason
PAUSE_REASON_QUOTA_EXHAUSTED: PauseReason
EVENT_TYPE_UNSPECIFIED: EventType
EVENT_TYPE_CREATED: EventType
EVENT_TYPE_STARTED: EventType
EVENT_TYPE_PROGRESS: EventType
EVENT_TYPE_PAUSED: EventType
EVENT_TYPE_RESUMED: EventType
EVENT_TYPE_REQUEUED: EventType
EVENT_TYPE_CANCEL_REQUESTED: EventType
EVENT_TYPE_LEASE_LAPSED: EventType
EVENT_TYPE_RECOVERED: EventType
EVENT_TYPE_ENDED: EventType
EVENT_TYPE_DELIVERY_CHANGED: EventType
EVENT_TYPE_UPDATED: EventType
EVENT_TYPE_READY: EventType

class Task(_message.Message):
    __slots__ = ("id", "kind", "status", "spec", "revision", "root_id", "flow_id", "requester", "attempt", "worker_id", "waiting_for", "blockers", "progress_summary", "checkpoint", "resume_input", "result", "error", "outcome", "delivery_status", "cancel_reason", "create_time", "start_time", "last_event_time", "lease_expire_time", "cancel_request_time", "end_time", "cleanup_time", "delivery_error", "unconfirmed", "preview", "pending_dependency_ids", "pending_message_count", "step_count", "answer_count")
    ID_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    ROOT_ID_FIELD_NUMBER: _ClassVar[int]
    FLOW_ID_FIELD_NUMBER: _ClassVar[int]
    REQUESTER_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    WORKER_ID_FIELD_NUMBER: _ClassVar[int]
    WAITING_FOR_FIELD_NUMBER: _ClassVar[int]
    BLOCKERS_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_SUMMARY_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    RESUME_INPUT_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    DELIVERY_STATUS_FIELD_NUMBER: _ClassVar[int]
    CANCEL_REASON_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    LAST_EVENT_TIME_FIELD_NUMBER: _ClassVar[int]
    LEASE_EXPIRE_TIME_FIELD_NUMBER: _ClassVar[int]
    CANCEL_REQUEST_TIME_FIELD_NUMBER: _ClassVar[int]
    END_TIME_FIELD_NUMBER: _ClassVar[int]
    CLEANUP_TIME_FIELD_NUMBER: _ClassVar[int]
    DELIVERY_ERROR_FIELD_NUMBER: _ClassVar[int]
    UNCONFIRMED_FIELD_NUMBER: _ClassVar[int]
    PREVIEW_FIELD_NUMBER: _ClassVar[int]
    PENDING_DEPENDENCY_IDS_FIELD_NUMBER: _ClassVar[int]
    PENDING_MESSAGE_COUNT_FIELD_NUMBER: _ClassVar[int]
    STEP_COUNT_FIELD_NUMBER: _ClassVar[int]
    ANSWER_COUNT_FIELD_NUMBER: _ClassVar[int]
    id: str
    kind: TaskKind
    status: TaskStatus
    spec: TaskSpec
    revision: int
    root_id: str
    flow_id: str
    requester: Requester
    attempt: int
    worker_id: str
    waiting_for: WaitingFor
    blockers: _containers.RepeatedCompositeFieldContainer[Blocker]
    progress_summary: str
    checkpoint: str
    resume_input: str
    result: str
    error: str
    outcome: Outcome
    delivery_status: DeliveryStatus
    cancel_reason: str
    create_time: _timestamp_pb2.Timestamp
    start_time: _timestamp_pb2.Timestamp
    last_event_time: _timestamp_pb2.Timestamp
    lease_expire_time: _timestamp_pb2.Timestamp
    cancel_request_time: _timestamp_pb2.Timestamp
    end_time: _timestamp_pb2.Timestamp
    cleanup_time: _timestamp_pb2.Timestamp
    delivery_error: str
    unconfirmed: bool
    preview: bool
    pending_dependency_ids: _containers.RepeatedScalarFieldContainer[str]
    pending_message_count: int
    step_count: int
    answer_count: int
    def __init__(self, id: _Optional[str] = ..., kind: _Optional[_Union[TaskKind, str]] = ..., status: _Optional[_Union[TaskStatus, str]] = ..., spec: _Optional[_Union[TaskSpec, _Mapping]] = ..., revision: _Optional[int] = ..., root_id: _Optional[str] = ..., flow_id: _Optional[str] = ..., requester: _Optional[_Union[Requester, _Mapping]] = ..., attempt: _Optional[int] = ..., worker_id: _Optional[str] = ..., waiting_for: _Optional[_Union[WaitingFor, str]] = ..., blockers: _Optional[_Iterable[_Union[Blocker, _Mapping]]] = ..., progress_summary: _Optional[str] = ..., checkpoint: _Optional[str] = ..., resume_input: _Optional[str] = ..., result: _Optional[str] = ..., error: _Optional[str] = ..., outcome: _Optional[_Union[Outcome, str]] = ..., delivery_status: _Optional[_Union[DeliveryStatus, str]] = ..., cancel_reason: _Optional[str] = ..., create_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., start_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., last_event_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., lease_expire_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., cancel_request_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., end_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., cleanup_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., delivery_error: _Optional[str] = ..., unconfirmed: _Optional[bool] = ..., preview: _Optional[bool] = ..., pending_dependency_ids: _Optional[_Iterable[str]] = ..., pending_message_count: _Optional[int] = ..., step_count: _Optional[int] = ..., answer_count: _Optional[int] = ...) -> None: ...

class TaskSpec(_message.Message):
    __slots__ = ("input", "label", "run_id", "runtime", "scope", "owner_key", "requester_session_key", "child_session_key", "origin", "notify_policy", "parent_id", "agent_id", "queue", "priority", "not_before", "timeout", "retry", "concurrency", "tools", "labels", "limits", "depends_on")
    class OriginEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    INPUT_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    OWNER_KEY_FIELD_NUMBER: _ClassVar[int]
    REQUESTER_SESSION_KEY_FIELD_NUMBER: _ClassVar[int]
    CHILD_SESSION_KEY_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    NOTIFY_POLICY_FIELD_NUMBER: _ClassVar[int]
    PARENT_ID_FIELD_NUMBER: _ClassVar[int]
    AGENT_ID_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    NOT_BEFORE_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    RETRY_FIELD_NUMBER: _ClassVar[int]
    CONCURRENCY_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    DEPENDS_ON_FIELD_NUMBER: _ClassVar[int]
    input: str
    label: str
    run_id: str
    runtime: Runtime
    scope: Scope
    owner_key: str
    requester_session_key: str
    child_session_key: str
    origin: _containers.ScalarMap[str, str]
    notify_policy: NotifyPolicy
    parent_id: str
    agent_id: str
    queue: str
    priority: int
    not_before: _timestamp_pb2.Timestamp
    timeout: _duration_pb2.Duration
    retry: RetryPolicy
    concurrency: Concurrency
    tools: ToolPolicy
    labels: _containers.ScalarMap[str, str]
    limits: Limits
    depends_on: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, input: _Optional[str] = ..., label: _Optional[str] = ..., run_id: _Optional[str] = ..., runtime: _Optional[_Union[Runtime, str]] = ..., scope: _Optional[_Union[Scope, str]] = ..., owner_key: _Optional[str] = ..., requester_session_key: _Optional[str] = ..., child_session_key: _Optional[str] = ..., origin: _Optional[_Mapping[str, str]] = ..., notify_policy: _Optional[_Union[NotifyPolicy, str]] = ..., parent_id: _Optional[str] = ..., agent_id: _Optional[str] = ..., queue: _Optional[str] = ..., priority: _Optional[int] = ..., not_before: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., timeout: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ..., retry: _Optional[_Union[RetryPolicy, _Mapping]] = ..., concurrency: _Optional[_Union[Concurrency, _Mapping]] = ..., tools: _Optional[_Union[ToolPolicy, _Mapping]] = ..., labels: _Optional[_Mapping[str, str]] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., depends_on: _Optional[_Iterable[str]] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("tokens", "cost_micro_usd", "turns")
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    COST_MICRO_USD_FIELD_NUMBER: _ClassVar[int]
    TURNS_FIELD_NUMBER: _ClassVar[int]
    tokens: int
    cost_micro_usd: int
    turns: int
    def __init__(self, tokens: _Optional[int] = ..., cost_micro_usd: _Optional[int] = ..., turns: _Optional[int] = ...) -> None: ...

class TaskRef(_message.Message):
    __slots__ = ("id", "run_id", "owner_key", "scope", "parent_id")
    ID_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    OWNER_KEY_FIELD_NUMBER: _ClassVar[int]
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    PARENT_ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    run_id: str
    owner_key: str
    scope: Scope
    parent_id: str
    def __init__(self, id: _Optional[str] = ..., run_id: _Optional[str] = ..., owner_key: _Optional[str] = ..., scope: _Optional[_Union[Scope, str]] = ..., parent_id: _Optional[str] = ...) -> None: ...

class Requester(_message.Message):
    __slots__ = ("credential", "principal", "surface", "channel", "route", "by_model")
    CREDENTIAL_FIELD_NUMBER: _ClassVar[int]
    PRINCIPAL_FIELD_NUMBER: _ClassVar[int]
    SURFACE_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    ROUTE_FIELD_NUMBER: _ClassVar[int]
    BY_MODEL_FIELD_NUMBER: _ClassVar[int]
    credential: str
    principal: str
    surface: str
    channel: str
    route: str
    by_model: bool
    def __init__(self, credential: _Optional[str] = ..., principal: _Optional[str] = ..., surface: _Optional[str] = ..., channel: _Optional[str] = ..., route: _Optional[str] = ..., by_model: _Optional[bool] = ...) -> None: ...

class RetryPolicy(_message.Message):
    __slots__ = ("max_attempts", "initial_backoff", "max_backoff")
    MAX_ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    INITIAL_BACKOFF_FIELD_NUMBER: _ClassVar[int]
    MAX_BACKOFF_FIELD_NUMBER: _ClassVar[int]
    max_attempts: int
    initial_backoff: _duration_pb2.Duration
    max_backoff: _duration_pb2.Duration
    def __init__(self, max_attempts: _Optional[int] = ..., initial_backoff: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ..., max_backoff: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class Concurrency(_message.Message):
    __slots__ = ("key", "limit")
    KEY_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    key: str
    limit: int
    def __init__(self, key: _Optional[str] = ..., limit: _Optional[int] = ...) -> None: ...

class ToolPolicy(_message.Message):
    __slots__ = ("allow_listed_only", "allow", "deny")
    ALLOW_LISTED_ONLY_FIELD_NUMBER: _ClassVar[int]
    ALLOW_FIELD_NUMBER: _ClassVar[int]
    DENY_FIELD_NUMBER: _ClassVar[int]
    allow_listed_only: bool
    allow: _containers.RepeatedScalarFieldContainer[str]
    deny: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, allow_listed_only: _Optional[bool] = ..., allow: _Optional[_Iterable[str]] = ..., deny: _Optional[_Iterable[str]] = ...) -> None: ...

class Blocker(_message.Message):
    __slots__ = ("reason", "message", "until", "topic")
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    reason: PauseReason
    message: str
    until: _timestamp_pb2.Timestamp
    topic: str
    def __init__(self, reason: _Optional[_Union[PauseReason, str]] = ..., message: _Optional[str] = ..., until: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., topic: _Optional[str] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("cursor", "type", "time", "task_id", "root_id", "run_id", "owner_key", "revision", "status", "delivery_status", "attempt", "actor", "summary", "previous_status", "worker_id")
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    TASK_ID_FIELD_NUMBER: _ClassVar[int]
    ROOT_ID_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    OWNER_KEY_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    DELIVERY_STATUS_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_STATUS_FIELD_NUMBER: _ClassVar[int]
    WORKER_ID_FIELD_NUMBER: _ClassVar[int]
    cursor: str
    type: EventType
    time: _timestamp_pb2.Timestamp
    task_id: str
    root_id: str
    run_id: str
    owner_key: str
    revision: int
    status: TaskStatus
    delivery_status: DeliveryStatus
    attempt: int
    actor: str
    summary: str
    previous_status: TaskStatus
    worker_id: str
    def __init__(self, cursor: _Optional[str] = ..., type: _Optional[_Union[EventType, str]] = ..., time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., task_id: _Optional[str] = ..., root_id: _Optional[str] = ..., run_id: _Optional[str] = ..., owner_key: _Optional[str] = ..., revision: _Optional[int] = ..., status: _Optional[_Union[TaskStatus, str]] = ..., delivery_status: _Optional[_Union[DeliveryStatus, str]] = ..., attempt: _Optional[int] = ..., actor: _Optional[str] = ..., summary: _Optional[str] = ..., previous_status: _Optional[_Union[TaskStatus, str]] = ..., worker_id: _Optional[str] = ...) -> None: ...

class Refusal(_message.Message):
    __slots__ = ("code", "reason", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    reason: str
    message: str
    def __init__(self, code: _Optional[int] = ..., reason: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...
