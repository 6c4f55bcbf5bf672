import datetime

from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from tasklease.v1 import task_pb2 as _task_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class UsageSource(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    USAGE_SOURCE_UNSPECIFIED: _ClassVar[UsageSource]
    USAGE_SOURCE_PROXY: _ClassVar[UsageSource]
    USAGE_SOURCE_EVENT_STREAM: _ClassVar[UsageSource]

class UsageAccuracy(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    USAGE_ACCURACY_UNSPECIFIED: _ClassVar[UsageAccuracy]
    USAGE_ACCURACY_ESTIMATED: _ClassVar[UsageAccuracy]
    USAGE_ACCURACY_UNKNOWN: _ClassVar[UsageAccuracy]
    USAGE_ACCURACY_CORRECTION: _ClassVar[UsageAccuracy]

class UsageGrouping(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    USAGE_GROUPING_UNSPECIFIED: _ClassVar[UsageGrouping]
    USAGE_GROUPING_MODEL: _ClassVar[UsageGrouping]
    USAGE_GROUPING_OWNER: _ClassVar[UsageGrouping]
    USAGE_GROUPING_AGENT: _ClassVar[UsageGrouping]
    USAGE_GROUPING_TASK: _ClassVar[UsageGrouping]
    USAGE_GROUPING_ROOT: _ClassVar[UsageGrouping]
    USAGE_GROUPING_LABEL: _ClassVar[UsageGrouping]
    USAGE_GROUPING_DAY: _ClassVar[UsageGrouping]
USAGE_SOURCE_UNSPECIFIED: UsageSource
USAGE_SOURCE_PROXY: UsageSource
USAGE_SOURCE_EVENT_STREAM: UsageSource
USAGE_ACCURACY_UNSPECIFIED: UsageAccuracy
USAGE_ACCURACY_ESTIMATED: UsageAccuracy
USAGE_ACCURACY_UNKNOWN: UsageAccuracy
USAGE_ACCURACY_CORRECTION: UsageAccuracy
USAGE_GROUPING_UNSPECIFIED: UsageGrouping
USAGE_GROUPING_MODEL: UsageGrouping
USAGE_GROUPING_OWNER: UsageGrouping
USAGE_GROUPING_AGENT: UsageGrouping
USAGE_GROUPING_TASK: UsageGrouping
USAGE_GROUPING_ROOT: UsageGrouping
USAGE_GROUPING_LABEL: UsageGrouping
USAGE_GROUPING_DAY: UsageGrouping

class Usage(_message.Message):
    __slots__ = ("call_id", "provider", "model", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "cost_micro_usd", "source", "accuracy", "cache_write_1h_tokens", "web_search_requests", "service_tier")
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    PROVIDER_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    INPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHE_READ_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHE_WRITE_TOKENS_FIELD_NUMBER: _ClassVar[int]
    COST_MICRO_USD_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    ACCURACY_FIELD_NUMBER: _ClassVar[int]
    CACHE_WRITE_1H_TOKENS_FIELD_NUMBER: _ClassVar[int]
    WEB_SEARCH_REQUESTS_FIELD_NUMBER: _ClassVar[int]
    SERVICE_TIER_FIELD_NUMBER: _ClassVar[int]
    call_id: str
    provider: str
    model: str
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_micro_usd: int
    source: UsageSource
    accuracy: UsageAccuracy
    cache_write_1h_tokens: int
    web_search_requests: int
    service_tier: str
    def __init__(self, call_id: _Optional[str] = ..., provider: _Optional[str] = ..., model: _Optional[str] = ..., input_tokens: _Optional[int] = ..., output_tokens: _Optional[int] = ..., cache_read_tokens: _Optional[int] = ..., cache_write_tokens: _Optional[int] = ..., cost_micro_usd: _Optional[int] = ..., source: _Optional[_Union[UsageSource, str]] = ..., accuracy: _Optional[_Union[UsageAccuracy, str]] = ..., cache_write_1h_tokens: _Optional[int] = ..., web_search_requests: _Optional[int] = ..., service_tier: _Optional[str] = ...) -> None: ...

class UsageRecord(_message.Message):
    __slots__ = ("usage", "task_id", "root_id", "agent_id", "attempt", "time")
    USAGE_FIELD_NUMBER: _ClassVar[int]
    TASK_ID_FIELD_NUMBER: _ClassVar[int]
    ROOT_ID_FIELD_NUMBER: _ClassVar[int]
    AGENT_ID_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    usage: Usage
    task_id: str
    root_id: str
    agent_id: str
    attempt: int
    time: _timestamp_pb2.Timestamp
    def __init__(self, usage: _Optional[_Union[Usage, _Mapping]] = ..., task_id: _Optional[str] = ..., root_id: _Optional[str] = ..., agent_id: _Optional[str] = ..., attempt: _Optional[int] = ..., time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class Amount(_message.Message):
    __slots__ = ("tokens", "cost_micro_usd")
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    COST_MICRO_USD_FIELD_NUMBER: _ClassVar[int]
    tokens: int
    cost_micro_usd: int
    def __init__(self, tokens: _Optional[int] = ..., cost_micro_usd: _Optional[int] = ...) -> None: ...

class Budget(_message.Message):
    __slots__ = ("limits", "used", "reserved", "remaining", "unpriced_calls", "estimated_calls", "unknown_calls")
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    RESERVED_FIELD_NUMBER: _ClassVar[int]
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    UNPRICED_CALLS_FIELD_NUMBER: _ClassVar[int]
    ESTIMATED_CALLS_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_CALLS_FIELD_NUMBER: _ClassVar[int]
    limits: _task_pb2.Limits
    used: Amount
    reserved: Amount
    remaining: _task_pb2.Limits
    unpriced_calls: int
    estimated_calls: int
    unknown_calls: int
    def __init__(self, limits: _Optional[_Union[_task_pb2.Limits, _Mapping]] = ..., used: _Optional[_Union[Amount, _Mapping]] = ..., reserved: _Optional[_Union[Amount, _Mapping]] = ..., remaining: _Optional[_Union[_task_pb2.Limits, _Mapping]] = ..., unpriced_calls: _Optional[int] = ..., estimated_calls: _Optional[int] = ..., unknown_calls: _Optional[int] = ...) -> None: ...

class UsageReserveRequest(_message.Message):
    __slots__ = ("lease_token", "call_id", "amount", "model", "wait", "estimate", "min_output_tokens", "ttl")
    LEASE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    AMOUNT_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    ESTIMATE_FIELD_NUMBER: _ClassVar[int]
    MIN_OUTPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    TTL_FIELD_NUMBER: _ClassVar[int]
    lease_token: str
    call_id: str
    amount: Amount
    model: str
    wait: _duration_pb2.Duration
    estimate: Usage
    min_output_tokens: int
    ttl: _duration_pb2.Duration
    def __init__(self, lease_token: _Optional[str] = ..., call_id: _Optional[str] = ..., amount: _Optional[_Union[Amount, _Mapping]] = ..., model: _Optional[str] = ..., wait: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ..., estimate: _Optional[_Union[Usage, _Mapping]] = ..., min_output_tokens: _Optional[int] = ..., ttl: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class UsageReserveResponse(_message.Message):
    __slots__ = ("budget", "output_tokens")
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    budget: Budget
    output_tokens: int
    def __init__(self, budget: _Optional[_Union[Budget, _Mapping]] = ..., output_tokens: _Optional[int] = ...) -> None: ...

class UsageReportRequest(_message.Message):
    __slots__ = ("lease_token", "usage", "task")
    LEASE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    lease_token: str
    usage: _containers.RepeatedCompositeFieldContainer[Usage]
    task: _task_pb2.TaskRef
    def __init__(self, lease_token: _Optional[str] = ..., usage: _Optional[_Iterable[_Union[Usage, _Mapping]]] = ..., task: _Optional[_Union[_task_pb2.TaskRef, _Mapping]] = ...) -> None: ...

class UsageReportResponse(_message.Message):
    __slots__ = ("budget", "stop")
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    budget: Budget
    stop: bool
    def __init__(self, budget: _Optional[_Union[Budget, _Mapping]] = ..., stop: _Optional[bool] = ...) -> None: ...

class UsageListRequest(_message.Message):
    __slots__ = ("root_id", "agent_id", "since", "page_size", "page_token", "task_id", "owner_key", "until")
    ROOT_ID_FIELD_NUMBER: _ClassVar[int]
    AGENT_ID_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    TASK_ID_FIELD_NUMBER: _ClassVar[int]
    OWNER_KEY_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    root_id: str
    agent_id: str
    since: _timestamp_pb2.Timestamp
    page_size: int
    page_token: str
    task_id: str
    owner_key: str
    until: _timestamp_pb2.Timestamp
    def __init__(self, root_id: _Optional[str] = ..., agent_id: _Optional[str] = ..., since: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., task_id: _Optional[str] = ..., owner_key: _Optional[str] = ..., until: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class UsageListResponse(_message.Message):
    __slots__ = ("records", "next_page_token", "total", "unpriced_calls", "estimated_calls", "unknown_calls")
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    UNPRICED_CALLS_FIELD_NUMBER: _ClassVar[int]
    ESTIMATED_CALLS_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_CALLS_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[UsageRecord]
    next_page_token: str
    total: Amount
    unpriced_calls: int
    estimated_calls: int
    unknown_calls: int
    def __init__(self, records: _Optional[_Iterable[_Union[UsageRecord, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., total: _Optional[_Union[Amount, _Mapping]] = ..., unpriced_calls: _Optional[int] = ..., estimated_calls: _Optional[int] = ..., unknown_calls: _Optional[int] = ...) -> None: ...

class SummarizeUsageRequest(_message.Message):
    __slots__ = ("since", "until", "group_by", "label_key", "time_zone", "owner_key", "agent_id", "root_id", "task_id", "page_size", "page_token")
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    GROUP_BY_FIELD_NUMBER: _ClassVar[int]
    LABEL_KEY_FIELD_NUMBER: _ClassVar[int]
    TIME_ZONE_FIELD_NUMBER: _ClassVar[int]
    OWNER_KEY_FIELD_NUMBER: _ClassVar[int]
    AGENT_ID_FIELD_NUMBER: _ClassVar[int]
    ROOT_ID_FIELD_NUMBER: _ClassVar[int]
    TASK_ID_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    since: _timestamp_pb2.Timestamp
    until: _timestamp_pb2.Timestamp
    group_by: UsageGrouping
    label_key: str
    time_zone: str
    owner_key: str
    agent_id: str
    root_id: str
    task_id: str
    page_size: int
    page_token: str
    def __init__(self, since: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., until: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., group_by: _Optional[_Union[UsageGrouping, str]] = ..., label_key: _Optional[str] = ..., time_zone: _Optional[str] = ..., owner_key: _Optional[str] = ..., agent_id: _Optional[str] = ..., root_id: _Optional[str] = ..., task_id: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class SummarizeUsageResponse(_message.Message):
    __slots__ = ("groups", "next_page_token", "total")
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    groups: _containers.RepeatedCompositeFieldContainer[UsageGroup]
    next_page_token: str
    total: UsageTotals
    def __init__(self, groups: _Optional[_Iterable[_Union[UsageGroup, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., total: _Optional[_Union[UsageTotals, _Mapping]] = ...) -> None: ...

class UsageGroup(_message.Message):
    __slots__ = ("key", "totals")
    KEY_FIELD_NUMBER: _ClassVar[int]
    TOTALS_FIELD_NUMBER: _ClassVar[int]
    key: str
    totals: UsageTotals
    def __init__(self, key: _Optional[str] = ..., totals: _Optional[_Union[UsageTotals, _Mapping]] = ...) -> None: ...

class UsageTotals(_message.Message):
    __slots__ = ("calls", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "cost_micro_usd", "unpriced_calls", "unknown_calls", "estimated_calls")
    CALLS_FIELD_NUMBER: _ClassVar[int]
    INPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHE_READ_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHE_WRITE_TOKENS_FIELD_NUMBER: _ClassVar[int]
    COST_MICRO_USD_FIELD_NUMBER: _ClassVar[int]
    UNPRICED_CALLS_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_CALLS_FIELD_NUMBER: _ClassVar[int]
    ESTIMATED_CALLS_FIELD_NUMBER: _ClassVar[int]
    calls: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_micro_usd: int
    unpriced_calls: int
    unknown_calls: int
    estimated_calls: int
    def __init__(self, calls: _Optional[int] = ..., input_tokens: _Optional[int] = ..., output_tokens: _Optional[int] = ..., cache_read_tokens: _Optional[int] = ..., cache_write_tokens: _Optional[int] = ..., cost_micro_usd: _Optional[int] = ..., unpriced_calls: _Optional[int] = ..., unknown_calls: _Optional[int] = ..., estimated_calls: _Optional[int] = ...) -> None: ...

class GetBudgetRequest(_message.Message):
    __slots__ = ("task",)
    TASK_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.TaskRef
    def __init__(self, task: _Optional[_Union[_task_pb2.TaskRef, _Mapping]] = ...) -> None: ...

class GetBudgetResponse(_message.Message):
    __slots__ = ("budget",)
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    budget: Budget
    def __init__(self, budget: _Optional[_Union[Budget, _Mapping]] = ...) -> None: ...

class UpdateLimitsRequest(_message.Message):
    __slots__ = ("task", "limits", "clear_limits")
    TASK_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    CLEAR_LIMITS_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.TaskRef
    limits: _task_pb2.Limits
    clear_limits: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, task: _Optional[_Union[_task_pb2.TaskRef, _Mapping]] = ..., limits: _Optional[_Union[_task_pb2.Limits, _Mapping]] = ..., clear_limits: _Optional[_Iterable[str]] = ...) -> None: ...

class UpdateLimitsResponse(_message.Message):
    __slots__ = ("task", "budget")
    TASK_FIELD_NUMBER: _ClassVar[int]
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.Task
    budget: Budget
    def __init__(self, task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ..., budget: _Optional[_Union[Budget, _Mapping]] = ...) -> None: ...
