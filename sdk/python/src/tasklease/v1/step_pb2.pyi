import datetime

from google.protobuf import timestamp_pb2 as _timestamp_pb2
from tasklease.v1 import sop_pb2 as _sop_pb2
from tasklease.v1 import task_pb2 as _task_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SavedStep(_message.Message):
    __slots__ = ("name", "result", "attempt", "save_time", "decision")
    NAME_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    SAVE_TIME_FIELD_NUMBER: _ClassVar[int]
    DECISION_FIELD_NUMBER: _ClassVar[int]
    name: str
    result: str
    attempt: int
    save_time: _timestamp_pb2.Timestamp
    decision: _sop_pb2.Decision
    def __init__(self, name: _Optional[str] = ..., result: _Optional[str] = ..., attempt: _Optional[int] = ..., save_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., decision: _Optional[_Union[_sop_pb2.Decision, str]] = ...) -> None: ...

class SaveStepRequest(_message.Message):
    __slots__ = ("lease_token", "name", "result")
    LEASE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    lease_token: str
    name: str
    result: str
    def __init__(self, lease_token: _Optional[str] = ..., name: _Optional[str] = ..., result: _Optional[str] = ...) -> None: ...

class SaveStepResponse(_message.Message):
    __slots__ = ("step", "existed")
    STEP_FIELD_NUMBER: _ClassVar[int]
    EXISTED_FIELD_NUMBER: _ClassVar[int]
    step: SavedStep
    existed: bool
    def __init__(self, step: _Optional[_Union[SavedStep, _Mapping]] = ..., existed: _Optional[bool] = ...) -> None: ...

class ListStepsRequest(_message.Message):
    __slots__ = ("task", "name", "page_size", "page_token", "answers")
    TASK_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.TaskRef
    name: str
    page_size: int
    page_token: str
    answers: bool
    def __init__(self, task: _Optional[_Union[_task_pb2.TaskRef, _Mapping]] = ..., name: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., answers: _Optional[bool] = ...) -> None: ...

class ListStepsResponse(_message.Message):
    __slots__ = ("steps", "next_page_token")
    STEPS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    steps: _containers.RepeatedCompositeFieldContainer[SavedStep]
    next_page_token: str
    def __init__(self, steps: _Optional[_Iterable[_Union[SavedStep, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...
