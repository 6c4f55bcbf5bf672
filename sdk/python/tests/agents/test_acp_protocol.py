"""Tests `--format acp` with a scripted agent, for what the real one does not do."""

import sys
from pathlib import Path

import pytest
from ledger import list_children, list_output, wait_for_task
from support import wait_until

from tasklease import pb

AGENT_COMMAND = f"{sys.executable} {Path(__file__).with_name('scripted_acp_agent.py')}"


@pytest.mark.parametrize(
    ("command", "arguments", "expected_error"),
    [
        (AGENT_COMMAND, ["exit"], "exited with status 1\nout of memory"),
        (AGENT_COMMAND, ["error"], "Authentication required"),
        (AGENT_COMMAND, ["refusal"], 'stopped with "refusal"'),
        (AGENT_COMMAND, ["wait", "--cost", "2"], "without using the worker's proxy"),
        ("true", ["Work"], "an ACP agent"),
    ],
    ids=["exit", "error", "refusal", "unmetered", "not-acp"],
)
def test_task_error_names_the_cause(command, arguments, expected_error, host, server, client):
    host.start_worker(f"tasklease worker --format acp -- {command}")
    task = wait_for_task(client, server.run_cli("task", "create", *arguments).strip())
    assert task.status == pb.TASK_STATUS_FAILED
    assert expected_error in task.error


def test_cancel_is_passed_to_the_agent(host, server, client):
    host.start_worker(f"tasklease worker --format acp -- {AGENT_COMMAND}")
    task_id = server.run_cli("task", "create", "wait").strip()
    request = pb.GetRequest(task={"id": task_id})
    wait_until(lambda: client.call(request).task.progress_summary == "Waiting")
    server.run_cli("task", "cancel", task_id)

    task = wait_for_task(client, task_id)
    assert (task.status, task.result) == (pb.TASK_STATUS_CANCELLED, "Cancelled.")


@pytest.mark.parametrize("are_sessions_lost", [False, True])
def test_turn_loads_session_or_starts_another(are_sessions_lost, host, client, run_goal):
    if are_sessions_lost:
        (host.workspace / "sessions-lost").touch()
    host.start_worker(f"tasklease worker --queue coder --format acp -- {AGENT_COMMAND}")
    second_turn, first_turn = list_children(client, run_goal("--turns", "2").id)

    assert (second_turn.result != first_turn.result) == are_sessions_lost
    assert second_turn.result.endswith("\ufffd")
    records = list_output(client, second_turn.id)
    texts = [record.text for record in records if record.channel == pb.OUTPUT_CHANNEL_TEXT]
    assert "".join(texts) == f"{second_turn.result}\n"
