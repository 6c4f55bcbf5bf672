"""Tests messages, steps and remembered answers in sync and async handlers."""

import asyncio
import math
import threading

from support import TEST_TIMEOUT, wait_until

from tasklease import pb


def wait_for_pause(client, task, reason):
    def get_blocker():
        return next((b for b in client.get(task).blockers if b.reason == reason), None)

    return wait_until(get_blocker)


def decide_gate(client, decision):
    gate = wait_until(lambda: client.call(pb.SopPendingRequest()).gates)[0]
    client.call(pb.SopDecideRequest(gate_id=gate.id, decision=decision))


def test_step_is_skipped_by_later_attempt_and_keeps_its_messages(client, start_worker):
    calls = []

    def handle_task(attempt):
        def read_messages():
            calls.append(attempt.task.attempt)
            return tuple(message.text for message in attempt.receive("a", wait=math.inf))

        saved_texts = attempt.step("read", read_messages)
        texts = [message.text for message in attempt.receive()]
        assert attempt.task.attempt > 1, "the first attempt fails"
        return [saved_texts, texts]

    retry = pb.RetryPolicy(max_attempts=2, initial_backoff={"nanos": 1000})
    task = client.create(retry=retry)
    client.send(task, "outside the step")
    start_worker(handle_task)
    wait_until(lambda: calls)
    client.send(task, {"n": 1}, topic="a")
    assert client.result(task, TEST_TIMEOUT) == r'[["{\"n\": 1}"], ["outside the step"]]'
    assert calls == [1]
    assert [(step.name, step.attempt) for step in client.steps(task)] == [("read", 1)]


def test_wait_for_message_pauses_until_message_or_timeout(client, start_worker):
    async def handle_task(attempt):
        async def wait_for_text(timeout):
            message = await attempt.wait_for_message("reply", timeout=timeout)
            return message and message.text

        first = await attempt.step("first", lambda: wait_for_text(None))
        return [first, await wait_for_text(0.001)]

    start_worker(handle_task)
    task = client.create()
    assert wait_for_pause(client, task, pb.PAUSE_REASON_MESSAGE).topic == "reply"
    client.send(task, "hello", topic="reply")
    assert client.result(task, TEST_TIMEOUT) == '["hello", null]'


def test_handler_asks_several_questions_and_approvals(client, start_worker):
    long_question = "語" * 20_000

    def handle_task(attempt):
        answers = [attempt.ask("Region?"), attempt.ask(long_question)]
        return [*answers, attempt.ask_approval("Region?"), attempt.ask_approval("Delete?")]

    start_worker(handle_task)
    task = client.create()
    for answer in ("eu", "yes"):
        wait_for_pause(client, task, pb.PAUSE_REASON_NEEDS_INPUT)
        client.resume(task, answer)
    # An owner's answer to the same question is no approval.
    decide_gate(client, pb.DECISION_APPROVE)
    decide_gate(client, pb.DECISION_DENY)
    assert client.result(task, TEST_TIMEOUT) == '["eu", "yes", true, false]'


def test_shutdown_requeues_only_tasks_with_saved_progress(client, start_worker):
    started = threading.Semaphore(0)

    async def handle_task(attempt):
        if attempt.input == "step":
            await attempt.step("call", lambda: asyncio.sleep(0))
        elif attempt.input == "checkpoint":
            await attempt.checkpoint("half")
        started.release()
        await attempt.receive(wait=math.inf)

    worker, worker_future = start_worker(handle_task, concurrency=3)
    tasks = [client.create(input) for input in ("step", "checkpoint", "nothing")]
    assert all(started.acquire(timeout=TEST_TIMEOUT) for _ in tasks)
    worker.stop()
    worker_future.result(TEST_TIMEOUT)
    statuses = [client.get(task).status for task in tasks]
    assert statuses == [pb.TASK_STATUS_QUEUED, pb.TASK_STATUS_QUEUED, pb.TASK_STATUS_FAILED]


def test_shutdown_requeues_task_whose_thread_is_blocked(client, start_worker, monkeypatch):
    monkeypatch.setattr("tasklease._worker_loop._SHUTDOWN_TIMEOUT", 2.0)
    released = threading.Event()

    def handle_task(attempt):
        attempt.step("call", lambda: None)
        attempt.progress("blocked")
        released.wait(TEST_TIMEOUT)

    worker, worker_future = start_worker(handle_task)
    task = client.create()
    wait_until(lambda: client.get(task).progress_summary)
    worker.stop()
    worker_future.result(TEST_TIMEOUT)
    released.set()
    assert client.get(task).status == pb.TASK_STATUS_QUEUED
