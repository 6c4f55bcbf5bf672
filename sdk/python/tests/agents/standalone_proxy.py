"""Runs `tasklease proxy` in front of the scripted model."""

import os
import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from agent_host import API_KEY
from support import BINARY_PATH, wait_until


@contextmanager
def run_proxy(directory, server_address, token, model):
    """Yields the proxy's URL. Its log is `directory`/proxy-*.log."""
    env = os.environ | {
        "TASKLEASE_ADDR": server_address,
        "TASKLEASE_TOKEN": token,
        "ANTHROPIC_BASE_URL": model.url,
        "ANTHROPIC_API_KEY": API_KEY,
        "OPENAI_BASE_URL": f"{model.url}/v1",
        "OPENAI_API_KEY": API_KEY,
    }
    command = [BINARY_PATH, "proxy", "--listen", "127.0.0.1:0"]
    with (
        tempfile.NamedTemporaryFile(dir=directory, prefix="proxy-", suffix=".log") as log,
        subprocess.Popen(command, env=env, stderr=log) as process,
    ):
        try:
            pattern = re.compile(r"the proxy is listening on (\S+)")
            match = wait_until(lambda: pattern.search(Path(log.name).read_text()))
            yield f"http://{match[1]}"
        finally:
            process.kill()
