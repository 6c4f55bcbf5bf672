"""Runs the tasklease binary as a server process that a test can kill and restart."""

import os
import subprocess
import time
from pathlib import Path

REPO_ROOT = Path(__file__).resolve().parents[3]
BINARY_PATH = str(
    Path(os.environ.get("TASKLEASE_BIN", REPO_ROOT / "target/debug/tasklease")).resolve()
)
# Only a failing test waits this long.
TEST_TIMEOUT = 60

CONFIG = """
[tasks]
sweep_interval = "50ms"

[agents.default]
model_goals = true

[agents.plain]

[prices.small]
input = 1.0
output = 2.0

[sop]
sops_dir = "sops"
"""
SOP_TOML = """
[sop]
name = "release"
description = "Ships a release"
agent = "default"
execution_mode = "auto"

[[triggers]]
type = "manual"
"""
SOP_MD = """
## Steps

1. **Publish** - Publish the release.
   - requires_confirmation: true
"""


class Server:
    def __init__(self, directory, listen="127.0.0.1:0", flags=(), config=CONFIG):
        self.flags = flags
        self.directory = directory
        self.address = listen
        sop_directory = directory / "sops/release"
        sop_directory.mkdir(parents=True)
        (sop_directory / "SOP.toml").write_text(SOP_TOML)
        (sop_directory / "SOP.md").write_text(SOP_MD)
        (directory / "tasklease.toml").write_text(config)
        self.start()
        self.token = (
            os.environ.get("TASKLEASE_ROOT_TOKEN") or (directory / "root.token").read_text().strip()
        )
        self.env = {"TASKLEASE_ADDR": self.address, "TASKLEASE_DATA_DIR": str(directory)}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        command = [BINARY_PATH, "serve", "--data-dir", self.directory, "--listen", self.address]
        command += ["--config", self.directory / "tasklease.toml", *self.flags]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        line = self.process.stdout.readline()
        assert line.startswith("tasklease is listening on "), f"unexpected startup output: {line!r}"
        self.address = line.split()[-1]

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def run_cli(self, *arguments):
        command = [BINARY_PATH, *arguments]
        return subprocess.check_output(
            command, env=os.environ | self.env, text=True, timeout=TEST_TIMEOUT
        )


def wait_until(condition):
    deadline = time.monotonic() + TEST_TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition was still false after {TEST_TIMEOUT} s"
        time.sleep(0.01)
    return value
