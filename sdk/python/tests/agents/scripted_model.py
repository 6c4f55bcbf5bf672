"""A model provider on loopback that streams Messages, Responses and Chat Completions replies."""

import json
import threading
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tasklease import pb

BYTES_PER_TOKEN = 4
# In micro-dollars per token, which equals dollars per million tokens.
INPUT_PRICE = 3
OUTPUT_PRICE = 15


@dataclass
class Reply:
    """A call of `tool_name` if that is set, and otherwise the final answer `text`."""

    text: str = "done"
    tool_name: str = ""
    tool_namespace: str | None = None
    arguments: dict = field(default_factory=dict)
    output_tokens: int = 10


OUTPUT_TOKENS = 6000
CLAUDE_TOOL_CALL = Reply(
    tool_name="Bash", arguments={"command": "tasklease --version"}, output_tokens=OUTPUT_TOKENS
)
CODEX_TOOL_CALL = Reply(
    tool_name="exec_command", arguments={"cmd": "true"}, output_tokens=OUTPUT_TOKENS
)
TOOL_CALLS = {"claude": CLAUDE_TOOL_CALL, "codex": CODEX_TOOL_CALL}


@dataclass
class ErrorReply:
    status: HTTPStatus
    retry_after: int = 0


@dataclass
class ServedCall:
    request: dict
    api_key: str
    input_tokens: int
    output_tokens: int
    is_truncated: bool


class ScriptedModel(ThreadingHTTPServer):
    """Answers each request with `script(request)`, and records it in `calls`.

    It is also the agents' HTTPS proxy, and rejects every CONNECT.
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = lambda _request: Reply()
        self.calls = []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def sum_usage(self):
        input_tokens = sum(call.input_tokens for call in self.calls)
        output_tokens = sum(call.output_tokens for call in self.calls)
        return pb.Amount(
            tokens=input_tokens + output_tokens,
            cost_micro_usd=input_tokens * INPUT_PRICE + output_tokens * OUTPUT_PRICE,
        )


class RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_CONNECT(self):
        self.send_error(HTTPStatus.FORBIDDEN)

    def do_GET(self):
        # This status makes Codex fall back from WebSockets to HTTP without retries.
        self.send_error(HTTPStatus.UPGRADE_REQUIRED)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        match self.path.partition("?")[0]:
            case "/v1/messages":
                self.stream_reply(body, "max_tokens", build_messages_events)
            case "/v1/responses":
                self.stream_reply(body, "max_output_tokens", build_responses_events)
            case "/v1/chat/completions":
                self.stream_reply(body, "max_completion_tokens", build_chat_events)
            case _:
                self.send_error(HTTPStatus.NOT_FOUND)

    def send_error_reply(self, reply):
        body = json.dumps({"error": {"type": "error", "message": reply.status.phrase}}).encode()
        self.send_response(reply.status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        if reply.retry_after:
            self.send_header("retry-after", str(reply.retry_after))
        self.end_headers()
        self.wfile.write(body)

    def stream_reply(self, body, output_cap_field, build_events):
        request = json.loads(body)
        reply = self.server.script(request)
        if isinstance(reply, ErrorReply):
            self.send_error_reply(reply)
            return
        output_tokens = min(reply.output_tokens, request.get(output_cap_field, reply.output_tokens))
        call = ServedCall(
            request,
            api_key=self.headers["x-api-key"] or self.headers["authorization"].split()[-1],
            input_tokens=len(body) // BYTES_PER_TOKEN,
            output_tokens=output_tokens,
            is_truncated=output_tokens < reply.output_tokens,
        )
        self.server.calls.append(call)
        # The agent may have been stopped.
        with suppress(ConnectionError):
            self.send_response(HTTPStatus.OK)
            self.send_header("content-type", "text/event-stream")
            self.send_header("connection", "close")
            self.end_headers()
            for event in build_events(reply, call):
                name_line = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name_line}data: {json.dumps(event)}\n\n".encode())


def generate_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def build_messages_events(reply, call):
    if reply.tool_name and not call.is_truncated:
        block = {"type": "tool_use", "id": generate_id("toolu"), "name": reply.tool_name}
        block["input"] = {}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
        stop_reason = "tool_use"
    else:
        block = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": reply.text}
        stop_reason = "max_tokens" if call.is_truncated else "end_turn"
    message = {
        "id": generate_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": call.request["model"],
        "content": [],
        "stop_reason": None,
        "usage": {"input_tokens": call.input_tokens, "output_tokens": 1},
    }
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": stop_reason},
            "usage": {"output_tokens": call.output_tokens},
        },
        {"type": "message_stop"},
    ]


def build_responses_events(reply, call):
    if reply.tool_name and not call.is_truncated:
        item = {
            "type": "function_call",
            "call_id": generate_id("call"),
            "name": reply.tool_name,
            "namespace": reply.tool_namespace,
            "arguments": json.dumps(reply.arguments),
        }
    else:
        content = [{"type": "output_text", "text": reply.text}]
        item = {"type": "message", "role": "assistant", "content": content}
    response = {"id": generate_id("resp"), "model": call.request["model"]}
    status = "incomplete" if call.is_truncated else "completed"
    final_response = response | {
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if call.is_truncated else None,
        "usage": {
            "input_tokens": call.input_tokens,
            "output_tokens": call.output_tokens,
            "total_tokens": call.input_tokens + call.output_tokens,
        },
    }
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": f"response.{status}", "response": final_response},
    ]


def build_chat_events(reply, call):
    fields = {"id": generate_id("chatcmpl"), "model": call.request["model"]}
    finish_reason = "length" if call.is_truncated else "stop"
    choice = {"index": 0, "delta": {"content": reply.text}, "finish_reason": finish_reason}
    events = [fields | {"choices": [choice]}]
    if call.request.get("stream_options", {}).get("include_usage"):
        usage = {"prompt_tokens": call.input_tokens, "completion_tokens": call.output_tokens}
        events.append(fields | {"choices": [], "usage": usage})
    return events
