"""The handler's interface to one attempt of one task."""

import asyncio
import hashlib
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NoReturn, TypeVar, Unpack, cast

from google.protobuf.message import Message

from tasklease import pb
from tasklease._attempt_state import AttemptState, StopReason
from tasklease._connection import Connection
from tasklease._errors import Paused, RpcError
from tasklease._messages import (
    ChildOptions,
    build_duration,
    build_task_ref,
    build_task_spec,
    generate_id,
    is_terminal,
    serialize_value,
)
from tasklease._model_call import ModelCall, convert_to_micro_usd
from tasklease._output import MAX_BUFFERED_BYTES, Channel, ToolFields, build_records
from tasklease._threads import SyncWrapper, block_on, wrap_coroutine

T = TypeVar("T")

# The innermost running step. Saving it acknowledges the messages that it received.
_step_name = ContextVar("tasklease_step_name", default="")
# The server truncates a longer question.
_MAX_QUESTION_BYTES = 16 << 10
_ASYNC_POLL_TIMEOUT = 30.0
# A sync handler sees a stop request only between polls.
_SYNC_POLL_TIMEOUT = 1.0
_VERDICTS = {
    "complete": pb.VERDICT_COMPLETE,
    "continue": pb.VERDICT_CONTINUE,
    "blocked": pb.VERDICT_BLOCKED,
}
# Short, so that a call that waits notices a cancel.
_RESERVE_POLL_TIMEOUT = 2.0
_RESERVE_RETRY_DELAY = 0.05
_STOP_REASONS_BY_ERROR = {
    "LEASE_LOST": StopReason.LEASE_LOST,
    "BUDGET_EXHAUSTED": StopReason.REQUESTED,
}


class _AttemptBase:
    """The members that send no RPC, shared by Attempt and AsyncAttempt."""

    _state: AttemptState

    @property
    def lease(self) -> pb.Lease:
        """The lease as claimed: the agent's profile, the budget and a token safe for a model."""
        return self._state.lease

    @property
    def task(self) -> pb.Task:
        """The task as it was claimed. `task.checkpoint` is what an earlier attempt saved."""
        return self._state.lease.task

    @property
    def input(self) -> str:
        return self.task.spec.input

    @property
    def answer(self) -> str:
        """The answer to the latest `ask`, or an empty string."""
        return self.task.resume_input

    def json(self) -> Any:
        """Parses the input as JSON."""
        return json.loads(self.input)

    def raise_if_cancelled(self) -> None:
        """Raises Cancelled if the attempt must stop. It is cheap enough for an inner loop."""
        self._state.raise_if_stopped()

    def verdict(self, verdict: Literal["complete", "continue", "blocked"]) -> None:
        """Sets the verdict of a goal turn, a goal check or an SOP step."""
        if verdict not in _VERDICTS:
            raise ValueError(f"verdict must be one of {', '.join(_VERDICTS)}, got {verdict!r}")
        self._state.verdict = _VERDICTS[verdict]

    def ask(self, question: str) -> str:
        """Returns the answer to `question`, which identifies it.

        If there is none yet, pauses the task until a person replies. The handler then restarts.
        """
        return self._get_answer(pb.PAUSE_REASON_NEEDS_INPUT, question).result

    def ask_approval(self, question: str) -> bool:
        """Like `ask`, but opens a gate. Returns True if an approver approved it."""
        return self._get_answer(pb.PAUSE_REASON_APPROVAL, question).decision == pb.DECISION_APPROVE

    def _get_answer(self, reason: pb.PauseReason, question: str) -> pb.SavedStep:
        message = serialize_value(question)
        is_approval = reason == pb.PAUSE_REASON_APPROVAL
        prefix = message.encode()[:_MAX_QUESTION_BYTES].decode(errors="ignore")
        answer = self._state.answers.get((message if is_approval else prefix, is_approval))
        return answer or self._raise_paused(pb.Blocker(reason=reason, message=message))

    def defer(
        self,
        seconds: float,
        message: str = "",
        reason: pb.PauseReason = pb.PAUSE_REASON_EXTERNAL_DEPENDENCY,
    ) -> NoReturn:
        """Pauses the task and restarts the handler after `seconds`.

        The pause does not count toward `max_attempts`.
        """
        self._raise_paused(pb.Blocker(reason=reason, message=serialize_value(message)), seconds)

    def _raise_paused(self, blocker: pb.Blocker, timeout: float | None = None) -> NoReturn:
        if timeout is not None:
            blocker.until.FromDatetime(datetime.now(UTC) + timedelta(seconds=timeout))
        self._state.pause_request = pb.PauseRequest(lease_token=self.lease.token, blocker=blocker)
        raise Paused


class AsyncAttempt(_AttemptBase):
    """Passed to an `async def` handler. A stop request cancels the handler's asyncio task."""

    _poll_timeout = _ASYNC_POLL_TIMEOUT

    def __init__(self, state: AttemptState, connection: Connection) -> None:
        self._state = state
        self._connection = connection
        self._spawn_counts: dict[str, int] = {}

    async def progress(self, summary: str) -> None:
        """Sets the task's progress summary."""
        await self._send_progress(pb.ProgressRequest(summary=serialize_value(summary)))

    async def checkpoint(self, state: object) -> None:
        """Saves text or a JSON value, which later attempts find in `task.checkpoint`."""
        await self._send_progress(pb.ProgressRequest(checkpoint=serialize_value(state)))
        self._state.has_saved_progress = True

    async def step(self, name: str, function: Callable[[], Awaitable[T]]) -> T:
        """Returns the saved result of the step `name`, or else awaits `function()` and saves it.

        The result must be a JSON value, and is returned as JSON would decode it.
        """
        result_json = await self._find_step(name)
        if result_json is None:
            with _enter_step(name):
                result = await function()
            save_task = asyncio.ensure_future(self._save_step(name, result))
            try:
                result_json = await asyncio.shield(save_task)
            except asyncio.CancelledError:
                # The work is paid for, so a stop request must not discard it.
                await save_task
                raise
        return cast(T, json.loads(result_json))

    async def receive(self, topic: str = "", *, wait: float = 0) -> list[pb.TaskMessage]:
        """Returns the unread messages, oldest first. Waits up to `wait` seconds for the first."""
        deadline = time.monotonic() + wait
        while True:
            timeout = min(max(deadline - time.monotonic(), 0), self._poll_timeout)
            request = pb.ReceiveMessagesRequest(topic=topic, wait=build_duration(timeout))
            response = await self._receive_messages(request)
            if response.messages or time.monotonic() >= deadline:
                return list(response.messages)

    async def wait_for_message(
        self, topic: str = "", *, timeout: float | None = None
    ) -> pb.TaskMessage | None:
        """Returns the next message. If there is none, pauses the task, and the handler restarts.

        Returns None after a pause that lasted `timeout` seconds, or that `resume` ended.
        """
        request = pb.ReceiveMessagesRequest(topic=topic, max_messages=1, will_pause=True)
        response = await self._receive_messages(request)
        if not response.messages and not response.timed_out:
            self._raise_paused(pb.Blocker(reason=pb.PAUSE_REASON_MESSAGE, topic=topic), timeout)
        return next(iter(response.messages), None)

    async def _find_step(self, name: str) -> str | None:
        if not name:
            raise ValueError("a step's name must not be empty")
        self.raise_if_cancelled()
        request = pb.ListStepsRequest(name=name)
        steps = (await self._send_request(request, token=self.lease.token)).steps
        return steps[0].result if steps else None

    async def _save_step(self, name: str, result: object) -> str:
        result_json = serialize_value(json.dumps(result, ensure_ascii=False))
        request = pb.SaveStepRequest(lease_token=self.lease.token, name=name, result=result_json)
        response: pb.SaveStepResponse = await self._send_request(request)
        self._state.has_saved_progress = True
        return response.step.result

    async def _receive_messages(
        self, request: pb.ReceiveMessagesRequest
    ) -> pb.ReceiveMessagesResponse:
        self.raise_if_cancelled()
        request.lease_token = self.lease.token
        request.request_id = generate_id()
        request.step = _step_name.get()
        response: pb.ReceiveMessagesResponse = await self._send_request(
            request, long_poll_timeout=request.wait.seconds
        )
        return response

    async def dependency_results(self) -> list[str]:
        """Returns the complete results of the tasks in `depends_on`, in that order."""
        results = []
        for dependency in self.lease.dependencies:
            result = dependency.result
            if dependency.omitted:
                request = pb.GetRequest(task=build_task_ref(dependency.task_id))
                result = (await self._send_request(request, token=self.lease.token)).task.result
            results.append(result)
        return results

    async def write_output(
        self, value: object, channel: Channel = "text", **fields: Unpack[ToolFields]
    ) -> None:
        """Appends text or a JSON value to the task's output, in the background.

        It waits only while 4 MiB are unsent, as in an outage.
        """
        await self._state.output.wait_until_within(MAX_BUFFERED_BYTES)
        self._state.output.push_records(build_records(value, channel, fields))

    async def spawn(self, input: object = "", **options: Unpack[ChildOptions]) -> pb.Task:
        """Queues a child. In a later attempt, the same arguments return the same child."""
        self.raise_if_cancelled()
        spec = build_task_spec(input, options)
        if not spec.run_id:
            digest = hashlib.sha256(spec.SerializeToString(deterministic=True)).hexdigest()[:24]
            self._spawn_counts[digest] = self._spawn_counts.get(digest, 0) + 1
            spec.run_id = f"{digest}-{self._spawn_counts[digest]}"
        spec.parent_id = self.task.id
        response: pb.CreateQueuedResponse = await self._send_request(
            pb.CreateQueuedRequest(task=spec), token=self.lease.token
        )
        return response.task

    async def gather(self, children: Sequence[pb.Task | str]) -> list[pb.Task]:
        """Returns `children` if all have ended. Otherwise pauses the task until they have.

        The handler then restarts. A paused parent holds no slot, so it cannot starve its children.
        """
        ended_children = []
        for child in children:
            request = pb.GetRequest(task=build_task_ref(child))
            task = (await self._send_request(request, token=self.lease.token)).task
            if not is_terminal(task):
                self._raise_paused(pb.Blocker(reason=pb.PAUSE_REASON_CHILDREN))
            ended_children.append(task)
        return ended_children

    @asynccontextmanager
    async def model_call(
        self, model: str = "", *, provider: str = "", max_tokens: int = 0, max_cost_usd: float = 0
    ) -> AsyncIterator[ModelCall]:
        """Reserves `max_tokens` and `max_cost_usd`, and reports the usage passed to `used`.

        It waits while other calls, or a quota for a minute, leave no capacity.
        A block that never calls `used` is charged its reservation, unless the provider rejected it.
        """
        call = await self._reserve_budget(model, provider, max_tokens, max_cost_usd)
        try:
            yield call
        except Exception as error:
            call._record_error(error)
            raise
        finally:
            await self._report_usage(call)

    async def _reserve_budget(
        self, model: str, provider: str, max_tokens: int, max_cost_usd: float
    ) -> ModelCall:
        amount = pb.Amount(tokens=max_tokens, cost_micro_usd=convert_to_micro_usd(max_cost_usd))
        call = ModelCall(model, provider, amount)
        self.raise_if_cancelled()
        if self.lease.metered or (self.lease.HasField("budget") and amount.ByteSize()):
            call_id = call._usage.call_id
            # If the reservation fails, report zero usage, or the goal treats it as unknown.
            self._state.unreported_usage[call_id] = pb.Usage(
                call_id=call_id, model=model, cost_micro_usd=0
            )
            request = pb.UsageReserveRequest(
                lease_token=self.lease.token,
                call_id=call_id,
                amount=amount,
                model=model,
                wait=build_duration(_RESERVE_POLL_TIMEOUT),
            )
            await self._wait_for_budget(request)
            del self._state.unreported_usage[call_id]
        return call

    async def _wait_for_budget(self, request: pb.UsageReserveRequest) -> None:
        while True:
            try:
                await self._send_request(request)
                return
            except RpcError as error:
                if error.reason != "BUDGET_RESERVED":
                    raise
            await asyncio.sleep(_RESERVE_RETRY_DELAY)
            self.raise_if_cancelled()

    async def _report_usage(self, call: ModelCall) -> None:
        usage = call._resolve_usage()
        self._state.unreported_usage[usage.call_id] = usage
        try:
            response = await self._send_request(
                pb.UsageReportRequest(lease_token=self.lease.token, usage=[usage])
            )
        except RpcError:
            # The server would reject an outcome that includes this usage for the same reason.
            del self._state.unreported_usage[usage.call_id]
            raise
        del self._state.unreported_usage[usage.call_id]
        if response.stop:
            # Do not raise Cancelled: the handler may still return the completed call's result.
            self._state.request_stop(StopReason.REQUESTED)

    async def _send_progress(self, request: pb.ProgressRequest) -> None:
        request.lease_token = self.lease.token
        if (await self._send_request(request)).cancel_requested:
            self._state.request_stop(StopReason.REQUESTED)
        self.raise_if_cancelled()

    async def _send_request(self, request: Message, **options: Any) -> Any:
        try:
            return await self._connection.send_request(
                request, before_retry=self.raise_if_cancelled, **options
            )
        except RpcError as error:
            if reason := _STOP_REASONS_BY_ERROR.get(error.reason):
                self._state.request_stop(reason)
                self.raise_if_cancelled()
            raise


class Attempt(_AttemptBase, SyncWrapper[AsyncAttempt]):
    """Passed to a plain `def` handler. After a stop request, its methods raise Cancelled."""

    def __init__(self, state: AttemptState, connection: Connection) -> None:
        self._state = state
        self._delegate = AsyncAttempt(state, connection)
        self._delegate._poll_timeout = _SYNC_POLL_TIMEOUT

    progress = wrap_coroutine(AsyncAttempt.progress)
    checkpoint = wrap_coroutine(AsyncAttempt.checkpoint)
    dependency_results = wrap_coroutine(AsyncAttempt.dependency_results)
    spawn = wrap_coroutine(AsyncAttempt.spawn)
    gather = wrap_coroutine(AsyncAttempt.gather)
    receive = wrap_coroutine(AsyncAttempt.receive)
    wait_for_message = wrap_coroutine(AsyncAttempt.wait_for_message)

    def step(self, name: str, function: Callable[[], T]) -> T:
        """The sync form of `AsyncAttempt.step`."""
        result_json = block_on(self._delegate._find_step(name))
        if result_json is None:
            with _enter_step(name):
                result = function()
            result_json = block_on(self._delegate._save_step(name, result))
        return cast(T, json.loads(result_json))

    def write_output(
        self, value: object, channel: Channel = "text", **fields: Unpack[ToolFields]
    ) -> None:
        """The sync form of `AsyncAttempt.write_output`."""
        self.raise_if_cancelled()
        while future := self._state.output.get_drain_future(MAX_BUFFERED_BYTES):
            future.result()
        self._state.output.push_records(build_records(value, channel, fields))

    def sleep(self, seconds: float) -> None:
        """Like `time.sleep`, but a stop request interrupts it and raises Cancelled."""
        self._state.stop_event.wait(seconds)
        self.raise_if_cancelled()

    @contextmanager
    def model_call(
        self, model: str = "", *, provider: str = "", max_tokens: int = 0, max_cost_usd: float = 0
    ) -> Iterator[ModelCall]:
        """The sync form of `AsyncAttempt.model_call`."""
        call = block_on(self._delegate._reserve_budget(model, provider, max_tokens, max_cost_usd))
        try:
            yield call
        except Exception as error:
            call._record_error(error)
            raise
        finally:
            block_on(self._delegate._report_usage(call))


@contextmanager
def _enter_step(name: str) -> Iterator[None]:
    token = _step_name.set(name)
    try:
        yield
    finally:
        _step_name.reset(token)
