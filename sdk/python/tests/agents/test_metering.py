"""Tests the worker's metering proxy with the real Claude Code and Codex."""

import json
import shlex

import pytest
from agent_host import CODEX_MODEL, read_documented_block, read_worker_command
from ledger import list_children, list_usage_records
from scripted_model import CLAUDE_TOOL_CALL, CODEX_TOOL_CALL, TOOL_CALLS, Reply

from tasklease import pb

SUBAGENT_PROMPT = "Run the command repeatedly."
CUSTOM_PROVIDER_CONFIG = """
model_provider = "gateway"
model_providers.gateway = { name = "Gateway", base_url = "URL", env_key = "CODEX_API_KEY" }
"""
CODEX_WORKER = f"tasklease worker --queue coder --format codex --model {CODEX_MODEL}"
CODEX_COMMAND = f"codex exec --json -m {CODEX_MODEL}"


@pytest.mark.parametrize("agent", TOOL_CALLS)
def test_looping_agent_stops_at_cost_limit(agent, host, model, run_goal, assert_limit_enforced):
    model.script = lambda _request: TOOL_CALLS[agent]
    host.start_worker(read_worker_command("goals-guide.md", agent))
    assert_limit_enforced(run_goal("--cost", "2"), "cost_micro_usd", 2_000_000)


@pytest.mark.parametrize("agent", TOOL_CALLS)
def test_looping_agent_stops_at_token_limit(agent, host, model, run_goal, assert_limit_enforced):
    model.script = lambda _request: TOOL_CALLS[agent]
    command = read_worker_command("workers.md", agent)
    host.start_worker(command.replace("worker", "worker --queue coder", 1))
    assert_limit_enforced(run_goal("--tokens", "300k"), "tokens", 300_000)


def test_looping_claude_subagent_stops_at_cost_limit(host, model, run_goal, assert_limit_enforced):
    def is_from_subagent(request):
        return SUBAGENT_PROMPT in json.dumps(request["messages"][0])

    def generate_reply(request):
        if is_from_subagent(request):
            return CLAUDE_TOOL_CALL
        if model.calls:
            return Reply()
        arguments = {"description": "Loop", "prompt": SUBAGENT_PROMPT}
        return Reply(tool_name="Agent", arguments=arguments)

    model.script = generate_reply
    host.start_worker(read_worker_command("goals-guide.md", "claude"))
    assert_limit_enforced(run_goal("--cost", "2"), "cost_micro_usd", 2_000_000)
    assert sum(is_from_subagent(call.request) for call in model.calls) > len(model.calls) / 2


@pytest.mark.parametrize("url_source", ["provider", "profile", "option", "script"])
def test_codex_is_proxied_to_its_configured_url(url_source, host, model, client, run_goal):
    url = f"{model.url}/v1"
    # The scripted model answers this path with 404.
    host.write_codex_config(f'openai_base_url = "{model.url}/overridden"\n')
    match url_source:
        case "provider":
            host.write_codex_config(CUSTOM_PROVIDER_CONFIG.replace("URL", url))
            command = f"{CODEX_COMMAND} -"
        case "profile":
            profile_path = host.codex_config_path.with_name("work.config.toml")
            profile_path.write_text(f'openai_base_url = "{url}"')
            command = f"{CODEX_COMMAND} --profile work -"
        case "option":
            command = f"{CODEX_COMMAND} -c openai_base_url={url} -"
        case "script":
            host.write_codex_config(f'openai_base_url = "{url}"\n')
            script = read_documented_block("workers.md", "$OPENAI_BASE_URL")
            command = shlex.join(["sh", "-c", script.replace("MODEL", CODEX_MODEL)])
    host.start_worker(f"{CODEX_WORKER} -- {command}")
    run_goal("--cost", "2", "--turns", "1")

    (usage,) = list_usage_records(client)
    assert usage.source == pb.USAGE_SOURCE_PROXY
    assert usage.cost_micro_usd == model.sum_usage().cost_micro_usd


def test_codex_that_bypasses_the_proxy_stops_with_unknown_usage(host, model, client, run_goal):
    model.script = lambda _request: Reply(tool_name="exec_command", arguments={"cmd": "sleep 600"})
    host.start_worker(f"{CODEX_WORKER} -- sh -c '{CODEX_COMMAND} --sandbox danger-full-access -'")
    goal = run_goal("--cost", "2")

    assert [blocker.reason for blocker in goal.blockers] == [pb.PAUSE_REASON_BUDGET_UNAVAILABLE]
    (turn,) = list_children(client, goal.id)
    assert "-c openai_base_url=" in turn.error
    assert len(model.calls) == 1
    (usage,) = list_usage_records(client)
    assert usage.accuracy == pb.USAGE_ACCURACY_UNKNOWN


@pytest.mark.parametrize("flags", ["", "--include-partial-messages"])
def test_claude_that_bypasses_the_proxy_stops_at_cost_limit(flags, host, model, client, run_goal):
    model.script = lambda _request: CLAUDE_TOOL_CALL
    settings_path = host.home / ".claude/settings.json"
    settings_path.parent.mkdir()
    settings_path.write_text(json.dumps({"env": {"ANTHROPIC_BASE_URL": model.url}}))
    command = read_worker_command("workers.md", "claude")
    host.start_worker(f"{command.replace('worker', 'worker --queue coder', 1)} {flags}")
    goal = run_goal("--cost", "0.20")

    assert pb.PAUSE_REASON_BUDGET_EXHAUSTED in [blocker.reason for blocker in goal.blockers]
    records = list_usage_records(client)
    assert {usage.source for usage in records} == {pb.USAGE_SOURCE_EVENT_STREAM}
    assert sum(usage.cost_micro_usd for usage in records) >= 200_000
    assert sum(usage.cost_micro_usd for usage in records) <= model.sum_usage().cost_micro_usd
    if flags:
        assert sum(usage.output_tokens for usage in records) >= CLAUDE_TOOL_CALL.output_tokens


def test_no_proxy_flag_counts_the_event_stream(host, model, client, run_goal):
    model.script = lambda _request: Reply() if model.calls else CODEX_TOOL_CALL
    host.start_worker(f"{CODEX_WORKER} --no-proxy -- {CODEX_COMMAND} -")
    run_goal("--cost", "2", "--turns", "1")

    (usage,) = list_usage_records(client)
    assert usage.source == pb.USAGE_SOURCE_EVENT_STREAM
    assert usage.cost_micro_usd == model.sum_usage().cost_micro_usd


def test_proxy_flag_meters_a_text_command_without_a_limit(host, model, server, client):
    host.start_worker("tasklease worker --proxy -- claude -p")
    assert server.run_cli("run", "Hello").strip() == Reply.text

    (usage,) = list_usage_records(client)
    assert usage.source == pb.USAGE_SOURCE_PROXY
    assert usage.cost_micro_usd == model.sum_usage().cost_micro_usd


@pytest.mark.parametrize("agent", TOOL_CALLS)
def test_truncated_reply_pauses_task_until_limit_is_raised(agent, host, model, client):
    # This reply alone costs more than the limit, so its output cap is lowered and reached.
    model.script = lambda _request: Reply(output_tokens=32_000)
    host.start_worker(read_worker_command("workers.md", agent))
    spec = {"input": "Loop", "limits": {"cost_micro_usd": 300_000}}
    task_ref = {"id": client.call(pb.CreateQueuedRequest(task=spec)).task.id}
    wait_request = pb.WaitRequest(task=task_ref, wait={"seconds": 60})

    blockers = client.call(wait_request).task.blockers
    assert [blocker.reason for blocker in blockers] == [pb.PAUSE_REASON_BUDGET_EXHAUSTED]
    assert model.sum_usage().cost_micro_usd <= 300_000
    assert model.calls[0].is_truncated

    model.script = lambda _request: Reply()
    client.call(pb.UpdateLimitsRequest(task=task_ref, limits={"cost_micro_usd": 2_000_000}))
    task = client.call(wait_request).task
    assert (task.status, task.result) == (pb.TASK_STATUS_SUCCEEDED, Reply.text)
    assert client.call(pb.UsageListRequest()).total == model.sum_usage()
