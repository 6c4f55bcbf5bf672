import datetime

from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from tasklease.v1 import task_pb2 as _task_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TaskMessage(_message.Message):
    __slots__ = ("id", "text", "topic", "sender", "send_time")
    ID_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    SEND_TIME_FIELD_NUMBER: _ClassVar[int]
    id: str
    text: str
    topic: str
    sender: str
    send_time: _timestamp_pb2.Timestamp
    def __init__(self, id: _Optional[str] = ..., text: _Optional[str] = ..., topic: _Optional[str] = ..., sender: _Optional[str] = ..., send_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class SendMessageRequest(_message.Message):
    __slots__ = ("task", "text", "topic", "message_id")
    TASK_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_ID_FIELD_NUMBER: _ClassVar[int]
    task: _task_pb2.TaskRef
    text: str
    topic: str
    message_id: str
    def __init__(self, task: _Optional[_Union[_task_pb2.TaskRef, _Mapping]] = ..., text: _Optional[str] = ..., topic: _Optional[str] = ..., message_id: _Optional[str] = ...) -> None: ...

class SendMessageResponse(_message.Message):
    __slots__ = ("message", "existed")
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    EXISTED_FIELD_NUMBER: _ClassVar[int]
    message: TaskMessage
    existed: bool
    def __init__(self, message: _Optional[_Union[TaskMessage, _Mapping]] = ..., existed: _Optional[bool] = ...) -> None: ...

class ReceiveMessagesRequest(_message.Message):
    __slots__ = ("lease_token", "topic", "wait", "max_messages", "request_id", "step", "will_pause")
    LEASE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGES_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    WILL_PAUSE_FIELD_NUMBER: _ClassVar[int]
    lease_token: str
    topic: str
    wait: _duration_pb2.Duration
    max_messages: int
    request_id: str
    step: str
    will_pause: bool
    def __init__(self, lease_token: _Optional[str] = ..., topic: _Optional[str] = ..., wait: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ..., max_messages: _Optional[int] = ..., request_id: _Optional[str] = ..., step: _Optional[str] = ..., will_pause: _Optional[bool] = ...) -> None: ...

class ReceiveMessagesResponse(_message.Message):
    __slots__ = ("messages", "timed_out")
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    TIMED_OUT_FIELD_NUMBER: _ClassVar[int]
    messages: _containers.RepeatedCompositeFieldContainer[TaskMessage]
    timed_out: bool
    def __init__(self, messages: _Optional[_Iterable[_Union[TaskMessage, _Mapping]]] = ..., timed_out: _Optional[bool] = ...) -> None: ...
