"""The worker's state for one leased attempt, and the request that reports its outcome."""

import asyncio
import logging
import threading
import traceback
from collections.abc import Callable
from enum import Enum

from tasklease import pb
from tasklease._errors import Cancelled, Fatal
from tasklease._messages import serialize_value
from tasklease._outage import build_outage_blocker
from tasklease._output import OutputBuffer, OutputSender

log = logging.getLogger("tasklease")

_MAX_RESULT_BYTES = 1 << 20
_MAX_ERROR_CHARS = 4000

OutcomeRequest = pb.FinalizeRequest | pb.PauseRequest | pb.UsageReportRequest


class StopReason(Enum):
    REQUESTED = "the task was cancelled, timed out or exhausted its budget"
    LEASE_LOST = "the lease was lost"
    SHUTDOWN = "the worker shut down"


class AttemptState:
    """Shared between the handler's thread and the SDK's thread."""

    def __init__(self, lease: pb.Lease, output_sender: OutputSender) -> None:
        self.lease = lease
        self.output = OutputBuffer(lease, output_sender)
        self.stop_reason: StopReason | None = None
        self.stop_event = threading.Event()
        self.on_stop: Callable[[], object] = lambda: None
        # False once the handler has received Cancelled or has returned.
        self.is_interruptible = True
        self.pause_request: pb.PauseRequest | None = None
        self.verdict = pb.VERDICT_UNSPECIFIED
        # By question, and whether it is an approval. They are loaded before the handler starts.
        self.answers: dict[tuple[str, bool], pb.SavedStep] = {}
        self.has_saved_progress = bool(lease.task.checkpoint or lease.task.step_count)
        # Usage that the server has not acknowledged, by call id. It is sent with the outcome.
        self.unreported_usage: dict[str, pb.Usage] = {}

    def request_stop(self, reason: StopReason) -> None:
        if self.stop_reason is None:
            self.stop_reason = reason
            self.stop_event.set()
            self.on_stop()

    def raise_if_stopped(self) -> None:
        if self.stop_reason:
            self.is_interruptible = False
            raise Cancelled(self.stop_reason.value)

    def build_return_outcome(self, return_value: object) -> OutcomeRequest:
        """Builds the outcome of a handler that returned `return_value`."""
        if self.pause_request:
            return self._attach_usage(self.pause_request)
        try:
            result = serialize_value(return_value).encode()
        except (TypeError, ValueError, RecursionError) as error:
            fatal = Fatal(f"the handler must return text or a JSON value: {error}")
            return self.build_error_outcome(fatal)
        if len(result) > _MAX_RESULT_BYTES:
            # The truncated result is stored, but must not be mistaken for a complete one.
            request = self._build_finalize_request(pb.TASK_STATUS_FAILED)
            request.error = f"the result has {len(result)} bytes and was truncated to 1 MiB"
            request.no_retry = True
        else:
            request = self._build_finalize_request(pb.TASK_STATUS_SUCCEEDED)
            request.verdict = self.verdict
        request.result = result[:_MAX_RESULT_BYTES].decode(errors="ignore")
        return request

    def build_error_outcome(self, error: BaseException) -> OutcomeRequest:
        """Builds the outcome of a handler that raised `error`."""
        if self.stop_reason is StopReason.LEASE_LOST:
            # The server would record a Finalize as the outcome of a task that may still be retried.
            usage = self.unreported_usage.values()
            return pb.UsageReportRequest(lease_token=self.lease.token, usage=usage)
        if self.pause_request:
            return self._attach_usage(self.pause_request)
        if self.stop_reason is StopReason.REQUESTED:
            return self._build_finalize_request(pb.TASK_STATUS_CANCELLED)
        if blocker := build_outage_blocker(error):
            return self._attach_usage(
                pb.PauseRequest(lease_token=self.lease.token, blocker=blocker)
            )
        request = self._build_finalize_request(pb.TASK_STATUS_FAILED)
        if self.stop_reason and isinstance(error, Cancelled | asyncio.CancelledError):
            request.error = self.stop_reason.value
        else:
            log.error("task %s failed", self.lease.task.id, exc_info=error)
            request.error = _format_error(error)
            request.no_retry = isinstance(error, Fatal)
        request.interrupted = self.stop_reason is StopReason.SHUTDOWN and not request.no_retry
        return request

    def _build_finalize_request(self, status: pb.TaskStatus) -> pb.FinalizeRequest:
        usage = self.unreported_usage.values()
        return pb.FinalizeRequest(lease_token=self.lease.token, status=status, usage=usage)

    def _attach_usage(self, request: pb.PauseRequest) -> pb.PauseRequest:
        request.usage.extend(self.unreported_usage.values())
        return request


def _format_error(error: BaseException) -> str:
    """Formats the exception before its traceback, because listings show only the first line."""
    summary = "".join(traceback.format_exception_only(error))[:_MAX_ERROR_CHARS]
    frames = "".join(traceback.format_tb(error.__traceback__)[1:])[-_MAX_ERROR_CHARS:]
    return serialize_value(f"{summary}\n{frames}".strip())
