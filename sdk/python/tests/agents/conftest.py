from contextlib import ExitStack

import pytest
from agent_host import (
    AGENT_BIN_DIRECTORY,
    API_KEY,
    CLAUDE_MODEL,
    CODEX_MODEL,
    AgentHost,
    report_missing_program,
)
from ledger import assert_served_near_limit, list_children
from scripted_model import INPUT_PRICE, OUTPUT_PRICE, ScriptedModel
from standalone_proxy import run_proxy
from support import Server, wait_until

from tasklease import pb

SERVER_CONFIG = f"""
[agents.default]
[agents.coder]

[prices]
"{CLAUDE_MODEL}" = {{ input = {INPUT_PRICE}, output = {OUTPUT_PRICE} }}
"{CODEX_MODEL}" = {{ input = {INPUT_PRICE}, output = {OUTPUT_PRICE} }}
"""


@pytest.fixture
def server_flags():
    return []


@pytest.fixture
def server(tmp_path, clear_environment, server_flags):
    with Server(tmp_path / "server", flags=server_flags, config=SERVER_CONFIG) as server:
        yield server


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def host(tmp_path, server, model):
    if not all((AGENT_BIN_DIRECTORY / name).exists() for name in ("claude", "codex")):
        report_missing_program(
            f"claude or codex is not in AGENT_BIN_DIRECTORY ({AGENT_BIN_DIRECTORY})"
        )
    with AgentHost(tmp_path, server, model) as host:
        yield host


@pytest.fixture
def start_proxy(tmp_path, model, create_token):
    """Returns a function that starts a proxy for a server's address, and returns its URL."""
    token = create_token(pb.ROLE_WORKER)
    with ExitStack() as stack:
        yield lambda address: stack.enter_context(run_proxy(tmp_path, address, token, model))


@pytest.fixture
def run_goal(server, client):
    """Returns a function that starts a goal and waits until it is paused with no running turn."""

    def start_and_wait(*limit_flags):
        goal_id = server.run_cli("goal", "start", "Loop", "--agent", "coder", *limit_flags).strip()

        def get_paused_goal():
            goal = client.call(pb.GetRequest(task={"id": goal_id})).task
            is_paused = goal.status == pb.TASK_STATUS_PAUSED
            statuses = [turn.status for turn in list_children(client, goal_id)]
            return goal if is_paused and pb.TASK_STATUS_RUNNING not in statuses else None

        return wait_until(get_paused_goal)

    return start_and_wait


@pytest.fixture
def assert_limit_enforced(client, model):
    def assert_goal_stopped_near_limit(goal, field_name, limit):
        assert [blocker.reason for blocker in goal.blockers] == [pb.PAUSE_REASON_BUDGET_EXHAUSTED]
        assert_served_near_limit(client, model, field_name, limit)
        assert {call.api_key for call in model.calls} == {API_KEY}

    return assert_goal_stopped_near_limit
