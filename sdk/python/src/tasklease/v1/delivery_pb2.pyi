import datetime

from google.protobuf import duration_pb2 as _duration_pb2
from tasklease.v1 import task_pb2 as _task_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Delivery(_message.Message):
    __slots__ = ("id", "event", "task", "attempt", "supersedes")
    ID_FIELD_NUMBER: _ClassVar[int]
    EVENT_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    SUPERSEDES_FIELD_NUMBER: _ClassVar[int]
    id: str
    event: _task_pb2.Event
    task: _task_pb2.Task
    attempt: int
    supersedes: str
    def __init__(self, id: _Optional[str] = ..., event: _Optional[_Union[_task_pb2.Event, _Mapping]] = ..., task: _Optional[_Union[_task_pb2.Task, _Mapping]] = ..., attempt: _Optional[int] = ..., supersedes: _Optional[str] = ...) -> None: ...

class SubscribeDeliveryStatusRequest(_message.Message):
    __slots__ = ("owner_keys", "cursor")
    OWNER_KEYS_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    owner_keys: _containers.RepeatedScalarFieldContainer[str]
    cursor: str
    def __init__(self, owner_keys: _Optional[_Iterable[str]] = ..., cursor: _Optional[str] = ...) -> None: ...

class SubscribeDeliveryStatusResponse(_message.Message):
    __slots__ = ("events", "cursor")
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[_task_pb2.Event]
    cursor: str
    def __init__(self, events: _Optional[_Iterable[_Union[_task_pb2.Event, _Mapping]]] = ..., cursor: _Optional[str] = ...) -> None: ...

class ReceiveDeliveriesRequest(_message.Message):
    __slots__ = ("owner_keys", "max_in_flight", "ack_timeout")
    OWNER_KEYS_FIELD_NUMBER: _ClassVar[int]
    MAX_IN_FLIGHT_FIELD_NUMBER: _ClassVar[int]
    ACK_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    owner_keys: _containers.RepeatedScalarFieldContainer[str]
    max_in_flight: int
    ack_timeout: _duration_pb2.Duration
    def __init__(self, owner_keys: _Optional[_Iterable[str]] = ..., max_in_flight: _Optional[int] = ..., ack_timeout: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class ReceiveDeliveriesResponse(_message.Message):
    __slots__ = ("deliveries",)
    DELIVERIES_FIELD_NUMBER: _ClassVar[int]
    deliveries: _containers.RepeatedCompositeFieldContainer[Delivery]
    def __init__(self, deliveries: _Optional[_Iterable[_Union[Delivery, _Mapping]]] = ...) -> None: ...

class SetDeliveryStatusRequest(_message.Message):
    __slots__ = ("delivery_id", "task", "status", "error", "retry_after", "revision")
    DELIVERY_ID_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    RETRY_AFTER_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    delivery_id: str
    task: _task_pb2.TaskRef
    status: _task_pb2.DeliveryStatus
    error: str
    retry_after: _duration_pb2.Duration
    revision: int
    def __init__(self, delivery_id: _Optional[str] = ..., task: _Optional[_Union[_task_pb2.TaskRef, _Mapping]] = ..., status: _Optional[_Union[_task_pb2.DeliveryStatus, str]] = ..., error: _Optional[str] = ..., retry_after: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ..., revision: _Optional[int] = ...) -> None: ...

class SetDeliveryStatusResponse(_message.Message):
    __slots__ = ("status",)
    STATUS_FIELD_NUMBER: _ClassVar[int]
    status: _task_pb2.DeliveryStatus
    def __init__(self, status: _Optional[_Union[_task_pb2.DeliveryStatus, str]] = ...) -> None: ...
