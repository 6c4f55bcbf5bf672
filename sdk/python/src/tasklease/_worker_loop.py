"""Claims tasks, runs their attempts and renews their leases, on the SDK's event loop."""

import asyncio
import logging
import socket
import time
from collections.abc import Callable, Coroutine
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any

from tasklease import pb
from tasklease._attempt_state import AttemptState, OutcomeRequest, StopReason
from tasklease._connection import Connection, is_retryable
from tasklease._errors import Cancelled, Error, RpcError
from tasklease._messages import MAX_BATCH_ITEMS, build_duration, build_task_ref, generate_id
from tasklease._output import OutputSender
from tasklease._reporter import OutcomeReporter

log = logging.getLogger("tasklease")

_CLAIM_POLL_TIMEOUT = 30.0
_RENEWALS_PER_TTL = 3
# At shutdown, the timeout for retrying the interrupted claim, and for cancelled handlers to return
# and have their outcomes reported.
_SHUTDOWN_TIMEOUT = 5.0
_RENEWAL_RETRY_DELAY = 0.25
_WATCH_RETRY_DELAY = 1.0
# The final statuses that the server can set without the worker.
_FORCED_STATUSES = (pb.TASK_STATUS_CANCELLED, pb.TASK_STATUS_TIMED_OUT, pb.TASK_STATUS_LOST)


@dataclass(frozen=True)
class WorkerOptions:
    worker_id: str
    concurrency: int
    lease_ttl: float
    drain_timeout: float


class WorkerLoop:
    """The state of one call to `Worker.serve`."""

    def __init__(
        self,
        connection: Connection,
        options: WorkerOptions,
        queues: list[str],
        run_handler: Callable[[AttemptState], Coroutine[Any, Any, OutcomeRequest]],
    ) -> None:
        self._connection = connection
        self._options = options
        self._queues = queues
        self._run_handler = run_handler
        self._reporter = OutcomeReporter(connection, self._delay_claims)
        self._output_sender = OutputSender(connection)
        # An attempt has an asyncio task from its claim until the server acknowledges its outcome.
        self._unreported_attempts: dict[asyncio.Task[None], AttemptState] = {}
        # The attempts whose handlers have not returned.
        self._running_attempts: set[AttemptState] = set()
        # A stop event can arrive before the Claim response that contains its task.
        self._stopped_task_ids: set[str] = set()
        self._pending_claim: pb.ClaimRequest | None = None
        # Set during a Claim, so that it can be interrupted.
        self._claim_timeout: asyncio.Timeout | None = None
        self._next_claim_time = 0.0
        self._slot_freed = asyncio.Event()
        self._renewal_requested = asyncio.Event()
        self._shutdown_requested = asyncio.Event()
        self._drain_aborted = asyncio.Event()

    def request_shutdown(self) -> None:
        """Stops claiming and drains running handlers. A second call aborts the drain."""
        if self._shutdown_requested.is_set():
            self._drain_aborted.set()
        self._shutdown_requested.set()

    def force_shutdown(self) -> None:
        """Stops claiming and cancels running handlers."""
        self._drain_aborted.set()
        self._shutdown_requested.set()

    async def run_until_shutdown(self) -> None:
        claim_task = asyncio.create_task(self._run_claim_loop())
        coroutines = [
            self._reporter.run_finalize_loop(),
            self._output_sender.run_append_loop(),
            self._run_renewal_loop(),
            self._watch_stop_events(pb.EVENT_TYPE_CANCEL_REQUESTED, pb.TASK_STATUS_RUNNING),
            # A forced cancel emits ENDED without a preceding CANCEL_REQUESTED.
            self._watch_stop_events(pb.EVENT_TYPE_ENDED, *_FORCED_STATUSES),
        ]
        tasks: list[asyncio.Task[Any]] = [claim_task]
        tasks += [asyncio.create_task(coroutine) for coroutine in coroutines]
        tasks.append(asyncio.create_task(self._shutdown_requested.wait()))
        try:
            completed_tasks, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            claim_task.cancel()
            await self._shut_down()
            for task in completed_tasks:
                task.result()  # Propagates the exception of a loop that failed.
        finally:
            for task in [*tasks, *self._unreported_attempts]:
                task.cancel()
            await asyncio.gather(*tasks, *self._unreported_attempts, return_exceptions=True)

    async def _shut_down(self) -> None:
        await self._retry_pending_claim()
        drain_task = asyncio.create_task(self._wait_for_attempts(self._options.drain_timeout))
        abort_task = asyncio.create_task(self._drain_aborted.wait())
        await asyncio.wait([drain_task, abort_task], return_when=asyncio.FIRST_COMPLETED)
        drain_task.cancel()
        abort_task.cancel()
        for state in self._running_attempts:
            state.request_stop(StopReason.SHUTDOWN)
        await self._wait_for_attempts(_SHUTDOWN_TIMEOUT)
        states = list(self._unreported_attempts.values())
        await asyncio.gather(*map(self._abandon_attempt, states))

    async def _abandon_attempt(self, state: AttemptState) -> None:
        """Requeues the task if its handler is still running and has saved progress."""
        if state.has_saved_progress and state in self._running_attempts:
            with suppress(Error, TimeoutError):
                async with asyncio.timeout(_SHUTDOWN_TIMEOUT):
                    outcome = state.build_error_outcome(Cancelled())
                    await self._connection.send_request(outcome, retry_timeout=0)
                    return
        task_id = state.lease.task.id
        log.warning("task %s did not finish before shutdown; its lease will expire", task_id)

    async def _wait_for_attempts(self, timeout: float) -> None:
        if self._unreported_attempts:
            await asyncio.wait(list(self._unreported_attempts), timeout=timeout)

    async def _run_claim_loop(self) -> None:
        while not self._shutdown_requested.is_set():
            if (delay := self._next_claim_time - time.monotonic()) > 0:
                await asyncio.sleep(delay)
                continue
            free_slot_count = self._count_free_slots()
            if free_slot_count <= 0:
                self._slot_freed.clear()
                await self._slot_freed.wait()
                continue
            self._stopped_task_ids.clear()
            self._pending_claim = pb.ClaimRequest(
                queues=self._queues,
                worker_id=self._options.worker_id,
                host=socket.gethostname(),
                max_tasks=min(free_slot_count, MAX_BATCH_ITEMS),
                wait=build_duration(_CLAIM_POLL_TIMEOUT),
                lease_ttl=build_duration(self._options.lease_ttl),
                request_id=generate_id(),
            )
            try:
                async with asyncio.timeout(None) as self._claim_timeout:
                    response = await self._connection.send_request(
                        self._pending_claim, long_poll_timeout=_CLAIM_POLL_TIMEOUT
                    )
            except TimeoutError:
                await self._retry_pending_claim()
            else:
                self._start_attempts(response)
            finally:
                self._claim_timeout = None

    def _delay_claims(self, seconds: float) -> None:
        log.warning("the model's provider is unavailable; claiming nothing for %.0f s", seconds)
        self._next_claim_time = max(self._next_claim_time, time.monotonic() + seconds)
        if self._claim_timeout and not self._claim_timeout.expired():
            self._claim_timeout.reschedule(0)

    def _count_free_slots(self) -> int:
        """A slot is free when its handler returns. Unreported outcomes apply backpressure."""
        concurrency = self._options.concurrency
        return min(
            concurrency - len(self._running_attempts),
            2 * concurrency - len(self._unreported_attempts),
        )

    async def _retry_pending_claim(self) -> None:
        """Recovers any leases that the server granted to an interrupted Claim."""
        if request := self._pending_claim:
            request.ClearField("wait")
            with suppress(Error, TimeoutError):
                async with asyncio.timeout(_SHUTDOWN_TIMEOUT):
                    response = await self._connection.send_request(request, retry_timeout=0)
                    self._start_attempts(response)

    def _start_attempts(self, response: pb.ClaimResponse) -> None:
        self._pending_claim = None
        for lease in response.leases:
            state = AttemptState(lease, self._output_sender)
            self._running_attempts.add(state)
            attempt_task = asyncio.create_task(self._run_attempt(state))
            self._unreported_attempts[attempt_task] = state
            if lease.task.id in self._stopped_task_ids:
                self._renewal_requested.set()

    async def _run_attempt(self, state: AttemptState) -> None:
        try:
            outcome = await self._load_answers(state) or await self._run_handler(state)
            # The response to a pause may delay claims, so its slot is not yet free.
            if not isinstance(outcome, pb.PauseRequest):
                self._running_attempts.remove(state)
                self._slot_freed.set()
            await state.output.move_to_outcome(outcome)
            await self._reporter.report_outcome(state.lease.task.id, outcome)
        finally:
            self._running_attempts.discard(state)
            self._unreported_attempts.pop(asyncio.current_task())  # type: ignore[arg-type]
            self._slot_freed.set()

    async def _load_answers(self, state: AttemptState) -> OutcomeRequest | None:
        """Returns the attempt's outcome if its answers cannot be read."""
        task = state.lease.task
        # A turn has its goal's answers.
        if not task.answer_count and task.kind != pb.TASK_KIND_GOAL_TURN:
            return None
        request = pb.ListStepsRequest(task=build_task_ref(task), answers=True)
        try:
            async for page in self._connection.iterate_pages(request):
                for answer in page.steps:
                    state.answers[answer.name, bool(answer.decision)] = answer
        except RpcError as error:
            return state.build_error_outcome(error)
        return None

    async def _run_renewal_loop(self) -> None:
        renewal_interval = self._options.lease_ttl / _RENEWALS_PER_TTL
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._renewal_requested.wait(), renewal_interval)
            self._renewal_requested.clear()
            states = list(self._unreported_attempts.values())
            for start in range(0, len(states), MAX_BATCH_ITEMS):
                await self._renew_leases(states[start : start + MAX_BATCH_ITEMS])

    async def _renew_leases(self, states: list[AttemptState]) -> None:
        requests = [pb.ProgressRequest(lease_token=state.lease.token) for state in states]
        try:
            response = await self._connection.send_request(
                pb.BatchProgressRequest(requests=requests)
            )
        except RpcError as error:
            # The leases will expire, and the server may dispatch the tasks to another worker.
            log.warning("cannot renew leases: %s", error)
            for state in states:
                state.request_stop(StopReason.LEASE_LOST)
            return
        for item, state in zip(response.items, states, strict=False):
            if item.progress.cancel_requested:
                state.request_stop(StopReason.REQUESTED)
            elif item.HasField("refusal") and not is_retryable(item.refusal):
                state.request_stop(StopReason.LEASE_LOST)
        if any(is_retryable(item.refusal) for item in response.items):
            asyncio.get_running_loop().call_later(_RENEWAL_RETRY_DELAY, self._renewal_requested.set)

    async def _watch_stop_events(self, event_type: pb.EventType, *statuses: pb.TaskStatus) -> None:
        """Renews on each matching event. The renewal's response says which attempts to stop."""
        task_filter = pb.TaskFilter(
            queues=self._queues, worker_id=self._options.worker_id, statuses=statuses
        )
        while True:
            try:
                request = pb.WatchRequest(filter=task_filter, types=[event_type])
                async with aclosing(self._connection.open_stream(request)) as messages:
                    async for message in messages:
                        self._stopped_task_ids.update(event.task_id for event in message.events)
                        self._renewal_requested.set()
            except RpcError as error:
                # Without events, a stop is only delayed until the next renewal.
                log.debug("cannot watch for stop events: %s", error)
                await asyncio.sleep(_WATCH_RETRY_DELAY)
