"""A scripted ACP agent that can load a session but not resume one. Its prompt selects its turn."""

import json
import sys
import uuid
from pathlib import Path


def send_message(**fields):
    print(json.dumps({"jsonrpc": "2.0"} | fields), flush=True)


def send_update(session_id, **update):
    send_message(method="session/update", params={"sessionId": session_id, "update": update})


def send_text(session_id, text):
    content = {"type": "text", "text": text}
    send_update(session_id, sessionUpdate="agent_message_chunk", content=content)


def run_turn(session_id, prompt):
    """Returns the fields of the response."""
    match prompt:
        case "exit":
            sys.exit("out of memory")
        case "error":
            return {"error": {"code": -32000, "message": "Authentication required"}}
        case "refusal":
            return {"result": {"stopReason": "refusal"}}
        case "wait":
            send_update(session_id, sessionUpdate="tool_call", toolCallId="1", title="Waiting")
            if json.loads(input())["method"] == "session/cancel":
                send_text(session_id, "Cancelled.")
            return {"result": {"stopReason": "cancelled"}}
    # The second chunk is half of a character.
    for text in (session_id, "\ud83d"):
        send_text(session_id, text)
    return {"result": {"stopReason": "end_turn"}}


def handle_request(method, params):
    match method:
        case "initialize":
            return {"result": {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}}
        case "session/new":
            return {"result": {"sessionId": uuid.uuid4().hex}}
        case "session/load" if Path("sessions-lost").exists():
            return {"error": {"code": -32002, "message": "No such session"}}
        case "session/load":
            send_text(params["sessionId"], "Replayed.")
            return {"result": {}}
    return run_turn(params["sessionId"], params["prompt"][0]["text"])


print("A banner that is not JSON", flush=True)
for request in map(json.loads, sys.stdin):
    send_message(id=request["id"], **handle_request(request["method"], request["params"]))
