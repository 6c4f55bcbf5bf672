"""Measures one installed peer once, and prints its metrics as a line of JSON.

Each peer runs on loopback with an empty store, and syncs before every acknowledgement.
"""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import install
from process_stats import read_cpu_seconds, read_memory_mib

HOST = "127.0.0.1"
NOBODY_UID = 65534


class PeerProcesses(ExitStack):
    """A temporary directory and the processes that run in it, cleaned up on exit."""

    server: subprocess.Popen[str]

    def __init__(self) -> None:
        super().__init__()
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.log = self.directory / "server.log"

    def start_process(
        self, *command: str | Path, **options: Any
    ) -> subprocess.Popen[str]:
        process = subprocess.Popen(command, cwd=self.directory, text=True, **options)
        self.callback(stop_process, process)
        return process

    def start_server(self, *command: str | Path, **options: Any) -> None:
        log = self.enter_context(self.log.open("w"))
        self.server = self.start_process(*command, stdout=log, stderr=log, **options)

    def wait_until(
        self, is_ready: Callable[[], object], timeout_seconds: float = 60
    ) -> None:
        deadline = time.monotonic() + timeout_seconds
        while time.monotonic() < deadline and self.server.poll() is None:
            with suppress(OSError):
                if is_ready():
                    return
            time.sleep(0.05)
        cause = "timed out" if self.server.poll() is None else "exited"
        sys.exit(f"the server {cause} before it was ready:\n{self.log.read_text()}")

    def wait_for_ready_log(self) -> None:
        self.wait_until(lambda: "eady to accept connections" in self.log.read_text())


def stop_process(process: subprocess.Popen[str]) -> None:
    process.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(5)
    process.kill()
    process.wait()


def find_free_port() -> str:
    with socket.create_server((HOST, 0)) as listener:
        return str(listener.getsockname()[1])


def start_redis(processes: PeerProcesses) -> str:
    port = find_free_port()
    durability_flags = ["--save", "", "--appendonly", "yes", "--appendfsync", "always"]
    server = install.CONDA_BIN_DIRECTORY / "redis-server"
    processes.start_server(server, "--bind", HOST, "--port", port, *durability_flags)
    processes.wait_for_ready_log()
    return port


def start_postgres(processes: PeerProcesses) -> str:
    bin_directory = install.find_postgres_bin_directory()
    port = find_free_port()
    user: dict[str, Any] = {}
    if os.geteuid() == 0:  # Postgres does not run as root.
        user = {"user": NOBODY_UID, "group": NOBODY_UID, "extra_groups": []}
        os.chown(processes.directory, NOBODY_UID, NOBODY_UID)
    initdb = [str(bin_directory / "initdb"), "-D", "data", "-U", "bench", "-A", "trust"]
    initdb += ["-E", "UTF8", "--no-locale", "--no-sync"]
    subprocess.check_output(initdb, cwd=processes.directory, **user)
    listen = ["-h", HOST, "-p", port, "-k", ""]
    processes.start_server(bin_directory / "postgres", "-D", "data", *listen, **user)
    processes.wait_for_ready_log()
    return f"postgresql://bench@{HOST}:{port}/postgres"


def start_restate(processes: PeerProcesses) -> str:
    fabric, admin, ingress = (f"{HOST}:{find_free_port()}" for _ in range(3))
    (processes.directory / "restate.toml").write_text(f"""
        disable-telemetry = true
        log-filter = "warn"
        listen-mode = "tcp"
        bind-ip = "{HOST}"
        advertised-host = "{HOST}"
        bind-address = "{fabric}"
        advertised-address = "http://{fabric}"
        admin.bind-address = "{admin}"
        ingress.bind-address = "{ingress}"
        # On one small machine this is faster than the default of 24.
        default-num-partitions = 1
    """)
    packages = install.DRIVERS_DIRECTORY / "node_modules/@restatedev"
    server = next(packages.glob("restate-server-*/bin/restate-server"))
    processes.start_server(server, "--no-logo", "-c", "restate.toml")

    # A query succeeds once the partitions are up.
    query = b'{"query": "select count(*) from sys_invocation_status"}'
    headers = {"content-type": "application/json", "accept": "application/json"}
    request = urllib.request.Request(f"http://{admin}/query", query, headers)
    proxyless_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    processes.wait_until(lambda: proxyless_opener.open(request, timeout=10).read())
    return f"http://{admin} http://{ingress}"


# Each function starts a server and returns its address, for the peer's driver.
SERVER_STARTERS = {
    "bullmq": start_redis,
    "graphile-worker": start_postgres,
    "pg-boss": start_postgres,
    "restate": start_restate,
}


def measure_peer(
    processes: PeerProcesses, peer: str, mode: str, seconds: float
) -> dict[str, Any]:
    environment = {
        "SERVER": SERVER_STARTERS[peer](processes),
        "MODE": mode,
        "MEASURE_SECONDS": str(seconds),
        "NODE_ENV": "production",
        "NO_LOG_SUCCESS": "1",
        "RESTATE_LOGGING": "ERROR",
    }
    metrics: dict[str, Any] = {"peer": peer, "mode": mode}
    metrics["idle_mib"] = read_memory_mib(processes.server.pid)
    command = (
        install.CONDA_BIN_DIRECTORY / "node",
        install.DRIVERS_DIRECTORY / f"{peer}.mjs",
    )
    driver = processes.start_process(
        *command, env=os.environ | environment, stdout=subprocess.PIPE
    )
    watchdog = threading.Timer(90 + 2 * seconds, driver.kill)
    watchdog.start()
    processes.callback(watchdog.cancel)

    def wait_for_mark(mark: str) -> tuple[float, float]:
        """Returns the server's and the driver's CPU seconds at `mark`."""
        for line in driver.stdout or []:
            if line.startswith(f'{{"mark":"{mark}"'):
                metrics.update(json.loads(line))
                del metrics["mark"]
                server_cpu_seconds = read_cpu_seconds(processes.server.pid)
                return server_cpu_seconds, read_cpu_seconds(driver.pid)
        log_tail = processes.log.read_text()[-2000:]
        sys.exit(f"the {peer} driver exited before {mark!r}:\n{log_tail}")

    cpu_before = wait_for_mark("began")
    wait_for_mark("loaded")
    metrics["load_mib"] = read_memory_mib(processes.server.pid)
    cpu_after = wait_for_mark("confirmed")
    for side, start, end in zip(
        ["server", "client"], cpu_before, cpu_after, strict=True
    ):
        metrics[f"{side}_cpu_us"] = round((end - start) * 1e6 / metrics["completed"], 2)
    return metrics | {"per_s": round(metrics["completed"] / metrics["seconds"])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=SERVER_STARTERS)
    parser.add_argument("--mode", choices=["single", "bulk"], default="single")
    parser.add_argument("--seconds", type=float, default=10)
    args = parser.parse_args()
    if (args.peer, args.mode) == ("restate", "bulk"):
        parser.error("Restate has no call that submits several tasks")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with PeerProcesses() as processes:
        print(json.dumps(measure_peer(processes, args.peer, args.mode, args.seconds)))


if __name__ == "__main__":
    main()
