"""Exceptions that the SDK or a handler raises."""

import grpc

from tasklease import pb


class Error(Exception):
    """The base class of the SDK's errors."""


class RpcError(Error):
    """The server rejected a call or was unreachable. `reason` is a name such as "NOT_FOUND"."""

    def __init__(self, code: grpc.StatusCode, reason: str, message: str) -> None:
        super().__init__(code, reason, message)
        self.code = code
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


class TaskFailed(Error):
    """A task ended with a status other than SUCCEEDED."""

    def __init__(self, task: pb.Task) -> None:
        super().__init__(task)
        self.task = task

    def __str__(self) -> str:
        status = pb.TaskStatus.Name(self.task.status).removeprefix("TASK_STATUS_")
        return f"task {self.task.id} is {status}: {self.task.error or self.task.cancel_reason}"


class Fatal(Exception):
    """Raise this from a handler to fail its task permanently, even if attempts remain."""


class ProviderUnavailable(Exception):
    """Raise this from a handler if its model's provider is out of quota, rate limited or down.

    The task pauses for `retry_after` seconds or a backoff, without using an attempt, and the worker
    stops claiming meanwhile.
    """

    def __init__(self, message: str = "", retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Cancelled(BaseException):
    """The attempt must stop. Like KeyboardInterrupt, it is not caught by `except Exception`."""


class Paused(BaseException):
    """Unwinds a handler whose task is about to pause."""
