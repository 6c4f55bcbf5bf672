from tasklease.v1 import task_pb2 as _task_pb2
from tasklease.v1 import usage_pb2 as _usage_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Goal(_message.Message):
    __slots__ = ("task", "objective", "objective_revision", "budget", "turns")
    TASK_FIELD_NUMBER: _ClassVar[int]
    OBJECTIVE_FIELD_NUMBER: _ClassVar[int]
    OBJECTIVE_REVISION_FIELD_NUMBER: _ClassVar[int]
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    TURNS_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.Task
    objective: str
    objective_revision: int
    budget: _usage_pb2.Budget
    turns: int
    def __init__(self, task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ..., objective: _Optional[str] = ..., objective_revision: _Optional[int] = ..., budget: _Optional[_Union[_usage_pb2.Budget, _Mapping]] = ..., turns: _Optional[int] = ...) -> None: ...

class GoalAdmitRequest(_message.Message):
    __slots__ = ("objective", "agent_id", "limits", "run_id", "label", "owner_key", "origin", "labels", "priority", "concurrency")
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
    OBJECTIVE_FIELD_NUMBER: _ClassVar[int]
    AGENT_ID_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    OWNER_KEY_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    CONCURRENCY_FIELD_NUMBER: _ClassVar[int]
    objective: str
    agent_id: str
    limits: _task_pb2.Limits
    run_id: str
    label: str
    owner_key: str
    origin: _containers.ScalarMap[str, str]
    labels: _containers.ScalarMap[str, str]
    priority: int
    concurrency: _task_pb2.Concurrency
    def __init__(self, objective: _Optional[str] = ..., agent_id: _Optional[str] = ..., limits: _Optional[_Union[_task_pb2.Limits, _Mapping]] = ..., run_id: _Optional[str] = ..., label: _Optional[str] = ..., owner_key: _Optional[str] = ..., origin: _Optional[_Mapping[str, str]] = ..., labels: _Optional[_Mapping[str, str]] = ..., priority: _Optional[int] = ..., concurrency: _Optional[_Union[_task_pb2.Concurrency, _Mapping]] = ...) -> None: ...

class GoalAdmitResponse(_message.Message):
    __slots__ = ("goal", "existed")
    GOAL_FIELD_NUMBER: _ClassVar[int]
    EXISTED_FIELD_NUMBER: _ClassVar[int]
    goal: Goal
    existed: bool
    def __init__(self, goal: _Optional[_Union[Goal, _Mapping]] = ..., existed: _Optional[bool] = ...) -> None: ...

class GoalGetRequest(_message.Message):
    __slots__ = ("goal_id",)
    GOAL_ID_FIELD_NUMBER: _ClassVar[int]
    goal_id: str
    def __init__(self, goal_id: _Optional[str] = ...) -> None: ...

class GoalGetResponse(_message.Message):
    __slots__ = ("goal",)
    GOAL_FIELD_NUMBER: _ClassVar[int]
    goal: Goal
    def __init__(self, goal: _Optional[_Union[Goal, _Mapping]] = ...) -> None: ...

class GoalUpdateRequest(_message.Message):
    __slots__ = ("goal_id", "objective", "limits", "clear_limits")
    GOAL_ID_FIELD_NUMBER: _ClassVar[int]
    OBJECTIVE_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    CLEAR_LIMITS_FIELD_NUMBER: _ClassVar[int]
    goal_id: str
    objective: str
    limits: _task_pb2.Limits
    clear_limits: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, goal_id: _Optional[str] = ..., objective: _Optional[str] = ..., limits: _Optional[_Union[_task_pb2.Limits, _Mapping]] = ..., clear_limits: _Optional[_Iterable[str]] = ...) -> None: ...

class GoalUpdateResponse(_message.Message):
    __slots__ = ("goal",)
    GOAL_FIELD_NUMBER: _ClassVar[int]
    goal: Goal
    def __init__(self, goal: _Optional[_Union[Goal, _Mapping]] = ...) -> None: ...

class GoalCompleteRequest(_message.Message):
    __slots__ = ("goal_id", "result")
    GOAL_ID_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    goal_id: str
    result: str
    def __init__(self, goal_id: _Optional[str] = ..., result: _Optional[str] = ...) -> None: ...

class GoalCompleteResponse(_message.Message):
    __slots__ = ("goal",)
    GOAL_FIELD_NUMBER: _ClassVar[int]
    goal: Goal
    def __init__(self, goal: _Optional[_Union[Goal, _Mapping]] = ...) -> None: ...
