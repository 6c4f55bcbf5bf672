"""An unavailable model provider pauses a task, and the worker stops claiming."""

import asyncio
import time
from types import SimpleNamespace

import pytest
from support import TEST_TIMEOUT, wait_until

from tasklease import Fatal, ProviderUnavailable, pb

HOUR = 3600


def create_http_error(status_code, headers=None):
    error = OSError("the provider returned an error")
    error.response = SimpleNamespace(status_code=status_code, headers=headers)
    return error


def wait_until_released(client, task):
    """Returns the task once its first attempt has ended."""

    def get_released_task():
        current = client.get(task)
        return current if current.attempt and current.status != pb.TASK_STATUS_RUNNING else None

    return wait_until(get_released_task)


def test_queued_tasks_wait_for_outage_and_then_succeed(client, start_worker):
    start_times = []

    def handler(attempt):
        start_times.append(time.monotonic())
        with attempt.model_call("small", max_tokens=10) as call:
            if len(start_times) == 1:
                raise create_http_error(402)
            call.used(1, 1)

    task_ids = client.create_many(range(20), limits=pb.Limits(tokens=100))
    start_worker(handler)
    for task_id in task_ids:
        client.result(task_id, TEST_TIMEOUT)
    assert len(start_times) == 21
    assert start_times[1] - start_times[0] >= 1.5


def test_outage_interrupts_open_claim(client, start_worker, caplog):
    start_times = []

    def handler(_attempt):
        start_times.append(time.monotonic())
        if len(start_times) == 1:
            raise ProviderUnavailable("overloaded")

    start_worker(handler, concurrency=4)
    client.create()
    wait_until(lambda: "claiming nothing" in caplog.text)
    client.result(client.create(), TEST_TIMEOUT)
    assert start_times[1] - start_times[0] >= 1.5


def test_wrapped_error_of_async_handler_pauses_until_retry_after(client, start_worker):
    async def call_model(attempt):
        async with attempt.model_call("small"):
            raise create_http_error(429, {"retry-after": str(HOUR)})

    async def handler(attempt):
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(call_model(attempt))
        except ExceptionGroup as error:
            raise RuntimeError("the agent failed") from error

    start_worker(handler)
    [blocker] = wait_until_released(client, client.create()).blockers
    assert blocker.reason == pb.PAUSE_REASON_PROVIDER_UNAVAILABLE
    assert blocker.until.seconds == pytest.approx(time.time() + HOUR, abs=TEST_TIMEOUT)


def test_refused_connection_pauses_and_costs_nothing(client, start_worker):
    def handler(attempt):
        with attempt.model_call("small", max_tokens=400):
            raise OSError("connection error") from ConnectionRefusedError()

    start_worker(handler)
    assert wait_until_released(client, client.create()).status == pb.TASK_STATUS_PAUSED
    assert client.summarize_usage().total == pb.UsageTotals()


@pytest.mark.parametrize("case", ["invalid", "denied", "fatal", "outside_call"])
def test_other_errors_fail_task(case, client, start_worker):
    def handler(attempt):
        if case == "outside_call":
            raise create_http_error(429)
        try:
            with attempt.model_call("small"):
                headers = {"x-tasklease-denied": "true"} if case == "denied" else {}
                raise create_http_error(400 if case == "invalid" else 429, headers)
        except OSError as error:
            if case == "fatal":
                raise Fatal("no retry") from error
            raise

    start_worker(handler)
    assert wait_until_released(client, client.create()).status == pb.TASK_STATUS_FAILED
