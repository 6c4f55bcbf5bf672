"""Installs the peers under target/peers, and builds the benchmark programs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).resolve().parent
REPO_ROOT = SOURCE_DIRECTORY.parent.parent
INSTALL_DIRECTORY = REPO_ROOT / "target/peers"
CONDA_BIN_DIRECTORY = INSTALL_DIRECTORY / "conda/bin"
DRIVERS_DIRECTORY = INSTALL_DIRECTORY / "drivers"
GATEWAYS_DIRECTORY = INSTALL_DIRECTORY / "gateways"
NPM_FLAGS = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
CONDA_PACKAGES = ["nodejs=26", "redis-server=8.8.0"]


def _run_command(*command: str | Path) -> None:
    path = f"{CONDA_BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path}
    subprocess.run(command, check=True, stdout=sys.stderr, env=environment)


def install_peers() -> None:
    shutil.copytree(SOURCE_DIRECTORY / "drivers", DRIVERS_DIRECTORY, dirs_exist_ok=True)
    package_json = (DRIVERS_DIRECTORY / "package.json").read_text()
    expected_stamp = f"{CONDA_PACKAGES}\n{package_json}"
    stamp_file = INSTALL_DIRECTORY / "installed"
    if stamp_file.exists() and stamp_file.read_text() == expected_stamp:
        return
    channel = ["--override-channels", "--channel", "conda-forge"]
    prefix = CONDA_BIN_DIRECTORY.parent
    _run_command("micromamba", "create", "-qyp", prefix, *channel, *CONDA_PACKAGES)
    _run_command("npm", "install", "--prefix", DRIVERS_DIRECTORY, *NPM_FLAGS)
    stamp_file.write_text(expected_stamp)


def install_gateways() -> None:
    """npm and pip do nothing if the pinned versions are already installed."""
    directory = GATEWAYS_DIRECTORY
    shutil.copytree(SOURCE_DIRECTORY / "gateways", directory, dirs_exist_ok=True)
    _run_command("npm", "install", "--prefix", directory, *NPM_FLAGS)
    _run_command(sys.executable, "-m", "venv", directory / "venv")
    requirements = directory / "requirements.txt"
    _run_command(directory / "venv/bin/pip", "install", "-qr", requirements)


def build_slow_fsync() -> Path:
    program = INSTALL_DIRECTORY / "slow-fsync"
    source = SOURCE_DIRECTORY / "slow_fsync.c"
    _run_command("cc", "-O2", "-Wall", "-pthread", "-o", program, source)
    return program


def build_lifecycle() -> Path:
    """Builds the release binary and its benchmark, and returns the benchmark."""
    build_command = ["cargo", "bench", "--bench=lifecycle", "--no-run"]
    format_flag = "--message-format=json-render-diagnostics"
    output = subprocess.check_output([*build_command, format_flag], cwd=REPO_ROOT)
    return next(
        Path(message["executable"])
        for message in map(json.loads, output.splitlines())
        if message.get("target", {}).get("kind") == ["bench"]
    )


def find_postgres_bin_directory() -> Path:
    """Searches like the tests: PG_BIN, the PATH, then the newest Debian version."""
    debian_directories = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    default_path = os.pathsep.join([os.environ["PATH"], *map(str, debian_directories)])
    initdb = shutil.which("initdb", path=os.environ.get("PG_BIN", default_path))
    if initdb is None:
        sys.exit("Postgres is not installed: put initdb on the PATH or set PG_BIN")
    return Path(initdb).resolve().parent
