"""Tests that the real Claude Code and Codex pause a task while their provider is unavailable."""

import time
from http import HTTPStatus

import pytest
from agent_host import CODEX_MODEL, read_worker_command
from scripted_model import ErrorReply, Reply
from support import TEST_TIMEOUT, wait_until

from tasklease import pb

# Codex retries on its own for several seconds otherwise.
CODEX_PROVIDER_CONFIG = """
model_provider = "gateway"
[model_providers.gateway]
name = "Gateway"
base_url = "URL/v1"
env_key = "CODEX_API_KEY"
request_max_retries = 0
stream_max_retries = 0
"""


@pytest.fixture
def start_agent(host, model):
    def start_worker(agent, flags=""):
        host.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
        host.write_codex_config(CODEX_PROVIDER_CONFIG.replace("URL", model.url))
        command = read_worker_command("workers.md", agent)
        host.start_worker(command.replace("worker", f"worker {flags}", 1))

    return start_worker


def wait_for_blocker(client, task):
    [blocker] = wait_until(lambda: client.get(task).blockers)
    assert blocker.reason == pb.PAUSE_REASON_PROVIDER_UNAVAILABLE
    return blocker


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_task_pauses_on_402_and_then_succeeds(agent, start_agent, model, client):
    model.script = lambda _request: ErrorReply(HTTPStatus.PAYMENT_REQUIRED)
    start_agent(agent, "--no-proxy")
    task = client.create("Hello", limits=pb.Limits(cost_micro_usd=2_000_000))
    assert "402" in wait_for_blocker(client, task).message

    model.script = lambda _request: Reply()
    assert client.result(task, TEST_TIMEOUT) == Reply.text
    assert client.summarize_usage().total.unpriced_calls == 0


def test_proxy_supplies_reset_time(start_agent, model, client):
    model.script = lambda _request: ErrorReply(HTTPStatus.TOO_MANY_REQUESTS, retry_after=3600)
    start_agent("codex")
    goal = client.start_goal("Hello", limits=pb.Limits(tokens=1_000_000))
    reset_time = wait_for_blocker(client, goal).until.seconds
    assert reset_time == pytest.approx(time.time() + 3600, abs=TEST_TIMEOUT)


def test_denial_by_proxy_is_not_an_outage(host, client):
    command = read_worker_command("workers.md", "codex")
    host.start_worker(command.replace(CODEX_MODEL, "unpriced-model"))
    task = client.create("Hello", limits=pb.Limits(cost_micro_usd=2_000_000))
    assert client.wait(task, TEST_TIMEOUT).status == pb.TASK_STATUS_FAILED
