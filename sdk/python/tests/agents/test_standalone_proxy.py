"""Tests a worker whose real agent has no provider key, and calls through `tasklease proxy`."""

import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from agent_host import API_KEY, read_worker_command
from ledger import list_usage_records
from scripted_model import TOOL_CALLS, Reply
from support import wait_until

PROMPT = "confidential-prompt"


@pytest.fixture
def start_keyless_worker(host, server, start_proxy):
    def start_worker(agent, *flags):
        proxy_url = start_proxy(server.address)
        del host.env["ANTHROPIC_API_KEY"], host.env["CODEX_API_KEY"]
        host.env |= {"ANTHROPIC_BASE_URL": proxy_url, "OPENAI_BASE_URL": f"{proxy_url}/v1"}
        host.write_codex_config("")
        command = read_worker_command("proxy.md", agent)
        host.start_worker(command.replace("worker", " ".join(["worker", *flags]), 1))

    return start_worker


@pytest.mark.parametrize("agent", TOOL_CALLS)
def test_looping_agent_stops_at_cost_limit_and_each_call_counts_once(
    agent, start_keyless_worker, model, client, run_goal, assert_limit_enforced
):
    model.script = lambda _request: TOOL_CALLS[agent]
    start_keyless_worker(agent, "--queue", "coder")
    assert_limit_enforced(run_goal("--cost", "2"), "cost_micro_usd", 2_000_000)
    assert sum(usage.input_tokens > 0 for usage in list_usage_records(client)) == len(model.calls)


class ExportHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.exports.append(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(HTTPStatus.OK)
        self.end_headers()


@pytest.fixture
def otlp_exports(monkeypatch):
    """Makes servers export to an OTLP collector, and returns the bodies that it receives."""
    with ThreadingHTTPServer(("127.0.0.1", 0), ExportHandler) as collector:
        collector.exports = []
        threading.Thread(target=collector.serve_forever, args=(0.05,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{collector.server_port}"
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
        yield collector.exports
        collector.shutdown()


@pytest.mark.parametrize("key_holder", ["worker", "proxy"])
def test_no_key_or_prompt_reaches_log_or_trace(
    key_holder, otlp_exports, request, monkeypatch, capfd, tmp_path
):
    monkeypatch.setenv("RUST_LOG", "trace")
    monkeypatch.setenv("TRACEPARENT", f"00-{'1' * 32}-{'2' * 16}-01")
    # These start the server, which must inherit the variables.
    host, server, model = map(request.getfixturevalue, ["host", "server", "model"])
    host.env["RUST_LOG"] = "trace"
    if key_holder == "worker":
        host.start_worker(read_worker_command("workers.md", "claude"))
    else:
        request.getfixturevalue("start_keyless_worker")("claude")
    assert server.run_cli("run", PROMPT, "--cost", "2").strip() == Reply.text
    assert PROMPT in str(model.calls[0].request)
    assert model.calls[0].api_key == API_KEY
    wait_until(lambda: all(name in b"".join(otlp_exports) for name in (b"gen_ai.", b"finalize")))

    log = capfd.readouterr().err + "".join(
        path.read_text() for path in tmp_path.glob("proxy-*.log")
    )
    assert "a model call ended" in log
    for secret in (API_KEY, PROMPT, "tll_"):
        assert secret not in log
        assert secret.encode() not in b"".join(otlp_exports)
