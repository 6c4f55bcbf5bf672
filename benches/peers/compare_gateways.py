#!/usr/bin/env python3
"""Measures the metering proxy, Portkey's gateway and LiteLLM against one scripted model.

Needs Linux, Node.js and the binary in TASKLEASE_BIN (default: target/release/tasklease).
Each run's metrics go to stderr as a line of JSON.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import install
from gateway import (
    APIS,
    MESSAGES,
    PROMPT_BYTES,
    Api,
    LiteLlm,
    Model,
    Portkey,
    Target,
    Tasklease,
)
from process_stats import read_peak_memory_mib

BINARY_PATH = Path(
    os.environ.get("TASKLEASE_BIN", install.REPO_ROOT / "target/release/tasklease")
).resolve()
CALLER_COUNT = 64
WARM_UP_SECONDS = 2
LATENCY_SECONDS = 1
LARGE_PROMPT_BYTES = 100_000
NAMESPACE_FLAG = "--in-namespace"


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_option = parser.add_argument
    add_option("--only", choices=["throughput", "streams"], help="one of the two parts")
    add_option("--runs", type=int, default=3, help="runs of each system (default: 3)")
    add_option("--seconds", type=float, default=3, help="load in each run (default: 3)")
    add_option("--streams", type=int, default=1000, help="open streams (default: 1000)")
    add_option(NAMESPACE_FLAG, action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    for name in ["runs", "seconds", "streams"]:
        if getattr(args, name) <= 0:
            parser.error(f"--{name} must be greater than 0, got {getattr(args, name)}")
    if not BINARY_PATH.is_file():
        parser.error(f"{BINARY_PATH} is missing; build it, or set TASKLEASE_BIN")
    return args


def enter_network_namespace() -> None:
    """Reruns this script with only a loopback interface: Portkey listens on all."""
    script = 'ip link set lo up && exec "$@"'
    command = [sys.executable, *sys.argv, NAMESPACE_FLAG]
    unshare = ["unshare", "--map-root-user", "--net", "sh", "-c", script, "sh"]
    os.execvp("unshare", [*unshare, *command])


def measure_targets(
    targets: list[Target], api: Api, args: argparse.Namespace
) -> dict[Target, dict[str, float]]:
    """Returns the median of each metric. Latency is measured with one caller."""
    for target in targets:
        target.run_load(api, CALLER_COUNT, WARM_UP_SECONDS)
    samples = defaultdict(list)
    # Interleaving the runs spreads the host's performance drift over all systems.
    for _ in range(args.runs):
        for target in targets:
            metrics = target.run_load(api, CALLER_COUNT, args.seconds)
            idle_metrics = target.run_load(api, 1, LATENCY_SECONDS)
            metrics["first_byte_ms"] = idle_metrics["first_byte_ms"]
            labels = {"system": target.name, "api": api.title}
            print(json.dumps(labels | metrics), file=sys.stderr)
            samples[target].append(metrics)
    return {
        target: {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        for target, runs in samples.items()
    }


def compare_throughput(args: argparse.Namespace) -> None:
    with (
        Model() as model,
        Tasklease() as proxy,
        Portkey() as portkey,
        LiteLlm() as litellm,
    ):
        model.start()
        proxy.start(model.url, BINARY_PATH, CALLER_COUNT)
        portkey.start(model.url)
        litellm.start(model.url)
        targets = [model, proxy, portkey, litellm]
        results = {api: measure_targets(targets, api, args) for api in APIS}

    print("| API | Gateway | Requests/s | CPU for each | Added time to first byte |")
    print("|---|---|---|---|---|")
    for api, medians in results.items():
        for target, metrics in medians.items():
            added_ms = metrics["first_byte_ms"] - medians[model]["first_byte_ms"]
            cells = [api.title, target.name, f"{metrics['per_s']:,.0f}"]
            costs = [f"{metrics['cpu_ms']:.2f} ms", f"{added_ms:.2f} ms"]
            cells += ["", ""] if target is model else costs
            print(f"| {' | '.join(cells)} |")
    print()
    for api, medians in results.items():
        peer = max([portkey, litellm], key=lambda peer: medians[peer]["per_s"])
        ratio = medians[proxy]["per_s"] / medians[peer]["per_s"]
        print(f"{api.title}: {ratio:.2f}x the requests a second of {peer.name}")


def measure_open_streams(stream_count: int, prompt_bytes: int) -> None:
    with Model() as model, Tasklease() as proxy:
        model.start(held_stream_count=stream_count)
        proxy.start(model.url, BINARY_PATH, stream_count)
        proxy.run_load(MESSAGES, stream_count, 0, prompt_bytes)
        peak_mib = read_peak_memory_mib(proxy.proxy_pid)
    load = f"{stream_count:,} open streams with prompts of {prompt_bytes:,} bytes"
    print(f"{load}: the proxy's peak memory is {peak_mib} MiB")


def main() -> None:
    args = parse_args()
    if not args.in_namespace:
        if args.only != "streams":
            install.install_gateways()
        enter_network_namespace()
    if args.only != "streams":
        compare_throughput(args)
    if args.only != "throughput":
        for prompt_bytes in [PROMPT_BYTES, LARGE_PROMPT_BYTES]:
            measure_open_streams(args.streams, prompt_bytes)


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.SubprocessError) as error:
        sys.exit(f"compare_gateways.py: {error}")
