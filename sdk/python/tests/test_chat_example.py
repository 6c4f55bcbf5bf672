"""Runs examples/chat_agent.py on a scripted model, and kills its worker at seeded points.

Set CHAT_SEEDS=50 for a long run.
"""

import asyncio
import json
import multiprocessing
import os
import random
import signal
import sys
import threading
from collections import Counter
from contextlib import closing
from itertools import count, islice

import pytest
from pydantic_ai import ModelResponse, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from support import REPO_ROOT, TEST_TIMEOUT, wait_until

from tasklease import Worker, pb
from tasklease._connection import Connection

FIRST_PROMPT = "Where is order 7?"
FOLLOW_UP = "Refund it."
SECOND_PROMPT = "Thanks."
# The tool that each model call requests, after its text.
TOOL_NAMES = {1: "find_order", 2: "refund_order"}
MODEL_CALL_COUNT = 4
# A worker kills itself at one of its first points. A complete run has more.
MAX_KILL_POINT = 30
# The RPCs that a handler sends, other than reads.
KILLABLE_REQUESTS = (
    pb.SaveStepRequest,
    pb.ReceiveMessagesRequest,
    pb.PauseRequest,
    pb.BatchFinalizeRequest,
    pb.AppendOutputRequest,
)
# Forks each worker from a process that has already imported the framework.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pydantic_ai.agent", "pydantic_ai.models.function", "pytest"])


def list_contents(messages, part_type):
    parts = (part for message in messages for part in message.parts)
    return [part.content for part in parts if isinstance(part, part_type)]


def run_worker(address, token, directory, seed):
    """Has a kill point before and after each RPC of its handler, and after each token."""
    sys.path.append(str(REPO_ROOT / "examples"))
    from chat_agent import run_chat

    kill_point = random.Random(seed).randrange(MAX_KILL_POINT)
    point_indexes = count()

    def pass_kill_point():
        if next(point_indexes) == kill_point:
            os.kill(os.getpid(), signal.SIGKILL)

    send_request = Connection.send_request

    async def send_or_kill(connection, request, **options):
        if not isinstance(request, KILLABLE_REQUESTS):
            return await send_request(connection, request, **options)
        pass_kill_point()
        response = await send_request(connection, request, **options)
        pass_kill_point()
        return response

    Connection.send_request = send_or_kill

    async def handle_chat(attempt):
        async def stream_reply(messages, _info):
            number = 1 + sum(isinstance(message, ModelResponse) for message in messages)
            call = {
                "number": number,
                "attempt": attempt.task.attempt,
                "prompts": list_contents(messages, UserPromptPart),
                "tool_results": list_contents(messages, ToolReturnPart),
            }
            with (directory / "calls").open("a") as calls:
                calls.write(json.dumps(call) + "\n")
            for index in range(3):
                yield f"<{attempt.task.attempt}.{number}.{index}>"
                pass_kill_point()
                while not (directory / "follow-up-sent").exists():  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
            if name := TOOL_NAMES.get(number):
                yield {1: DeltaToolCall(name, '{"order_id": "7"}', tool_call_id=f"call-{number}")}

        return await run_chat(attempt, FunctionModel(stream_function=stream_reply))

    worker = Worker(address, token, lease_ttl=0.5, drain=0)
    worker.handler("chat")(handle_chat)
    worker.run()


@pytest.fixture
def exit_codes(server, create_token, tmp_path, seed):
    """Restarts the worker until the test ends. Returns the exit codes so far."""
    token = create_token(pb.ROLE_WORKER)
    stopped = threading.Event()
    codes = []

    def restart_workers():
        for index in count():
            arguments = (server.address, token, tmp_path, f"{seed}.{index}")
            process = PROCESSES.Process(target=run_worker, args=arguments)
            process.start()
            while process.is_alive() and not stopped.is_set():
                process.join(0.05)
            if stopped.is_set():
                process.kill()
                return process.join()
            codes.append(process.exitcode)

    thread = threading.Thread(target=restart_workers)
    thread.start()
    yield codes
    stopped.set()
    thread.join()


def read_with_reconnects(client, task, records):
    """Opens a new stream for every two records."""
    while True:
        with closing(client.follow_output(task, records[-1].cursor if records else "")) as stream:
            previous_count = len(records)
            for record in islice(stream, 2):
                records.append(record)
        if len(records) == previous_count:
            return


@pytest.mark.parametrize("seed", range(int(os.environ.get("CHAT_SEEDS", "2"))))
def test_chat_survives_sigkill(client, tmp_path, exit_codes):
    retry = pb.RetryPolicy(max_attempts=1000, max_backoff={"nanos": 1000})
    task = client.create(FIRST_PROMPT, queue="chat", retry=retry)
    records = []
    reader = threading.Thread(
        target=read_with_reconnects, args=(client, task, records), daemon=True
    )
    reader.start()

    wait_until(lambda: records)
    client.send(task, FOLLOW_UP)
    (tmp_path / "follow-up-sent").touch()
    gate = wait_until(lambda: client.call(pb.SopPendingRequest()).gates)[0]
    assert "refund_order" in gate.prompt
    assert "tool call call-2" not in [step.name for step in client.steps(task)]
    client.call(pb.SopDecideRequest(gate_id=gate.id, decision=pb.DECISION_APPROVE))
    for text in (SECOND_PROMPT, "/bye"):
        wait_until(lambda: client.get(task).blockers)
        client.send(task, text)
    result = client.result(task, TEST_TIMEOUT)
    reader.join(TEST_TIMEOUT)
    assert set(exit_codes) == {-signal.SIGKILL}

    # Only a call whose worker was killed before its step was stored is made again.
    calls = [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]
    saving_attempts = {step.name: step.attempt for step in client.steps(task)}
    assert set(Counter((call["number"], call["attempt"]) for call in calls).values()) == {1}
    for call in calls:
        assert call["attempt"] <= saving_attempts[f"model call {call['number']}"]
    last_call = calls[-1]
    assert last_call["number"] == MODEL_CALL_COUNT
    assert result == "".join(f"<{last_call['attempt']}.4.{index}>" for index in range(3))

    assert last_call["prompts"] == [FIRST_PROMPT, FOLLOW_UP, SECOND_PROMPT]
    assert last_call["tool_results"] == ["Order 7: one kettle, $40", "Order 7 is refunded"]
    assert client.get(task).pending_message_count == 0

    assert records == list(client.read_output(task))
    tokens = [record for record in records if record.channel == pb.OUTPUT_CHANNEL_TEXT]
    assert len({record.text for record in tokens}) == len(tokens)
    assert all(record.text.startswith(f"<{record.attempt}.") for record in tokens)
    print(f"{len(exit_codes)} kills, {len(calls)} model calls, {len(records)} records")
