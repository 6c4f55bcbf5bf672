import datetime

from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from tasklease.v1 import output_pb2 as _output_pb2
from tasklease.v1 import task_pb2 as _task_pb2
from tasklease.v1 import usage_pb2 as _usage_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Verdict(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    VERDICT_UNSPECIFIED: _ClassVar[Verdict]
    VERDICT_CONTINUE: _ClassVar[Verdict]
    VERDICT_COMPLETE: _ClassVar[Verdict]
    VERDICT_BLOCKED: _ClassVar[Verdict]
VERDICT_UNSPECIFIED: Verdict
VERDICT_CONTINUE: Verdict
VERDICT_COMPLETE: Verdict
VERDICT_BLOCKED: Verdict

class Lease(_message.Message):
    __slots__ = ("token", "task", "ttl", "traceparent", "agent", "budget", "metered", "dependencies")
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    TTL_FIELD_NUMBER: _ClassVar[int]
    TRACEPARENT_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    METERED_FIELD_NUMBER: _ClassVar[int]
    DEPENDENCIES_FIELD_NUMBER: _ClassVar[int]
    token: str
    task: _task_pb2.Task
    ttl: _duration_pb2.Duration
    traceparent: str
    agent: AgentProfile
    budget: _usage_pb2.Budget
    metered: bool
    dependencies: _containers.RepeatedCompositeFieldContainer[DependencyResult]
    def __init__(self, token: _Optional[str] = ..., task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ..., ttl: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ..., traceparent: _Optional[str] = ..., agent: _Optional[_Union[AgentProfile, _Mapping]] = ..., budget: _Optional[_Union[_usage_pb2.Budget, _Mapping]] = ..., metered: _Optional[bool] = ..., dependencies: _Optional[_Iterable[_Union[DependencyResult, _Mapping]]] = ...) -> None: ...

class DependencyResult(_message.Message):
    __slots__ = ("task_id", "result", "omitted")
    TASK_ID_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    OMITTED_FIELD_NUMBER: _ClassVar[int]
    task_id: str
    result: str
    omitted: bool
    def __init__(self, task_id: _Optional[str] = ..., result: _Optional[str] = ..., omitted: _Optional[bool] = ...) -> None: ...

class AgentProfile(_message.Message):
    __slots__ = ("provider", "model", "workspace", "risk_profile", "worktree")
    PROVIDER_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    RISK_PROFILE_FIELD_NUMBER: _ClassVar[int]
    WORKTREE_FIELD_NUMBER: _ClassVar[int]
    provider: str
    model: str
    workspace: str
    risk_profile: str
    worktree: bool
    def __init__(self, provider: _Optional[str] = ..., model: _Optional[str] = ..., workspace: _Optional[str] = ..., risk_profile: _Optional[str] = ..., worktree: _Optional[bool] = ...) -> None: ...

class CreateQueuedRequest(_message.Message):
    __slots__ = ("task",)
    TASK_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.TaskSpec
    def __init__(self, task: _Optional[_Union[_task_pb2.TaskSpec, _Mapping]] = ...) -> None: ...

class CreateQueuedResponse(_message.Message):
    __slots__ = ("task", "existed")
    TASK_FIELD_NUMBER: _ClassVar[int]
    EXISTED_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.Task
    existed: bool
    def __init__(self, task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ..., existed: _Optional[bool] = ...) -> None: ...

class CreateRunningRequest(_message.Message):
    __slots__ = ("task", "worker_id", "lease_ttl")
    TASK_FIELD_NUMBER: _ClassVar[int]
    WORKER_ID_FIELD_NUMBER: _ClassVar[int]
    LEASE_TTL_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.TaskSpec
    worker_id: str
    lease_ttl: _duration_pb2.Duration
    def __init__(self, task: _Optional[_Union[_task_pb2.TaskSpec, _Mapping]] = ..., worker_id: _Optional[str] = ..., lease_ttl: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class CreateRunningResponse(_message.Message):
    __slots__ = ("lease", "existed")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    EXISTED_FIELD_NUMBER: _ClassVar[int]
    lease: Lease
    existed: bool
    def __init__(self, lease: _Optional[_Union[Lease, _Mapping]] = ..., existed: _Optional[bool] = ...) -> None: ...

class StartRequest(_message.Message):
    __slots__ = ("task", "worker_id", "lease_ttl", "request_id")
    TASK_FIELD_NUMBER: _ClassVar[int]
    WORKER_ID_FIELD_NUMBER: _ClassVar[int]
    LEASE_TTL_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.TaskRef
    worker_id: str
    lease_ttl: _duration_pb2.Duration
    request_id: str
    def __init__(self, task: _Optional[_Union[_task_pb2.TaskRef, _Mapping]] = ..., worker_id: _Optional[str] = ..., lease_ttl: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ..., request_id: _Optional[str] = ...) -> None: ...

class StartResponse(_message.Message):
    __slots__ = ("lease",)
    LEASE_FIELD_NUMBER: _ClassVar[int]
    lease: Lease
    def __init__(self, lease: _Optional[_Union[Lease, _Mapping]] = ...) -> None: ...

class ClaimRequest(_message.Message):
    __slots__ = ("queues", "worker_id", "max_tasks", "wait", "lease_ttl", "request_id", "host")
    QUEUES_FIELD_NUMBER: _ClassVar[int]
    WORKER_ID_FIELD_NUMBER: _ClassVar[int]
    MAX_TASKS_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    LEASE_TTL_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    queues: _containers.RepeatedScalarFieldContainer[str]
    worker_id: str
    max_tasks: int
    wait: _duration_pb2.Duration
    lease_ttl: _duration_pb2.Duration
    request_id: str
    host: str
    def __init__(self, queues: _Optional[_Iterable[str]] = ..., worker_id: _Optional[str] = ..., max_tasks: _Optional[int] = ..., wait: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ..., lease_ttl: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ..., request_id: _Optional[str] = ..., host: _Optional[str] = ...) -> None: ...

class ClaimResponse(_message.Message):
    __slots__ = ("leases",)
    LEASES_FIELD_NUMBER: _ClassVar[int]
    leases: _containers.RepeatedCompositeFieldContainer[Lease]
    def __init__(self, leases: _Optional[_Iterable[_Union[Lease, _Mapping]]] = ...) -> None: ...

class ProgressRequest(_message.Message):
    __slots__ = ("lease_token", "task", "summary", "checkpoint", "verdict", "pause")
    LEASE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    PAUSE_FIELD_NUMBER: _ClassVar[int]
    lease_token: str
    task: _task_pb2.TaskRef
    summary: str
    checkpoint: str
    verdict: Verdict
    pause: _task_pb2.Blocker
    def __init__(self, lease_token: _Optional[str] = ..., task: _Optional[_Union[_task_pb2.TaskRef, _Mapping]] = ..., summary: _Optional[str] = ..., checkpoint: _Optional[str] = ..., verdict: _Optional[_Union[Verdict, str]] = ..., pause: _Optional[_Union[_task_pb2.Blocker, _Mapping]] = ...) -> None: ...

class ProgressResponse(_message.Message):
    __slots__ = ("cancel_requested", "lease_expire_time")
    CANCEL_REQUESTED_FIELD_NUMBER: _ClassVar[int]
    LEASE_EXPIRE_TIME_FIELD_NUMBER: _ClassVar[int]
    cancel_requested: bool
    lease_expire_time: _timestamp_pb2.Timestamp
    def __init__(self, cancel_requested: _Optional[bool] = ..., lease_expire_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class FinalizeRequest(_message.Message):
    __slots__ = ("lease_token", "task", "status", "result", "error", "outcome", "no_retry", "usage", "verdict", "output", "interrupted")
    LEASE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    NO_RETRY_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    INTERRUPTED_FIELD_NUMBER: _ClassVar[int]
    lease_token: str
    task: _task_pb2.TaskRef
    status: _task_pb2.TaskStatus
    result: str
    error: str
    outcome: _task_pb2.Outcome
    no_retry: bool
    usage: _containers.RepeatedCompositeFieldContainer[_usage_pb2.Usage]
    verdict: Verdict
    output: _output_pb2.OutputChunk
    interrupted: bool
    def __init__(self, lease_token: _Optional[str] = ..., task: _Optional[_Union[_task_pb2.TaskRef, _Mapping]] = ..., status: _Optional[_Union[_task_pb2.TaskStatus, str]] = ..., result: _Optional[str] = ..., error: _Optional[str] = ..., outcome: _Optional[_Union[_task_pb2.Outcome, str]] = ..., no_retry: _Optional[bool] = ..., usage: _Optional[_Iterable[_Union[_usage_pb2.Usage, _Mapping]]] = ..., verdict: _Optional[_Union[Verdict, str]] = ..., output: _Optional[_Union[_output_pb2.OutputChunk, _Mapping]] = ..., interrupted: _Optional[bool] = ...) -> None: ...

class FinalizeResponse(_message.Message):
    __slots__ = ("task",)
    TASK_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.Task
    def __init__(self, task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ...) -> None: ...

class CancelRequest(_message.Message):
    __slots__ = ("task", "reason", "force")
    TASK_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    FORCE_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.TaskRef
    reason: str
    force: bool
    def __init__(self, task: _Optional[_Union[_task_pb2.TaskRef, _Mapping]] = ..., reason: _Optional[str] = ..., force: _Optional[bool] = ...) -> None: ...

class CancelResponse(_message.Message):
    __slots__ = ("task", "cancelled", "stopping")
    TASK_FIELD_NUMBER: _ClassVar[int]
    CANCELLED_FIELD_NUMBER: _ClassVar[int]
    STOPPING_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.Task
    cancelled: int
    stopping: int
    def __init__(self, task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ..., cancelled: _Optional[int] = ..., stopping: _Optional[int] = ...) -> None: ...

class PauseRequest(_message.Message):
    __slots__ = ("lease_token", "task", "blocker", "checkpoint", "usage", "output")
    LEASE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    BLOCKER_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    lease_token: str
    task: _task_pb2.TaskRef
    blocker: _task_pb2.Blocker
    checkpoint: str
    usage: _containers.RepeatedCompositeFieldContainer[_usage_pb2.Usage]
    output: _output_pb2.OutputChunk
    def __init__(self, lease_token: _Optional[str] = ..., task: _Optional[_Union[_task_pb2.TaskRef, _Mapping]] = ..., blocker: _Optional[_Union[_task_pb2.Blocker, _Mapping]] = ..., checkpoint: _Optional[str] = ..., usage: _Optional[_Iterable[_Union[_usage_pb2.Usage, _Mapping]]] = ..., output: _Optional[_Union[_output_pb2.OutputChunk, _Mapping]] = ...) -> None: ...

class PauseResponse(_message.Message):
    __slots__ = ("task", "claim_delay")
    TASK_FIELD_NUMBER: _ClassVar[int]
    CLAIM_DELAY_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.Task
    claim_delay: _duration_pb2.Duration
    def __init__(self, task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ..., claim_delay: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class ResumeRequest(_message.Message):
    __slots__ = ("task", "input", "expected_revision")
    TASK_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_REVISION_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.TaskRef
    input: str
    expected_revision: int
    def __init__(self, task: _Optional[_Union[_task_pb2.TaskRef, _Mapping]] = ..., input: _Optional[str] = ..., expected_revision: _Optional[int] = ...) -> None: ...

class ResumeResponse(_message.Message):
    __slots__ = ("task",)
    TASK_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.Task
    def __init__(self, task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ...) -> None: ...

class RetryRequest(_message.Message):
    __slots__ = ("task", "expected_revision")
    TASK_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_REVISION_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.TaskRef
    expected_revision: int
    def __init__(self, task: _Optional[_Union[_task_pb2.TaskRef, _Mapping]] = ..., expected_revision: _Optional[int] = ...) -> None: ...

class RetryResponse(_message.Message):
    __slots__ = ("task",)
    TASK_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.Task
    def __init__(self, task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ...) -> None: ...

class RecoverRequest(_message.Message):
    __slots__ = ("task", "worker_id", "lease_ttl", "attempt")
    TASK_FIELD_NUMBER: _ClassVar[int]
    WORKER_ID_FIELD_NUMBER: _ClassVar[int]
    LEASE_TTL_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.TaskRef
    worker_id: str
    lease_ttl: _duration_pb2.Duration
    attempt: int
    def __init__(self, task: _Optional[_Union[_task_pb2.TaskRef, _Mapping]] = ..., worker_id: _Optional[str] = ..., lease_ttl: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ..., attempt: _Optional[int] = ...) -> None: ...

class RecoverResponse(_message.Message):
    __slots__ = ("lease",)
    LEASE_FIELD_NUMBER: _ClassVar[int]
    lease: Lease
    def __init__(self, lease: _Optional[_Union[Lease, _Mapping]] = ...) -> None: ...

class SetNotifyPolicyRequest(_message.Message):
    __slots__ = ("task", "notify_policy")
    TASK_FIELD_NUMBER: _ClassVar[int]
    NOTIFY_POLICY_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.TaskRef
    notify_policy: _task_pb2.NotifyPolicy
    def __init__(self, task: _Optional[_Union[_task_pb2.TaskRef, _Mapping]] = ..., notify_policy: _Optional[_Union[_task_pb2.NotifyPolicy, str]] = ...) -> None: ...

class SetNotifyPolicyResponse(_message.Message):
    __slots__ = ("task",)
    TASK_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.Task
    def __init__(self, task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ...) -> None: ...

class GetRequest(_message.Message):
    __slots__ = ("task",)
    TASK_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.TaskRef
    def __init__(self, task: _Optional[_Union[_task_pb2.TaskRef, _Mapping]] = ...) -> None: ...

class GetResponse(_message.Message):
    __slots__ = ("task",)
    TASK_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.Task
    def __init__(self, task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ...) -> None: ...

class TaskFilter(_message.Message):
    __slots__ = ("statuses", "kinds", "runtimes", "delivery_statuses", "queues", "task_id", "root_id", "parent_id", "flow_id", "run_id", "owner_key", "scope", "session_key", "agent_id", "worker_id", "labels", "flows_only", "needs_person", "since", "until", "error")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    STATUSES_FIELD_NUMBER: _ClassVar[int]
    KINDS_FIELD_NUMBER: _ClassVar[int]
    RUNTIMES_FIELD_NUMBER: _ClassVar[int]
    DELIVERY_STATUSES_FIELD_NUMBER: _ClassVar[int]
    QUEUES_FIELD_NUMBER: _ClassVar[int]
    TASK_ID_FIELD_NUMBER: _ClassVar[int]
    ROOT_ID_FIELD_NUMBER: _ClassVar[int]
    PARENT_ID_FIELD_NUMBER: _ClassVar[int]
    FLOW_ID_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    OWNER_KEY_FIELD_NUMBER: _ClassVar[int]
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    SESSION_KEY_FIELD_NUMBER: _ClassVar[int]
    AGENT_ID_FIELD_NUMBER: _ClassVar[int]
    WORKER_ID_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    FLOWS_ONLY_FIELD_NUMBER: _ClassVar[int]
    NEEDS_PERSON_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    statuses: _containers.RepeatedScalarFieldContainer[_task_pb2.TaskStatus]
    kinds: _containers.RepeatedScalarFieldContainer[_task_pb2.TaskKind]
    runtimes: _containers.RepeatedScalarFieldContainer[_task_pb2.Runtime]
    delivery_statuses: _containers.RepeatedScalarFieldContainer[_task_pb2.DeliveryStatus]
    queues: _containers.RepeatedScalarFieldContainer[str]
    task_id: str
    root_id: str
    parent_id: str
    flow_id: str
    run_id: str
    owner_key: str
    scope: _task_pb2.Scope
    session_key: str
    agent_id: str
    worker_id: str
    labels: _containers.ScalarMap[str, str]
    flows_only: bool
    needs_person: bool
    since: _timestamp_pb2.Timestamp
    until: _timestamp_pb2.Timestamp
    error: str
    def __init__(self, statuses: _Optional[_Iterable[_Union[_task_pb2.TaskStatus, str]]] = ..., kinds: _Optional[_Iterable[_Union[_task_pb2.TaskKind, str]]] = ..., runtimes: _Optional[_Iterable[_Union[_task_pb2.Runtime, str]]] = ..., delivery_statuses: _Optional[_Iterable[_Union[_task_pb2.DeliveryStatus, str]]] = ..., queues: _Optional[_Iterable[str]] = ..., task_id: _Optional[str] = ..., root_id: _Optional[str] = ..., parent_id: _Optional[str] = ..., flow_id: _Optional[str] = ..., run_id: _Optional[str] = ..., owner_key: _Optional[str] = ..., scope: _Optional[_Union[_task_pb2.Scope, str]] = ..., session_key: _Optional[str] = ..., agent_id: _Optional[str] = ..., worker_id: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., flows_only: _Optional[bool] = ..., needs_person: _Optional[bool] = ..., since: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., until: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., error: _Optional[str] = ...) -> None: ...

class ListRequest(_message.Message):
    __slots__ = ("filter", "page_size", "page_token")
    FILTER_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    filter: TaskFilter
    page_size: int
    page_token: str
    def __init__(self, filter: _Optional[_Union[TaskFilter, _Mapping]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListResponse(_message.Message):
    __slots__ = ("tasks", "next_page_token", "cursor")
    TASKS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    tasks: _containers.RepeatedCompositeFieldContainer[_task_pb2.Task]
    next_page_token: str
    cursor: str
    def __init__(self, tasks: _Optional[_Iterable[_Union[_task_pb2.Task, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., cursor: _Optional[str] = ...) -> None: ...

class WaitRequest(_message.Message):
    __slots__ = ("task", "wait")
    TASK_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.TaskRef
    wait: _duration_pb2.Duration
    def __init__(self, task: _Optional[_Union[_task_pb2.TaskRef, _Mapping]] = ..., wait: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class WaitResponse(_message.Message):
    __slots__ = ("task",)
    TASK_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.Task
    def __init__(self, task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ...) -> None: ...

class HistoryRequest(_message.Message):
    __slots__ = ("task", "page_size", "page_token")
    TASK_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.TaskRef
    page_size: int
    page_token: str
    def __init__(self, task: _Optional[_Union[_task_pb2.TaskRef, _Mapping]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class HistoryResponse(_message.Message):
    __slots__ = ("events", "next_page_token")
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[_task_pb2.Event]
    next_page_token: str
    def __init__(self, events: _Optional[_Iterable[_Union[_task_pb2.Event, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class WatchRequest(_message.Message):
    __slots__ = ("filter", "types", "cursor")
    FILTER_FIELD_NUMBER: _ClassVar[int]
    TYPES_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    filter: TaskFilter
    types: _containers.RepeatedScalarFieldContainer[_task_pb2.EventType]
    cursor: str
    def __init__(self, filter: _Optional[_Union[TaskFilter, _Mapping]] = ..., types: _Optional[_Iterable[_Union[_task_pb2.EventType, str]]] = ..., cursor: _Optional[str] = ...) -> None: ...

class WatchResponse(_message.Message):
    __slots__ = ("events", "cursor")
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[_task_pb2.Event]
    cursor: str
    def __init__(self, events: _Optional[_Iterable[_Union[_task_pb2.Event, _Mapping]]] = ..., cursor: _Optional[str] = ...) -> None: ...

class BatchCreateQueuedRequest(_message.Message):
    __slots__ = ("tasks",)
    TASKS_FIELD_NUMBER: _ClassVar[int]
    tasks: _containers.RepeatedCompositeFieldContainer[_task_pb2.TaskSpec]
    def __init__(self, tasks: _Optional[_Iterable[_Union[_task_pb2.TaskSpec, _Mapping]]] = ...) -> None: ...

class BatchCreateQueuedResponse(_message.Message):
    __slots__ = ("task_ids", "existed")
    TASK_IDS_FIELD_NUMBER: _ClassVar[int]
    EXISTED_FIELD_NUMBER: _ClassVar[int]
    task_ids: _containers.RepeatedScalarFieldContainer[str]
    existed: _containers.RepeatedScalarFieldContainer[bool]
    def __init__(self, task_ids: _Optional[_Iterable[str]] = ..., existed: _Optional[_Iterable[bool]] = ...) -> None: ...

class CreateEachRequest(_message.Message):
    __slots__ = ("requests",)
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    requests: _containers.RepeatedCompositeFieldContainer[CreateQueuedRequest]
    def __init__(self, requests: _Optional[_Iterable[_Union[CreateQueuedRequest, _Mapping]]] = ...) -> None: ...

class CreateEachResponse(_message.Message):
    __slots__ = ("items",)
    class Item(_message.Message):
        __slots__ = ("created", "refusal")
        CREATED_FIELD_NUMBER: _ClassVar[int]
        REFUSAL_FIELD_NUMBER: _ClassVar[int]
        created: CreateQueuedResponse
        refusal: _task_pb2.Refusal
        def __init__(self, created: _Optional[_Union[CreateQueuedResponse, _Mapping]] = ..., refusal: _Optional[_Union[_task_pb2.Refusal, _Mapping]] = ...) -> None: ...
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[CreateEachResponse.Item]
    def __init__(self, items: _Optional[_Iterable[_Union[CreateEachResponse.Item, _Mapping]]] = ...) -> None: ...

class BatchProgressRequest(_message.Message):
    __slots__ = ("requests",)
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    requests: _containers.RepeatedCompositeFieldContainer[ProgressRequest]
    def __init__(self, requests: _Optional[_Iterable[_Union[ProgressRequest, _Mapping]]] = ...) -> None: ...

class BatchProgressResponse(_message.Message):
    __slots__ = ("items",)
    class Item(_message.Message):
        __slots__ = ("progress", "refusal")
        PROGRESS_FIELD_NUMBER: _ClassVar[int]
        REFUSAL_FIELD_NUMBER: _ClassVar[int]
        progress: ProgressResponse
        refusal: _task_pb2.Refusal
        def __init__(self, progress: _Optional[_Union[ProgressResponse, _Mapping]] = ..., refusal: _Optional[_Union[_task_pb2.Refusal, _Mapping]] = ...) -> None: ...
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[BatchProgressResponse.Item]
    def __init__(self, items: _Optional[_Iterable[_Union[BatchProgressResponse.Item, _Mapping]]] = ...) -> None: ...

class BatchFinalizeRequest(_message.Message):
    __slots__ = ("requests",)
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    requests: _containers.RepeatedCompositeFieldContainer[FinalizeRequest]
    def __init__(self, requests: _Optional[_Iterable[_Union[FinalizeRequest, _Mapping]]] = ...) -> None: ...

class BatchFinalizeResponse(_message.Message):
    __slots__ = ("items",)
    class Item(_message.Message):
        __slots__ = ("status", "refusal")
        STATUS_FIELD_NUMBER: _ClassVar[int]
        REFUSAL_FIELD_NUMBER: _ClassVar[int]
        status: _task_pb2.TaskStatus
        refusal: _task_pb2.Refusal
        def __init__(self, status: _Optional[_Union[_task_pb2.TaskStatus, str]] = ..., refusal: _Optional[_Union[_task_pb2.Refusal, _Mapping]] = ...) -> None: ...
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[BatchFinalizeResponse.Item]
    def __init__(self, items: _Optional[_Iterable[_Union[BatchFinalizeResponse.Item, _Mapping]]] = ...) -> None: ...

class BatchCancelRequest(_message.Message):
    __slots__ = ("filter", "reason", "force", "dry_run")
    FILTER_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    FORCE_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    filter: TaskFilter
    reason: str
    force: bool
    dry_run: bool
    def __init__(self, filter: _Optional[_Union[TaskFilter, _Mapping]] = ..., reason: _Optional[str] = ..., force: _Optional[bool] = ..., dry_run: _Optional[bool] = ...) -> None: ...

class BatchCancelResponse(_message.Message):
    __slots__ = ("cancelled", "stopping")
    CANCELLED_FIELD_NUMBER: _ClassVar[int]
    STOPPING_FIELD_NUMBER: _ClassVar[int]
    cancelled: int
    stopping: int
    def __init__(self, cancelled: _Optional[int] = ..., stopping: _Optional[int] = ...) -> None: ...

class BatchRetryRequest(_message.Message):
    __slots__ = ("filter", "dry_run")
    FILTER_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    filter: TaskFilter
    dry_run: bool
    def __init__(self, filter: _Optional[_Union[TaskFilter, _Mapping]] = ..., dry_run: _Optional[bool] = ...) -> None: ...

class BatchRetryResponse(_message.Message):
    __slots__ = ("retried", "skipped")
    RETRIED_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    retried: int
    skipped: int
    def __init__(self, retried: _Optional[int] = ..., skipped: _Optional[int] = ...) -> None: ...
