"""Tests `tasklease mcp` through the official MCP client."""

import asyncio
import json

import pytest
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client
from support import BINARY_PATH

from tasklease import pb

TASK_TOOLS = {
    "spawn_task",
    "check_task",
    "read_task_output",
    "wait_for_task",
    "cancel_task",
    "start_goal",
    "send_message",
}
ATTEMPT_TOOLS = {"report_progress", "ask_person", "yield_to_children", "give_verdict"}
ATTEMPT_TOOLS |= {"receive_message", "pause_for_message", "save_step", "read_steps"}


class McpClient:
    def __init__(self, session):
        self.session = session

    async def list_tools(self):
        return (await self.session.list_tools()).tools

    async def call_tool(self, tool, **arguments):
        result = await self.session.call_tool(tool, arguments)
        text = result.content[0].text
        assert not result.is_error, text
        return json.loads(text) if text.startswith("{") else text

    async def call_expect_error(self, tool, **arguments):
        result = await self.session.call_tool(tool, arguments)
        assert result.is_error
        return result.content[0].text


@pytest.fixture
def run_mcp_session(server):
    def run_session(token, run_scenario):
        async def main():
            env = {"TASKLEASE_ADDR": server.address, "TASKLEASE_TOKEN": token}
            command = StdioServerParameters(command=BINARY_PATH, args=["mcp"], env=env)
            async with stdio_client(command) as streams, ClientSession(*streams) as session:
                assert (await session.initialize()).server_info.name == "tasklease"
                return await run_scenario(McpClient(session))

        return asyncio.run(main())

    return run_session


def claim_task(client, queue="default"):
    return client.call(pb.ClaimRequest(queues=[queue], wait={"seconds": 60})).leases[0]


def finalize_task(client, lease, result=""):
    request = pb.FinalizeRequest(
        lease_token=lease.token, status=pb.TASK_STATUS_SUCCEEDED, result=result
    )
    return client.call(request).task


@pytest.fixture
def lease(client):
    client.create("parent", agent_id="default")
    return claim_task(client)


def test_lease_token_lists_all_tools_with_descriptions(run_mcp_session, lease):
    tools = run_mcp_session(lease.token, McpClient.list_tools)
    assert {tool.name for tool in tools} == TASK_TOOLS | ATTEMPT_TOOLS
    for tool in tools:
        assert tool.description
        assert all(argument["description"] for argument in tool.input_schema["properties"].values())


def test_output_tool_joins_records_and_pages_by_cursor(run_mcp_session, client, lease):
    call = {"channel": "OUTPUT_CHANNEL_TOOL_CALL", "tool_name": "Bash", "text": "x" * 20_000}
    chunk = {"writer_id": "test", "records": [{"text": "Hel"}, {"text": "lo"}, call]}
    client.call(pb.AppendOutputRequest(items=[{"lease_token": lease.token, "chunk": chunk}]))

    async def run_scenario(mcp_client):
        first = await mcp_client.call_tool("read_task_output")
        assert first["output"] == [{"attempt": 1, "channel": "text", "text": "Hello"}]
        assert first["has_more"]
        second = await mcp_client.call_tool("read_task_output", cursor=first["cursor"])
        assert [(entry["tool"], entry["text"]) for entry in second["output"]] == [
            ("Bash", call["text"])
        ]
        assert "has_more" not in second

    run_mcp_session(lease.token, run_scenario)


def test_task_tools_spawn_wait_read_and_cancel(run_mcp_session, client, lease):
    unrelated_task = client.create("unrelated", queue="other")
    result = "é" * 20_000 + "the end"

    async def run_scenario(mcp_client):
        child = (await mcp_client.call_tool("spawn_task", input="read", label="Reader", key="k"))[
            "task_id"
        ]
        duplicate = await mcp_client.call_tool("spawn_task", input="read", label="Reader", key="k")
        assert duplicate["task_id"] == child
        assert duplicate["already_existed"] is True
        finalize_task(client, claim_task(client), result)
        ended = await mcp_client.call_tool("wait_for_task", task_id=child)
        remainder = await mcp_client.call_tool(
            "check_task", task_id=child, result_offset=ended["next_result_offset"]
        )
        assert ended["status"] == "succeeded"
        assert ended["result"] + remainder["result"] == result
        assert "next_result_offset" not in remainder

        second_child = (await mcp_client.call_tool("spawn_task", input="second"))["task_id"]
        assert (await mcp_client.call_tool("cancel_task", task_id=second_child))[
            "status"
        ] == "cancelled"
        own_task = await mcp_client.call_tool("check_task")
        assert own_task["task_id"] == lease.task.id
        assert [task["task_id"] for task in own_task["children"]] == [child, second_child]
        assert "NOT_FOUND" in await mcp_client.call_expect_error(
            "cancel_task", task_id=unrelated_task.id
        )
        assert "queue" in await mcp_client.call_expect_error("spawn_task", input="x", queue="other")

    run_mcp_session(lease.token, run_scenario)


def test_report_progress_stores_progress_and_reports_cancellation(run_mcp_session, client, lease):
    async def run_scenario(mcp_client):
        await mcp_client.call_tool("report_progress", summary="half way", checkpoint="notes")
        task = client.cancel(lease.task)
        assert task.progress_summary == "half way"
        assert task.checkpoint == "notes"
        assert "cancelled" in await mcp_client.call_expect_error("report_progress", summary="more")

    run_mcp_session(lease.token, run_scenario)


def test_ask_person_pauses_task_on_finalize(run_mcp_session, client, lease):
    run_mcp_session(
        lease.token, lambda mcp_client: mcp_client.call_tool("ask_person", question="Which branch?")
    )
    blocker = pb.Blocker(reason=pb.PAUSE_REASON_NEEDS_INPUT, message="Which branch?")
    assert list(finalize_task(client, lease).blockers) == [blocker]


def test_yield_to_children_pauses_task_on_finalize(run_mcp_session, client, lease):
    async def run_scenario(mcp_client):
        await mcp_client.call_tool("spawn_task", input="child")
        await mcp_client.call_tool("yield_to_children")

    run_mcp_session(lease.token, run_scenario)
    assert finalize_task(client, lease).blockers[0].reason == pb.PAUSE_REASON_CHILDREN


def test_start_goal_and_give_verdict_pause_goal_for_review(run_mcp_session, client, lease):
    goal = run_mcp_session(
        lease.token, lambda mcp_client: mcp_client.call_tool("start_goal", objective="Fix it")
    )["task_id"]
    turn = claim_task(client)
    run_mcp_session(
        turn.token, lambda mcp_client: mcp_client.call_tool("give_verdict", verdict="complete")
    )
    finalize_task(client, turn, "fixed")
    assert client.wait(goal).blockers[0].reason == pb.PAUSE_REASON_COMPLETION_REVIEW


def test_operator_token_calls_are_marked_by_model(run_mcp_session, server, client):
    async def run_scenario(mcp_client):
        assert {tool.name for tool in await mcp_client.list_tools()} == TASK_TOOLS
        return (await mcp_client.call_tool("spawn_task", input="x"))["task_id"]

    requester = client.get(run_mcp_session(server.token, run_scenario)).requester
    assert requester.credential == "root"
    assert requester.by_model is True


def test_message_and_step_tools(run_mcp_session, client, lease):
    async def run_first_attempt(mcp_client):
        call_tool = mcp_client.call_tool
        child = (await call_tool("spawn_task", input="child"))["task_id"]
        for expected in (False, True):
            reply = await call_tool("send_message", task_id=child, text="also", key="k")
            assert reply["already_sent"] is expected
        assert (await call_tool("cancel_task", task_id=child))["pending_messages"] == 1
        client.send(lease.task, "hello")
        assert await call_tool("receive_message") == {"text": "hello", "sender": "root"}
        assert await call_tool("receive_message") == "There is no message."
        assert await call_tool("save_step", name="search", result="found") == {"saved": True}
        assert (await call_tool("save_step", name="search", result="other"))["result"] == "found"
        assert "End your turn" in await call_tool("pause_for_message")

    async def run_second_attempt(mcp_client):
        call_tool = mcp_client.call_tool
        assert (await call_tool("pause_for_message"))["text"] == "wake up"
        assert await call_tool("read_steps") == {"names": ["search"]}
        assert (await call_tool("read_steps", name="search"))["result"] == "found"
        assert await call_tool("read_steps", name="other") == {"saved": False}
        assert "End your turn" in await call_tool("ask_person", question="Ship?", approval=True)

    async def run_third_attempt(mcp_client):
        reply = await mcp_client.call_tool("ask_person", question="Ship?", approval=True)
        assert reply == {"answer": "approved"}

    run_mcp_session(lease.token, run_first_attempt)
    assert finalize_task(client, lease).blockers[0].reason == pb.PAUSE_REASON_MESSAGE
    client.send(lease.task, "wake up")
    second_lease = claim_task(client)
    run_mcp_session(second_lease.token, run_second_attempt)
    finalize_task(client, second_lease)
    gate = client.call(pb.SopPendingRequest()).gates[0]
    client.call(pb.SopDecideRequest(gate_id=gate.id, decision=pb.DECISION_APPROVE))
    run_mcp_session(claim_task(client).token, run_third_attempt)
