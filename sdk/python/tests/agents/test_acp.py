"""Tests `--format acp` with Claude Code's real ACP adapter."""

import json
import threading
from dataclasses import replace

import pytest
from agent_host import AGENT_BIN_DIRECTORY, read_worker_command, report_missing_program
from ledger import list_children, list_output, wait_for_task
from scripted_model import CLAUDE_TOOL_CALL, Reply
from support import TEST_TIMEOUT, wait_until

from tasklease import pb

TOUCH_CALL = Reply(tool_name="Bash", arguments={"command": "touch marker"})
VERDICT_CALL = Reply(tool_name="mcp__tasklease__give_verdict", arguments={"verdict": "complete"})


@pytest.fixture(autouse=True)
def start_acp_worker(host):
    if not (AGENT_BIN_DIRECTORY / "claude-agent-acp").exists():
        report_missing_program(f"claude-agent-acp is not in {AGENT_BIN_DIRECTORY}")
    command = read_worker_command("acp.md", "acp")
    host.start_worker(command.replace("worker", "worker --queue default --queue coder", 1))


class LoopScript:
    """Answers the calls of the agent's loop with `replies`, which may be functions, in order."""

    def __init__(self):
        self.replies = []
        self.prompts = []

    def __call__(self, request):
        # The adapter also calls the model without tools, for the session's title.
        if not request.get("tools"):
            return Reply()
        self.prompts.append(json.dumps(request["messages"]))
        reply = self.replies.pop(0)
        return reply() if callable(reply) else reply


@pytest.fixture
def script(model):
    model.script = LoopScript()
    return model.script


def test_goal_completes_under_cost_limit_in_one_session(server, client, model, script):
    first_call = Reply(tool_name="Bash", arguments={"command": "echo only-in-the-session"})
    script.replies = [first_call, Reply("Started."), VERDICT_CALL, Reply("Finished.")]
    goal_id = server.run_cli("goal", "start", "Work", "--agent", "coder", "--cost", "2").strip()
    blockers = wait_for_task(client, goal_id).blockers
    assert [blocker.reason for blocker in blockers] == [pb.PAUSE_REASON_COMPLETION_REVIEW]
    server.run_cli("goal", "complete", goal_id)

    assert wait_for_task(client, goal_id).status == pb.TASK_STATUS_SUCCEEDED
    second_turn, first_turn = list_children(client, goal_id)
    assert (first_turn.result, second_turn.result) == ("Started.", "Finished.")
    assert "only-in-the-session" in script.prompts[2]
    session, tool_call, tool_result, *text = list_output(client, first_turn.id)
    assert list_output(client, second_turn.id)[0].text == session.text
    assert (tool_call.channel, tool_call.tool_name) == (pb.OUTPUT_CHANNEL_TOOL_CALL, "Bash")
    assert json.loads(tool_call.text) == first_call.arguments
    assert "only-in-the-session" in tool_result.text
    assert "".join(record.text for record in text) == "Started.\n"
    assert client.call(pb.UsageListRequest()).total == model.sum_usage()


def test_looping_agent_stops_at_cost_limit(model, run_goal, assert_limit_enforced):
    reply = replace(CLAUDE_TOOL_CALL, arguments={"command": "echo"})
    model.script = lambda request: reply if request.get("tools") else Reply()
    assert_limit_enforced(run_goal("--cost", "2"), "cost_micro_usd", 2_000_000)


@pytest.mark.parametrize("flag", ["--allow-tool", "--deny-tool"])
def test_policy_answers_permission_request(flag, host, server, client, script):
    script.replies = [TOUCH_CALL, Reply()]
    task = wait_for_task(client, server.run_cli("task", "create", "Work", flag, "shell").strip())

    assert task.status == pb.TASK_STATUS_SUCCEEDED
    assert (host.workspace / "marker").exists() == (flag == "--allow-tool")
    assert ("denied permission to use: Bash" in task.error) == (flag == "--deny-tool")


@pytest.mark.parametrize("decision", ["approve", "deny"])
def test_approver_answers_request_that_no_policy_covers(decision, host, server, client, script):
    script.replies = [TOUCH_CALL, TOUCH_CALL, Reply()]
    task_id = server.run_cli("task", "create", "Work").strip()
    (blocker,) = wait_for_task(client, task_id).blockers
    assert blocker.reason == pb.PAUSE_REASON_APPROVAL
    assert "touch marker" in blocker.message
    assert not (host.workspace / "marker").exists()

    (gate,) = client.call(pb.SopPendingRequest()).gates
    server.run_cli("sop", decision, gate.id)
    assert wait_for_task(client, task_id).status == pb.TASK_STATUS_SUCCEEDED
    assert "touch marker" in script.prompts[1]
    assert (host.workspace / "marker").exists() == (decision == "approve")


def test_goal_repeats_approved_call_in_its_next_turn(host, server, client, script):
    script.replies = [TOUCH_CALL, TOUCH_CALL, VERDICT_CALL, Reply()]
    goal_id = server.run_cli("goal", "start", "Work", "--agent", "coder", "--cost", "2").strip()
    (gate,) = wait_until(lambda: client.call(pb.SopPendingRequest()).gates)
    server.run_cli("sop", "approve", gate.id)

    (blocker,) = wait_for_task(client, goal_id).blockers
    assert blocker.reason == pb.PAUSE_REASON_COMPLETION_REVIEW
    assert (host.workspace / "marker").exists()


def test_cancel_stops_turn_during_tool_call(host, server, client, script):
    command = "touch started; tail -f /dev/null"
    script.replies = [Reply(tool_name="Bash", arguments={"command": command})]
    task_id = server.run_cli("task", "create", "Work", "--allow-tool", "shell").strip()
    wait_until((host.workspace / "started").exists)
    server.run_cli("task", "cancel", task_id)

    task = wait_for_task(client, task_id)
    assert (task.status, task.unconfirmed) == (pb.TASK_STATUS_CANCELLED, False)
    assert len(script.prompts) == 1
    assert pb.OUTPUT_CHANNEL_TOOL_CALL in [
        record.channel for record in list_output(client, task_id)
    ]


def test_message_becomes_the_next_prompt(server, client, script):
    message_sent = threading.Event()

    def reply_after_message():
        assert message_sent.wait(TEST_TIMEOUT)
        return Reply("First.")

    script.replies = [reply_after_message, Reply("Second.")]
    task_id = server.run_cli("task", "create", "Work").strip()
    wait_until(lambda: script.prompts)
    server.run_cli("task", "send", task_id, "Use the other schema")
    message_sent.set()

    assert wait_for_task(client, task_id).result == "Second."
    assert "Use the other schema" in script.prompts[1]
