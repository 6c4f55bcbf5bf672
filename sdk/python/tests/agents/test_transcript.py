"""Tests the transcripts that the worker records of the real Claude Code and Codex."""

import json

from agent_host import read_worker_command
from scripted_model import Reply

from tasklease import pb

FINAL_ANSWER = "All seven are done."


def run_turn(agent, tool_calls, host, model, client):
    """Runs a task whose model makes `tool_calls` in order. Returns the task and its records."""
    replies = iter(tool_calls)
    model.script = lambda _request: next(replies, Reply(text=FINAL_ANSWER))
    host.start_worker(read_worker_command("workers.md", agent))
    task = client.create("Use your tools")
    records = list(client.follow_output(task))
    assert client.result(task) == FINAL_ANSWER
    return task, [record for record in records if record.channel != pb.OUTPUT_CHANNEL_STDERR]


def split_transcript(records, call_count):
    """Checks the order of the records, and returns the tool calls and their results."""
    call_and_result = [pb.OUTPUT_CHANNEL_TOOL_CALL, pb.OUTPUT_CHANNEL_TOOL_RESULT]
    assert [record.channel for record in records] == [
        pb.OUTPUT_CHANNEL_SESSION,
        *call_and_result * call_count,
        pb.OUTPUT_CHANNEL_TEXT,
    ]
    assert records[-1].text == f"{FINAL_ANSWER}\n"
    calls, results = records[1:-1:2], records[2:-1:2]
    for call, result in zip(calls, results, strict=True):
        assert (result.tool_call_id, result.tool_name) == (call.tool_call_id, call.tool_name)
    return calls, results


def test_claude_transcript_has_every_tool_call_and_result(host, model, server, client):
    (host.workspace / "notes.txt").write_text("the first line\n")
    tool_calls = [
        Reply(tool_name="Bash", arguments={"command": f"echo step {index}"}) for index in range(5)
    ] + [
        Reply(tool_name="Read", arguments={"file_path": str(host.workspace / name)})
        for name in ("notes.txt", "missing.txt")
    ]
    task, records = run_turn("claude", tool_calls, host, model, client)

    calls, results = split_transcript(records, len(tool_calls))
    assert [(call.tool_name, json.loads(call.text)) for call in calls] == [
        (reply.tool_name, reply.arguments) for reply in tool_calls
    ]
    assert [result.text for result in results[:5]] == [f"step {index}" for index in range(5)]
    assert "the first line" in results[5].text
    assert [result.is_error for result in results] == [False] * 6 + [True]
    assert list(host.home.glob(f".claude/projects/*/{records[0].text}.jsonl"))

    transcript = server.run_cli("task", "logs", task.id)
    assert '[call Bash] {"command":"echo step 4"}\n[result Bash] step 4\n' in transcript
    assert "\n[error Read] " in transcript


def test_codex_transcript_has_every_tool_call_and_result(host, model, client):
    tool_calls = [
        Reply(tool_name="exec_command", arguments={"cmd": f"echo step {index}"})
        for index in range(2)
    ]
    _, records = run_turn("codex", tool_calls, host, model, client)

    calls, results = split_transcript(records, len(tool_calls))
    for index, (call, result) in enumerate(zip(calls, results, strict=True)):
        assert f"echo step {index}" in call.text
        assert result.text.endswith(f"step {index}\n")
