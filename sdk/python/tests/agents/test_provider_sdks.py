"""Tests the official Anthropic and OpenAI SDKs through two proxies and two replicas."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import anthropic
import openai
import pytest
from agent_host import CLAUDE_MODEL, CODEX_MODEL, report_missing_program
from ledger import assert_served_near_limit
from postgres import find_initdb, run_postgres
from scripted_model import Reply
from support import TEST_TIMEOUT, Server, wait_until

from tasklease import pb

CALLER_COUNT = 20
QUOTA_MICRO_USD = 2_000_000
# All callers' first calls fit the quota together, and their later calls compete for the rest.
OUTPUT_CAP = 4000
OUTPUT_TOKENS = 2000
MESSAGES = [{"role": "user", "content": "word " * 400}]


def stream_message(sdk):
    with sdk.messages.stream(
        model=CLAUDE_MODEL, max_tokens=OUTPUT_CAP, messages=MESSAGES
    ) as stream:
        assert stream.get_final_text() == Reply.text


def stream_response(sdk):
    request = {"model": CODEX_MODEL, "max_output_tokens": OUTPUT_CAP, "input": MESSAGES}
    *_, final_event = sdk.responses.create(**request, stream=True)
    assert final_event.response.usage.output_tokens > 0


def stream_chat_completion(sdk):
    request = {"model": CODEX_MODEL, "max_completion_tokens": OUTPUT_CAP, "messages": MESSAGES}
    chunks = sdk.chat.completions.create(**request, stream=True)
    assert [chunk.choices[0].delta.content for chunk in chunks] == [Reply.text]


CALLER_TYPES = [
    (anthropic.Anthropic, "", stream_message),
    (openai.OpenAI, "/v1", stream_response),
    (openai.OpenAI, "/v1", stream_chat_completion),
]


@pytest.fixture
def server_flags(monkeypatch, clear_environment):
    for name in ("TASKLEASE_ROOT_TOKEN", "TASKLEASE_TOKEN"):
        monkeypatch.setenv(name, "the-root-token-of-the-replicas")
    initdb_path = find_initdb()
    if initdb_path is None:
        report_missing_program("initdb is not in PG_BIN, the PATH or /usr/lib/postgresql")
    with run_postgres(initdb_path) as url:
        yield ["--db", url]


@pytest.fixture
def replica(tmp_path, server):
    config = (server.directory / "tasklease.toml").read_text()
    with Server(tmp_path / "replica", flags=server.flags, config=config) as replica:
        yield replica


def test_concurrent_callers_stay_within_daily_quota(server, replica, client, model, start_proxy):
    server.run_cli(
        "quota", "set", "daily", "--period", "day", "--cost", "2", "--tz", get_midday_zone()
    )
    proxy_urls = [start_proxy(server.address), start_proxy(replica.address)]
    first_calls = threading.Barrier(CALLER_COUNT, timeout=TEST_TIMEOUT)
    call_indexes = itertools.count()

    def generate_reply(_request):
        if next(call_indexes) < CALLER_COUNT:
            first_calls.wait()
        return Reply(output_tokens=OUTPUT_TOKENS)

    def call_until_rejected(caller_index):
        lease = client.call(pb.CreateRunningRequest(task={"input": "Loop"})).lease
        sdk_class, path, make_call = CALLER_TYPES[caller_index % len(CALLER_TYPES)]
        base_url = proxy_urls[caller_index % len(proxy_urls)] + path
        with (
            sdk_class(base_url=base_url, api_key=lease.token) as sdk,
            pytest.raises((anthropic.RateLimitError, openai.RateLimitError), match="daily"),
        ):
            for _ in range(QUOTA_MICRO_USD // OUTPUT_TOKENS):
                make_call(sdk)

    model.script = generate_reply
    with ThreadPoolExecutor(CALLER_COUNT) as pool:
        list(pool.map(call_until_rejected, range(CALLER_COUNT)))

    # A call is reported just after its reply.
    wait_until(lambda: client.call(pb.UsageListRequest()).total == model.sum_usage())
    assert_served_near_limit(client, model, "cost_micro_usd", QUOTA_MICRO_USD)


def get_midday_zone():
    """Returns a time zone in which the day does not end during the test."""
    return f"Etc/GMT{datetime.now(UTC).hour - 12:+}"
