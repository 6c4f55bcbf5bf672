import datetime

from google.protobuf import timestamp_pb2 as _timestamp_pb2
from tasklease.v1 import task_pb2 as _task_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class OutputChannel(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OUTPUT_CHANNEL_UNSPECIFIED: _ClassVar[OutputChannel]
    OUTPUT_CHANNEL_STDOUT: _ClassVar[OutputChannel]
    OUTPUT_CHANNEL_STDERR: _ClassVar[OutputChannel]
    OUTPUT_CHANNEL_TEXT: _ClassVar[OutputChannel]
    OUTPUT_CHANNEL_TOOL_CALL: _ClassVar[OutputChannel]
    OUTPUT_CHANNEL_TOOL_RESULT: _ClassVar[OutputChannel]
    OUTPUT_CHANNEL_SESSION: _ClassVar[OutputChannel]
    OUTPUT_CHANNEL_GAP: _ClassVar[OutputChannel]
OUTPUT_CHANNEL_UNSPECIFIED: OutputChannel
OUTPUT_CHANNEL_STDOUT: OutputChannel
OUTPUT_CHANNEL_STDERR: OutputChannel
OUTPUT_CHANNEL_TEXT: OutputChannel
OUTPUT_CHANNEL_TOOL_CALL: OutputChannel
OUTPUT_CHANNEL_TOOL_RESULT: OutputChannel
OUTPUT_CHANNEL_SESSION: OutputChannel
OUTPUT_CHANNEL_GAP: OutputChannel

class OutputRecord(_message.Message):
    __slots__ = ("channel", "text", "time", "attempt", "tool_name", "tool_call_id", "is_error", "cursor")
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    TOOL_NAME_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALL_ID_FIELD_NUMBER: _ClassVar[int]
    IS_ERROR_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    channel: OutputChannel
    text: str
    time: _timestamp_pb2.Timestamp
    attempt: int
    tool_name: str
    tool_call_id: str
    is_error: bool
    cursor: str
    def __init__(self, channel: _Optional[_Union[OutputChannel, str]] = ..., text: _Optional[str] = ..., time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., attempt: _Optional[int] = ..., tool_name: _Optional[str] = ..., tool_call_id: _Optional[str] = ..., is_error: _Optional[bool] = ..., cursor: _Optional[str] = ...) -> None: ...

class OutputChunk(_message.Message):
    __slots__ = ("writer_id", "offset", "records")
    WRITER_ID_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    writer_id: str
    offset: int
    records: _containers.RepeatedCompositeFieldContainer[OutputRecord]
    def __init__(self, writer_id: _Optional[str] = ..., offset: _Optional[int] = ..., records: _Optional[_Iterable[_Union[OutputRecord, _Mapping]]] = ...) -> None: ...

class AppendOutputRequest(_message.Message):
    __slots__ = ("items",)
    class Item(_message.Message):
        __slots__ = ("lease_token", "chunk")
        LEASE_TOKEN_FIELD_NUMBER: _ClassVar[int]
        CHUNK_FIELD_NUMBER: _ClassVar[int]
        lease_token: str
        chunk: OutputChunk
        def __init__(self, lease_token: _Optional[str] = ..., chunk: _Optional[_Union[OutputChunk, _Mapping]] = ...) -> None: ...
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[AppendOutputRequest.Item]
    def __init__(self, items: _Optional[_Iterable[_Union[AppendOutputRequest.Item, _Mapping]]] = ...) -> None: ...

class AppendOutputResponse(_message.Message):
    __slots__ = ("items",)
    class Item(_message.Message):
        __slots__ = ("refusal",)
        REFUSAL_FIELD_NUMBER: _ClassVar[int]
        refusal: _task_pb2.Refusal
        def __init__(self, refusal: _Optional[_Union[_task_pb2.Refusal, _Mapping]] = ...) -> None: ...
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[AppendOutputResponse.Item]
    def __init__(self, items: _Optional[_Iterable[_Union[AppendOutputResponse.Item, _Mapping]]] = ...) -> None: ...

class ListOutputRequest(_message.Message):
    __slots__ = ("task", "attempt", "page_size", "page_token", "newest_first")
    TASK_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    NEWEST_FIRST_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.TaskRef
    attempt: int
    page_size: int
    page_token: str
    newest_first: bool
    def __init__(self, task: _Optional[_Union[_task_pb2.TaskRef, _Mapping]] = ..., attempt: _Optional[int] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., newest_first: _Optional[bool] = ...) -> None: ...

class ListOutputResponse(_message.Message):
    __slots__ = ("records", "next_page_token", "cursor")
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[OutputRecord]
    next_page_token: str
    cursor: str
    def __init__(self, records: _Optional[_Iterable[_Union[OutputRecord, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., cursor: _Optional[str] = ...) -> None: ...

class FollowOutputRequest(_message.Message):
    __slots__ = ("task", "attempt", "cursor")
    TASK_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.TaskRef
    attempt: int
    cursor: str
    def __init__(self, task: _Optional[_Union[_task_pb2.TaskRef, _Mapping]] = ..., attempt: _Optional[int] = ..., cursor: _Optional[str] = ...) -> None: ...

class FollowOutputResponse(_message.Message):
    __slots__ = ("records", "cursor", "ended")
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[OutputRecord]
    cursor: str
    ended: bool
    def __init__(self, records: _Optional[_Iterable[_Union[OutputRecord, _Mapping]]] = ..., cursor: _Optional[str] = ..., ended: _Optional[bool] = ...) -> None: ...
