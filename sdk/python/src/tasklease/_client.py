"""Clients that create, watch and manage tasks."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from datetime import datetime
from typing import Any, Literal, Self, Unpack

import grpc
from google.protobuf.message import Message

from tasklease import pb
from tasklease._connection import Connection
from tasklease._errors import TaskFailed
from tasklease._messages import (
    Filter,
    TaskOptions,
    build_duration,
    build_task_filter,
    build_task_ref,
    build_task_spec,
    generate_id,
    is_terminal,
    serialize_value,
    split_into_batches,
)
from tasklease._model_call import convert_to_micro_usd
from tasklease._threads import SyncWrapper, wrap_async_generator, wrap_coroutine

_DEFAULT_RETRY_TIMEOUT = 30.0
_MAX_POLL_TIMEOUT = 60.0
_PAUSED_POLL_INTERVAL = 0.5
_PAGE_SIZE = 500


class AsyncClient:
    """A connection to tasklease for async code. It may be shared between threads and event loops.

    `address` and `token` default to TASKLEASE_ADDR and TASKLEASE_TOKEN, then to the local server's.
    While the server is unavailable, idempotent calls are retried for `retry_for` seconds.
    """

    def __init__(
        self,
        address: str | None = None,
        token: str | None = None,
        *,
        tls: grpc.ChannelCredentials | None = None,
        retry_for: float = _DEFAULT_RETRY_TIMEOUT,
    ) -> None:
        self._connection = Connection(address, token, tls, retry_for)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._connection.close()

    async def call(self, request: Message, *, repeatable: bool = False) -> Any:
        """Returns the response of the unary RPC that takes `request`, e.g. `pb.StatsRequest()`.

        Set `repeatable` if the request is idempotent, to retry it after an indeterminate failure.
        """
        poll_timeout = request.wait.seconds if hasattr(request, "wait") else 0
        return await self._connection.send_request(
            request, idempotent=repeatable, long_poll_timeout=poll_timeout
        )

    async def create(self, input: object = "", **options: Unpack[TaskOptions]) -> pb.Task:
        """Queues a task. An input that is not text is sent as JSON."""
        spec = build_task_spec(input, options)
        spec.run_id = spec.run_id or generate_id()
        response: pb.CreateQueuedResponse = await self._connection.send_request(
            pb.CreateQueuedRequest(task=spec)
        )
        return response.task

    async def create_many(
        self, inputs: Sequence[object], **options: Unpack[TaskOptions]
    ) -> list[str]:
        """Queues a task for each input, in batches, and returns their ids.

        Each task's run id is `run_id` plus its index, so passing `run_id` makes this idempotent.
        """
        if isinstance(inputs, str):
            raise TypeError("inputs must be a list, got a str; for one task, call create")
        run_id = options.get("run_id") or generate_id()
        specs = (
            build_task_spec(input, {**options, "run_id": f"{run_id}-{index}"})
            for index, input in enumerate(inputs)
        )
        task_ids: list[str] = []
        for batch in split_into_batches(specs):
            response = await self._connection.send_request(pb.BatchCreateQueuedRequest(tasks=batch))
            task_ids += response.task_ids
        return task_ids

    async def run(self, input: object = "", **options: Unpack[TaskOptions]) -> str:
        """Queues a task and returns its result, or raises TaskFailed."""
        return await self.result(await self.create(input, **options))

    async def start_goal(
        self,
        objective: str,
        *,
        agent_id: str = "",
        limits: pb.Limits | None = None,
        label: str = "",
        run_id: str = "",
        owner_key: str = "",
        origin: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | None = None,
        priority: int = 0,
        concurrency: pb.Concurrency | None = None,
    ) -> pb.Task:
        """Starts a goal and returns its task, which the other methods accept like any task."""
        request = pb.GoalAdmitRequest(
            objective=objective,
            agent_id=agent_id,
            limits=limits,
            label=label,
            run_id=run_id or generate_id(),
            owner_key=owner_key,
            origin=origin,
            labels=labels,
            priority=priority,
            concurrency=concurrency,
        )
        response: pb.GoalAdmitResponse = await self._connection.send_request(request)
        return response.goal.task

    async def get(self, task: pb.Task | str) -> pb.Task:
        response: pb.GetResponse = await self._connection.send_request(
            pb.GetRequest(task=build_task_ref(task))
        )
        return response.task

    async def wait(self, task: pb.Task | str, timeout: float | None = None) -> pb.Task:
        """Returns the task when it has ended or needs a person, or after `timeout` seconds."""
        deadline = _compute_deadline(timeout)
        while True:
            start_time = time.monotonic()
            poll_timeout = min(max(deadline - start_time, 0.001), _MAX_POLL_TIMEOUT)
            request = pb.WaitRequest(task=build_task_ref(task), wait=build_duration(poll_timeout))
            response = await self._connection.send_request(request, long_poll_timeout=poll_timeout)
            current: pb.Task = response.task
            now = time.monotonic()
            # The server decides which pauses need a person, and returns early only for those.
            returned_early = now - start_time < poll_timeout * 0.99
            needs_person = current.status == pb.TASK_STATUS_PAUSED and returned_early
            if is_terminal(current) or needs_person or now >= deadline:
                return current

    async def result(self, task: pb.Task | str, timeout: float | None = None) -> str:
        """Waits for the result, even through pauses. Raises TaskFailed or TimeoutError."""
        deadline = _compute_deadline(timeout)
        while not is_terminal(current := await self.wait(task, deadline - time.monotonic())):
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"task {current.id} has not ended after {timeout} s; it was not cancelled"
                )
            await asyncio.sleep(_PAUSED_POLL_INTERVAL)
        if current.status != pb.TASK_STATUS_SUCCEEDED:
            raise TaskFailed(current)
        return current.result

    async def cancel(
        self, task: pb.Task | str, reason: str = "", *, force: bool = False
    ) -> pb.Task:
        """Cancels the task and all of its descendants."""
        request = pb.CancelRequest(task=build_task_ref(task), reason=reason, force=force)
        response: pb.CancelResponse = await self._connection.send_request(request)
        return response.task

    async def pause(self, task: pb.Task | str, message: str = "") -> pb.Task:
        """Pauses a queued task, a flow, a goal or an SOP run."""
        blocker = pb.Blocker(reason=pb.PAUSE_REASON_OPERATOR, message=message)
        response: pb.PauseResponse = await self.call(
            pb.PauseRequest(task=build_task_ref(task), blocker=blocker)
        )
        return response.task

    async def resume(self, task: pb.Task | str, answer: object = "") -> pb.Task:
        """Resumes a paused task. In its next attempt, `ask` returns `answer`."""
        response: pb.ResumeResponse = await self.call(
            pb.ResumeRequest(task=build_task_ref(task), input=serialize_value(answer))
        )
        return response.task

    async def send(
        self, task: pb.Task | str, text: object, *, topic: str = "", message_id: str = ""
    ) -> pb.TaskMessage:
        """Sends text or a JSON value to a live task or goal, at most once for each `message_id`."""
        request = pb.SendMessageRequest(
            task=build_task_ref(task),
            text=serialize_value(text),
            topic=topic,
            message_id=message_id or generate_id(),
        )
        response: pb.SendMessageResponse = await self._connection.send_request(request)
        return response.message

    async def steps(self, task: pb.Task | str) -> AsyncGenerator[pb.SavedStep]:
        """Yields the task's saved steps, oldest first."""
        request = pb.ListStepsRequest(task=build_task_ref(task))
        async for page in self._connection.iterate_pages(request):
            for step in page.steps:
                yield step

    async def retry(self, task: pb.Task | str) -> pb.Task:
        """Requeues a task that ended without succeeding."""
        response: pb.RetryResponse = await self.call(pb.RetryRequest(task=build_task_ref(task)))
        return response.task

    async def retry_many(
        self, *, dry_run: bool = False, **filter: Unpack[Filter]
    ) -> pb.BatchRetryResponse:
        """Retries the failed, timed-out and lost tasks that match, or those with `statuses`."""
        request = pb.BatchRetryRequest(filter=build_task_filter(filter), dry_run=dry_run)
        response: pb.BatchRetryResponse = await self.call(request, repeatable=dry_run)
        return response

    async def tasks(self, **filter: Unpack[Filter]) -> AsyncGenerator[pb.Task]:
        """Yields every task that matches, newest first. Long texts are previews."""
        request = pb.ListRequest(filter=build_task_filter(filter), page_size=_PAGE_SIZE)
        async for page in self._connection.iterate_pages(request):
            for task in page.tasks:
                yield task

    async def history(self, task: pb.Task | str) -> AsyncGenerator[pb.Event]:
        """Yields the task's events, oldest first."""
        async for page in self._connection.iterate_pages(
            pb.HistoryRequest(task=build_task_ref(task), page_size=_PAGE_SIZE)
        ):
            for event in page.events:
                yield event

    async def read_output(
        self, task: pb.Task | str, cursor: str = "", *, attempt: int = 0
    ) -> AsyncGenerator[pb.OutputRecord]:
        """Yields the stored output after `cursor`, of one `attempt` or of all, oldest first."""
        request = pb.ListOutputRequest(
            task=build_task_ref(task), attempt=attempt, page_token=cursor, page_size=_PAGE_SIZE
        )
        async for page in self._connection.iterate_pages(request):
            for record in page.records:
                yield record

    async def follow_output(
        self, task: pb.Task | str, cursor: str = "", *, attempt: int = 0
    ) -> AsyncGenerator[pb.OutputRecord]:
        """Like `read_output`, but also yields new records until the task or `attempt` has ended."""
        request = pb.FollowOutputRequest(task=build_task_ref(task), attempt=attempt, cursor=cursor)
        async with aclosing(self._connection.open_stream(request)) as messages:
            async for message in messages:
                for record in message.records:
                    yield record

    async def cursor(self) -> str:
        """Returns the cursor at the end of the event log, for use with `watch`."""
        response: pb.ListResponse = await self._connection.send_request(pb.ListRequest(page_size=1))
        return response.cursor

    async def watch(
        self, cursor: str = "", *, types: Sequence[pb.EventType] = (), **filter: Unpack[Filter]
    ) -> AsyncGenerator[pb.Event]:
        """Yields events after `cursor` (default: the start of iteration), with no gaps."""
        request = pb.WatchRequest(cursor=cursor, types=types, filter=build_task_filter(filter))
        async with aclosing(self._connection.open_stream(request)) as messages:
            async for message in messages:
                for event in message.events:
                    yield event

    async def deliveries(
        self, *owner_keys: str, max_in_flight: int = 0, ack_timeout: float | None = None
    ) -> AsyncGenerator[pb.Delivery]:
        """Yields deliveries for `owner_keys`. Each is redelivered until it is acknowledged."""
        request = pb.ReceiveDeliveriesRequest(
            owner_keys=owner_keys,
            max_in_flight=max_in_flight,
            ack_timeout=None if ack_timeout is None else build_duration(ack_timeout),
        )
        async with aclosing(self._connection.open_stream(request)) as messages:
            async for message in messages:
                for delivery in message.deliveries:
                    yield delivery

    async def acknowledge(
        self,
        delivery: pb.Delivery,
        status: pb.DeliveryStatus = pb.DELIVERY_STATUS_DELIVERED,
        error: str = "",
    ) -> None:
        """Sets the status of `delivery`."""
        request = pb.SetDeliveryStatusRequest(delivery_id=delivery.id, status=status, error=error)
        await self._connection.send_request(request)

    async def summarize_usage(
        self,
        by: Literal["model", "owner", "agent", "task", "root", "label", "day"] = "model",
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        label_key: str = "",
        time_zone: str = "",
        owner_key: str = "",
        agent_id: str = "",
        root_id: str = "",
    ) -> pb.SummarizeUsageResponse:
        """Returns the ledger's `total` and all its `groups`. The sums omit unknown usage."""
        request = pb.SummarizeUsageRequest(
            group_by=f"USAGE_GROUPING_{by.upper()}",
            since=since and since.astimezone(),
            until=until and until.astimezone(),
            label_key=label_key,
            time_zone=time_zone,
            owner_key=owner_key,
            agent_id=agent_id,
            root_id=root_id,
        )
        summary = pb.SummarizeUsageResponse()
        async for page in self._connection.iterate_pages(request):
            summary.groups.extend(page.groups)
            summary.total.CopyFrom(page.total)
        return summary

    async def set_queue(
        self,
        queue: str,
        *,
        max_running: int = 0,
        rate: tuple[int, float] | None = None,
        max_queued_per_owner: int = 0,
        fifo: bool = False,
    ) -> None:
        """Replaces the settings of `queue`. A limit of 0 is no limit.

        `rate=(count, seconds)` starts at most `count` attempts in any interval of `seconds`.
        """
        settings = pb.QueueSettings(
            max_running=max_running, max_queued_per_owner=max_queued_per_owner, fifo=fifo
        )
        if rate is not None:
            settings.rate.count, period_seconds = rate
            settings.rate.period.CopyFrom(build_duration(period_seconds))
        await self._connection.send_request(pb.SetQueueRequest(queue=queue, settings=settings))

    async def set_quota(
        self,
        name: str,
        period: Literal["minute", "hour", "day", "week", "month"],
        *,
        cost_usd: float | None = None,
        tokens: int | None = None,
        calls: int | None = None,
        owner_key: str = "",
        per_owner: bool = False,
        agent_id: str = "",
        model: str = "",
        time_zone: str = "",
    ) -> pb.Quota:
        """Creates or replaces a quota. `owner_key` and `model` may be prefixes that end in `*`."""
        quota = pb.Quota(
            name=name,
            period=f"QUOTA_PERIOD_{period.upper()}",
            cost_micro_usd=None if cost_usd is None else convert_to_micro_usd(cost_usd),
            tokens=tokens,
            calls=calls,
            owner_key=owner_key,
            per_owner=per_owner,
            agent_id=agent_id,
            model=model,
            time_zone=time_zone,
        )
        response: pb.SetQuotaResponse = await self._connection.send_request(
            pb.SetQuotaRequest(quota=quota)
        )
        return response.quota

    async def quotas(self, *, name: str = "", owner_key: str = "") -> AsyncGenerator[pb.Quota]:
        """Yields the quotas with their usage, by name. `owner_key` selects those that cover it."""
        request = pb.ListQuotasRequest(name=name, owner_key=owner_key, page_size=_PAGE_SIZE)
        async for page in self._connection.iterate_pages(request):
            for quota in page.quotas:
                yield quota

    async def delete_quota(self, name: str) -> None:
        """Deletes a quota, and resumes the tasks that it paused."""
        await self.call(pb.DeleteQuotaRequest(name=name))


def _compute_deadline(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


class Client(SyncWrapper[AsyncClient]):
    """The sync form of AsyncClient, with the same arguments and methods. It is thread-safe."""

    def __init__(
        self,
        address: str | None = None,
        token: str | None = None,
        *,
        tls: grpc.ChannelCredentials | None = None,
        retry_for: float = _DEFAULT_RETRY_TIMEOUT,
    ) -> None:
        self._delegate = AsyncClient(address, token, tls=tls, retry_for=retry_for)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = wrap_coroutine(AsyncClient.close)
    call = wrap_coroutine(AsyncClient.call)
    create = wrap_coroutine(AsyncClient.create)
    create_many = wrap_coroutine(AsyncClient.create_many)
    run = wrap_coroutine(AsyncClient.run)
    start_goal = wrap_coroutine(AsyncClient.start_goal)
    get = wrap_coroutine(AsyncClient.get)
    wait = wrap_coroutine(AsyncClient.wait)
    result = wrap_coroutine(AsyncClient.result)
    cancel = wrap_coroutine(AsyncClient.cancel)
    pause = wrap_coroutine(AsyncClient.pause)
    resume = wrap_coroutine(AsyncClient.resume)
    send = wrap_coroutine(AsyncClient.send)
    steps = wrap_async_generator(AsyncClient.steps)
    retry = wrap_coroutine(AsyncClient.retry)
    retry_many = wrap_coroutine(AsyncClient.retry_many)
    tasks = wrap_async_generator(AsyncClient.tasks)
    history = wrap_async_generator(AsyncClient.history)
    read_output = wrap_async_generator(AsyncClient.read_output)
    follow_output = wrap_async_generator(AsyncClient.follow_output)
    cursor = wrap_coroutine(AsyncClient.cursor)
    watch = wrap_async_generator(AsyncClient.watch)
    deliveries = wrap_async_generator(AsyncClient.deliveries)
    acknowledge = wrap_coroutine(AsyncClient.acknowledge)
    set_queue = wrap_coroutine(AsyncClient.set_queue)
    set_quota = wrap_coroutine(AsyncClient.set_quota)
    quotas = wrap_async_generator(AsyncClient.quotas)
    delete_quota = wrap_coroutine(AsyncClient.delete_quota)
    summarize_usage = wrap_coroutine(AsyncClient.summarize_usage)
