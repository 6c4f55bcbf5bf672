from tasklease.v1 import task_pb2 as _task_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Flow(_message.Message):
    __slots__ = ("task", "closed", "counts")
    TASK_FIELD_NUMBER: _ClassVar[int]
    CLOSED_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.Task
    closed: bool
    counts: _containers.RepeatedCompositeFieldContainer[StatusCount]
    def __init__(self, task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ..., closed: _Optional[bool] = ..., counts: _Optional[_Iterable[_Union[StatusCount, _Mapping]]] = ...) -> None: ...

class StatusCount(_message.Message):
    __slots__ = ("status", "count")
    STATUS_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    status: _task_pb2.TaskStatus
    count: int
    def __init__(self, status: _Optional[_Union[_task_pb2.TaskStatus, str]] = ..., count: _Optional[int] = ...) -> None: ...

class FlowCreateRequest(_message.Message):
    __slots__ = ("task",)
    TASK_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.TaskSpec
    def __init__(self, task: _Optional[_Union[_task_pb2.TaskSpec, _Mapping]] = ...) -> None: ...

class FlowCreateResponse(_message.Message):
    __slots__ = ("flow", "existed")
    FLOW_FIELD_NUMBER: _ClassVar[int]
    EXISTED_FIELD_NUMBER: _ClassVar[int]
    flow: Flow
    existed: bool
    def __init__(self, flow: _Optional[_Union[Flow, _Mapping]] = ..., existed: _Optional[bool] = ...) -> None: ...

class FlowUpdateRequest(_message.Message):
    __slots__ = ("flow_id", "expected_revision", "summary", "checkpoint", "close")
    FLOW_ID_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_REVISION_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    CLOSE_FIELD_NUMBER: _ClassVar[int]
    flow_id: str
    expected_revision: int
    summary: str
    checkpoint: str
    close: bool
    def __init__(self, flow_id: _Optional[str] = ..., expected_revision: _Optional[int] = ..., summary: _Optional[str] = ..., checkpoint: _Optional[str] = ..., close: _Optional[bool] = ...) -> None: ...

class FlowUpdateResponse(_message.Message):
    __slots__ = ("flow",)
    FLOW_FIELD_NUMBER: _ClassVar[int]
    flow: Flow
    def __init__(self, flow: _Optional[_Union[Flow, _Mapping]] = ...) -> None: ...

class FlowGetRequest(_message.Message):
    __slots__ = ("flow_id",)
    FLOW_ID_FIELD_NUMBER: _ClassVar[int]
    flow_id: str
    def __init__(self, flow_id: _Optional[str] = ...) -> None: ...

class FlowGetResponse(_message.Message):
    __slots__ = ("flow",)
    FLOW_FIELD_NUMBER: _ClassVar[int]
    flow: Flow
    def __init__(self, flow: _Optional[_Union[Flow, _Mapping]] = ...) -> None: ...
