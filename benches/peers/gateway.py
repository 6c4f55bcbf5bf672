"""Starts the scripted model and each gateway in front of it, and sends them load."""

import json
import os
import secrets
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import install
from peer import HOST, PeerProcesses, find_free_port
from process_stats import read_cpu_seconds

SCRIPT_DIRECTORY = install.SOURCE_DIRECTORY / "gateways"
# What model.mjs reports for each call.
TOKENS_PER_CALL = 1020
PROMPT_BYTES = 4000
STARTUP_TIMEOUT_SECONDS = 300
LOAD_TIMEOUT_SECONDS = 120
LIMIT_MICRO_USD = 10**12


@dataclass(frozen=True)
class Api:
    title: str
    path: str
    provider: str
    model: str


MESSAGES = Api("Messages", "/v1/messages", "anthropic", "claude-sonnet-4-5")
CHAT = Api("Chat Completions", "/v1/chat/completions", "openai", "gpt-4.1")
APIS = [MESSAGES, CHAT]


class Target(ExitStack):
    """The servers that a load is sent to. They are stopped on exit."""

    name: str
    url: str
    api_key = "unused"

    def __init__(self) -> None:
        super().__init__()
        self.pids: list[int] = []

    def start_server(self, port: str, *command: str | Path, **environment: str) -> str:
        """Runs `command` with only PATH and `environment`, and returns its URL."""
        processes = self.enter_context(PeerProcesses())
        environment |= {"PATH": os.environ["PATH"], "HOME": str(processes.directory)}
        processes.start_server(*command, env=environment)
        processes.wait_until(lambda: check_listening(port), STARTUP_TIMEOUT_SECONDS)
        self.pids.append(processes.server.pid)
        return f"http://{HOST}:{port}"

    def build_headers(self, api: Api, caller_index: int) -> dict[str, str]:
        return {"authorization": f"Bearer {self.api_key}"}

    def confirm_calls(self, call_count: int) -> None:
        """Waits until `call_count` more calls are recorded, if it records any."""

    def run_load(
        self,
        api: Api,
        caller_count: int,
        seconds: float,
        prompt_bytes: int = PROMPT_BYTES,
    ) -> dict[str, float]:
        prompt = "word " * (prompt_bytes // 5)
        config = {
            "url": self.url + api.path,
            "body": {
                "model": api.model,
                "max_tokens": 1024,
                "stream": True,
                "messages": [{"role": "user", "content": prompt}],
            },
            "callerHeaders": [
                self.build_headers(api, index) for index in range(caller_count)
            ],
            "seconds": seconds,
        }
        initial_cpu_seconds = sum(map(read_cpu_seconds, self.pids))
        output = subprocess.check_output(
            ["node", SCRIPT_DIRECTORY / "load.mjs"],
            input=json.dumps(config).encode(),
            timeout=seconds + LOAD_TIMEOUT_SECONDS,
        )
        load = json.loads(output)
        load_end_time = time.monotonic()
        self.confirm_calls(load["call_count"])
        elapsed_seconds = load["seconds"] + time.monotonic() - load_end_time
        cpu_seconds = sum(map(read_cpu_seconds, self.pids)) - initial_cpu_seconds
        return {
            "per_s": load["call_count"] / elapsed_seconds,
            "first_byte_ms": load["first_byte_ms"],
            "cpu_ms": 1000 * cpu_seconds / load["call_count"],
        }


def check_listening(port: str) -> bool:
    with socket.create_connection((HOST, int(port))):
        return True


class Model(Target):
    name = "No gateway"

    def start(self, held_stream_count: int = 0) -> None:
        port = find_free_port()
        script = SCRIPT_DIRECTORY / "model.mjs"
        self.url = self.start_server(port, "node", script, port, str(held_stream_count))


class Portkey(Target):
    name = "Portkey"

    def start(self, model_url: str) -> None:
        self.model_url = model_url
        port = find_free_port()
        program = install.GATEWAYS_DIRECTORY / "node_modules/.bin/gateway"
        self.url = self.start_server(
            port, program, f"--port={port}", "--headless", NODE_ENV="production"
        )

    def build_headers(self, api: Api, caller_index: int) -> dict[str, str]:
        return super().build_headers(api, caller_index) | {
            "x-portkey-provider": api.provider,
            "x-portkey-custom-host": f"{self.model_url}/v1",
        }


class LiteLlm(Target):
    name = "LiteLLM"
    api_key = f"sk-{secrets.token_hex()}"

    def start(self, model_url: str) -> None:
        base_urls = {"anthropic": model_url, "openai": f"{model_url}/v1"}
        model_list = [
            {
                "model_name": api.model,
                "litellm_params": {
                    "model": f"{api.provider}/{api.model}",
                    "api_base": base_urls[api.provider],
                    "api_key": "unused",
                },
            }
            for api in APIS
        ]
        config_path = self.enter_context(PeerProcesses()).directory / "config.yaml"
        config_path.write_text(json.dumps({"model_list": model_list}))
        port = find_free_port()
        self.url = self.start_server(
            port,
            install.GATEWAYS_DIRECTORY / "venv/bin/litellm",
            *("--config", config_path, "--host", HOST, "--port", port),
            *("--num_workers", str(len(os.sched_getaffinity(0)))),
            LITELLM_MASTER_KEY=self.api_key,
            LITELLM_MODE="PRODUCTION",
            LITELLM_LOG="ERROR",
            LITELLM_OFFLINE_MODE="true",
            LITELLM_LOCAL_MODEL_COST_MAP="true",
            LITELLM_TELEMETRY_DISABLED="true",
        )


class Tasklease(Target):
    """A server on SQLite with a quota, and a proxy. Each caller has a limited task."""

    name = "tasklease"

    def start(self, model_url: str, binary_path: Path, caller_count: int) -> None:
        self.root_token = secrets.token_hex()
        port = find_free_port()
        address = f"{HOST}:{port}"
        self.api_url = self.start_server(
            port,
            *(binary_path, "serve", "--listen", address, "--data-dir", "data"),
            TASKLEASE_ROOT_TOKEN=self.root_token,
        )
        credential = {"name": "proxy", "roles": ["ROLE_WORKER"]}
        token = self.call_api("AdminService/TokenCreate", credential=credential)[
            "token"
        ]
        port = find_free_port()
        self.url = self.start_server(
            port,
            *(binary_path, "proxy", "--listen", f"{HOST}:{port}"),
            TASKLEASE_ADDR=address,
            TASKLEASE_TOKEN=token,
            ANTHROPIC_BASE_URL=model_url,
            OPENAI_BASE_URL=f"{model_url}/v1",
        )
        self.proxy_pid = self.pids[-1]
        quota = {
            "name": "daily",
            "period": "QUOTA_PERIOD_DAY",
            "costMicroUsd": LIMIT_MICRO_USD,
        }
        self.call_api("QuotaService/SetQuota", quota=quota)
        spec = {"limits": {"costMicroUsd": LIMIT_MICRO_USD}}
        self.leases = [
            self.call_api("TaskService/CreateRunning", task=spec)["lease"]
            for _ in range(caller_count)
        ]
        self.expected_tokens = 0

    def call_api(self, method: str, **fields: Any) -> Any:
        headers = {
            "content-type": "application/json",
            "authorization": f"Bearer {self.root_token}",
        }
        url = f"{self.api_url}/tasklease.v1.{method}"
        request = urllib.request.Request(url, json.dumps(fields).encode(), headers)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(request, timeout=LOAD_TIMEOUT_SECONDS) as response:
            return json.load(response)

    def build_headers(self, api: Api, caller_index: int) -> dict[str, str]:
        return {"x-api-key": self.leases[caller_index]["token"]}

    def sum_ledger_tokens(self) -> int:
        task_refs = ({"id": lease["task"]["id"]} for lease in self.leases)
        replies = (
            self.call_api("UsageService/GetBudget", task=ref) for ref in task_refs
        )
        return sum(int(reply["budget"]["used"].get("tokens", 0)) for reply in replies)

    def confirm_calls(self, call_count: int) -> None:
        self.expected_tokens += call_count * TOKENS_PER_CALL
        deadline = time.monotonic() + LOAD_TIMEOUT_SECONDS
        while (tokens := self.sum_ledger_tokens()) != self.expected_tokens:
            if tokens > self.expected_tokens or time.monotonic() > deadline:
                raise OSError(
                    f"the ledger has {tokens} tokens, expected {self.expected_tokens}"
                )
