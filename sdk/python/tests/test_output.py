"""Tests writing output from handlers, and reading it from clients."""

import asyncio
import threading

import pytest
from support import TEST_TIMEOUT

from tasklease import AsyncClient, RpcError, pb


def join_texts(records):
    return "".join(record.text for record in records)


def test_follower_receives_tokens_while_the_handler_runs(client, start_worker):
    was_token_read = threading.Event()

    def handler(attempt):
        attempt.write_output("Hel")
        assert was_token_read.wait(TEST_TIMEOUT)
        attempt.write_output("lo")
        attempt.write_output({"city": "Oslo"}, "tool_call", tool_name="weather", tool_call_id="1")
        attempt.write_output("", "tool_result", tool_call_id="1", is_error=True)

    start_worker(handler)
    task = client.create()
    follower = client.follow_output(task)
    first_record = next(follower)
    assert (first_record.text, first_record.channel) == ("Hel", pb.OUTPUT_CHANNEL_TEXT)
    was_token_read.set()

    token, call, result = follower
    assert token.text == "lo"
    assert (call.channel, call.tool_name) == (pb.OUTPUT_CHANNEL_TOOL_CALL, "weather")
    assert call.text == '{"city": "Oslo"}'
    assert (result.tool_call_id, result.is_error) == ("1", True)
    assert list(client.read_output(task, first_record.cursor)) == [token, call, result]


def test_async_output_of_paused_and_failed_attempts_is_kept(server, client, start_worker):
    async def handler(attempt):
        await attempt.write_output(f"attempt {attempt.task.attempt}\ud83d")
        if attempt.task.attempt == 1:
            attempt.defer(0)
        await attempt.write_output("x", "thinking")

    async def read_records():
        async with AsyncClient(server.address, server.token) as async_client:
            followed = [record async for record in async_client.follow_output(task)]
            return followed, [record async for record in async_client.read_output(task, attempt=2)]

    start_worker(handler)
    task = client.create(retry=pb.RetryPolicy(max_attempts=1, initial_backoff={"nanos": 1000}))
    followed, second_attempt = asyncio.run(read_records())
    assert [(record.attempt, record.text) for record in followed] == [
        (1, "attempt 1\\ud83d"),
        (2, "attempt 2\\ud83d"),
    ]
    assert second_attempt == followed[1:]
    assert "channel must be one of" in client.get(task).error


@pytest.mark.parametrize("is_async", [False, True])
def test_output_larger_than_the_buffer_survives_a_restart(is_async, server, client, start_worker):
    texts = [f"{index}🦀" * 40_000 for index in range(30)]
    is_server_down = threading.Event()
    is_buffer_filling = threading.Event()

    def iterate_texts():
        assert is_server_down.wait(TEST_TIMEOUT)
        for index, text in enumerate(texts):
            if index == 10:
                is_buffer_filling.set()
            yield text

    def sync_handler(attempt):
        attempt.write_output("start")
        for text in iterate_texts():
            attempt.write_output(text)

    async def async_handler(attempt):
        await attempt.write_output("start")
        for text in iterate_texts():
            await attempt.write_output(text)

    start_worker(async_handler if is_async else sync_handler)
    follower = client.follow_output(client.create())
    assert next(follower).text == "start"
    server.kill()
    is_server_down.set()
    assert is_buffer_filling.wait(TEST_TIMEOUT)
    server.start()
    assert join_texts(follower) == "".join(texts)


def test_rejected_output_does_not_discard_the_result(client, start_worker, caplog):
    def handler(attempt):
        for index in range(16):
            chunk = {"writer_id": str(index), "records": [{"text": "x"}]}
            item = {"lease_token": attempt.lease.token, "chunk": chunk}
            client.call(pb.AppendOutputRequest(items=[item]))
        attempt.write_output("from one writer too many")
        return "done"

    start_worker(handler)
    assert client.run() == "done"
    assert "is not recorded: the lease has 16 writers" in caplog.text


def test_unknown_task_raises_not_found(client):
    with pytest.raises(RpcError, match="no task"):
        next(client.follow_output("0000000000001"))
