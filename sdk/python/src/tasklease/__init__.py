"""Client and worker for tasklease, a control plane for durable AI-agent work."""

from tasklease import pb
from tasklease._attempt import AsyncAttempt, Attempt
from tasklease._client import AsyncClient, Client
from tasklease._errors import Cancelled, Error, Fatal, ProviderUnavailable, RpcError, TaskFailed
from tasklease._model_call import ModelCall
from tasklease._worker import Worker
from tasklease.pb import Delivery, Event, Task

__all__ = [
    "AsyncAttempt",
    "AsyncClient",
    "Attempt",
    "Cancelled",
    "Client",
    "Delivery",
    "Error",
    "Event",
    "Fatal",
    "ModelCall",
    "ProviderUnavailable",
    "RpcError",
    "Task",
    "TaskFailed",
    "Worker",
    "pb",
]
