"""Runs the real Claude Code and Codex under `tasklease worker`, against a scripted model only."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from support import BINARY_PATH, REPO_ROOT, TEST_TIMEOUT

# `.ci/run` installs package.json there.
AGENT_BIN_DIRECTORY = Path(
    os.environ.get("AGENT_BIN_DIRECTORY", REPO_ROOT / "target/ci/agents/node_modules/.bin")
)
API_KEY = "dummy-key"
CLAUDE_MODEL = "claude-sonnet-4-5"
CODEX_MODEL = "gpt-5.2"
CODEX_CONFIG = """
check_for_update_on_startup = false
analytics.enabled = false
features.statsig_gates = false
features.plugins = false
"""


def report_missing_program(message):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(message)


def read_documented_block(document_name, substring):
    """Returns the first code block of docs/`document_name` that contains `substring`."""
    text = (REPO_ROOT / "docs" / document_name).read_text()
    blocks = re.findall(r"^```\w*\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return next(block for block in blocks if substring in block)


def read_worker_command(document_name, output_format):
    """Returns the first `tasklease worker` command for `output_format` in docs/`document_name`."""
    flag = f"--format {output_format}"
    lines = read_documented_block(document_name, flag).replace("\\\n", "").splitlines()
    command = next(line for line in lines if flag in line)
    return re.sub(r"\bMODEL\b", CODEX_MODEL, command.removesuffix("&"))


class AgentHost:
    """A home directory, a git repository and an environment that inherits only PATH."""

    def __init__(self, directory, server, model):
        self.workers = []
        self.workspace = directory / "workspace"
        subprocess.run(["git", "init", "--quiet", self.workspace], check=True)
        self.home = directory / "home"
        self.codex_config_path = self.home / ".codex/config.toml"
        self.codex_config_path.parent.mkdir(parents=True)
        self.write_codex_config(f'openai_base_url = "{model.url}/v1"\n')
        # The docs' commands run `tasklease`, whatever the name of BINARY_PATH.
        (self.home / "tasklease").symlink_to(BINARY_PATH)
        self.env = server.env | {
            "PATH": f"{self.home}:{AGENT_BIN_DIRECTORY}:{os.environ['PATH']}",
            "HOME": str(self.home),
            "HTTP_PROXY": model.url,
            "HTTPS_PROXY": model.url,
            "NO_PROXY": "127.0.0.1",
            "ANTHROPIC_API_KEY": API_KEY,
            "ANTHROPIC_BASE_URL": model.url,
            "ANTHROPIC_MODEL": CLAUDE_MODEL,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CODEX_API_KEY": API_KEY,
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            # The second signal ends the drain. The signals differ, so they are not coalesced.
            worker.send_signal(signal.SIGTERM)
            worker.send_signal(signal.SIGINT)
            worker.wait(TEST_TIMEOUT)

    def write_codex_config(self, settings):
        self.codex_config_path.write_text(CODEX_CONFIG + settings)

    def start_worker(self, shell_command):
        command = ["sh", "-c", f"exec {shell_command}"]
        self.workers.append(subprocess.Popen(command, env=self.env, cwd=self.workspace))
