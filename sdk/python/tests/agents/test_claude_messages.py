"""Tests that messages reach the real Claude Code through its streamed input."""

import json

import pytest
from agent_host import read_worker_command
from scripted_model import Reply
from support import TEST_TIMEOUT

FOLLOW_UP = 'Use the "staging" database.\nNot production.'
TOOL_CALL = Reply(tool_name="Bash", arguments={"command": "tasklease --version"})


def has_text(request, text):
    return json.dumps(text)[1:-1] in json.dumps(request["messages"])


@pytest.mark.parametrize("is_before_tool_call", [True, False])
def test_message_sent_in_mid_turn_reaches_model(server, client, model, host, is_before_tool_call):
    task = client.create("Migrate the schema.")

    def reply_to_request(request):
        if has_text(request, FOLLOW_UP):
            return Reply(text="used staging")
        if request.get("tools") and not client.get(task).pending_message_count:
            server.run_cli("task", "send", task.id, FOLLOW_UP)
        # The turn continues until the model has seen the message, or else ends without it.
        return TOOL_CALL if is_before_tool_call else Reply(text="used production")

    model.script = reply_to_request
    host.start_worker(read_worker_command("messages-and-steps.md", "claude"))
    assert client.result(task, TEST_TIMEOUT) == "used staging"
    finished_task = client.get(task)
    assert finished_task.attempt == 1
    assert finished_task.pending_message_count == 0
