"""Runs a temporary Postgres cluster, which listens only on a Unix socket."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

NOBODY_ID = 65534


def find_initdb():
    """Searches like the Rust tests: PG_BIN, the PATH, then the newest Debian version."""
    directories = [os.environ["PATH"], *sorted(Path("/usr/lib/postgresql").glob("*/bin"))[::-1]]
    search_path = os.environ.get("PG_BIN", os.pathsep.join(map(str, directories)))
    return shutil.which("initdb", path=search_path)


@contextmanager
def run_postgres(initdb_path):
    """Yields the URL of an empty database."""
    with tempfile.TemporaryDirectory() as directory:
        options = {
            "cwd": directory,
        }
        # Postgres does not run as root.
        if os.geteuid() == 0:
            os.chown(directory, NOBODY_ID, NOBODY_ID)
            options |= {"user": NOBODY_ID, "group": NOBODY_ID, "extra_groups": []}
        initdb_flags = ["--username=tasklease", "--auth=trust", "--encoding=UTF8", "--no-locale"]
        subprocess.check_output([initdb_path, *initdb_flags, "--no-sync", "data"], **options)
        pg_ctl = [Path(initdb_path).resolve().with_name("pg_ctl"), "--pgdata=data"]
        settings = f"-c listen_addresses= -c fsync=off -k {directory}"
        subprocess.check_output([*pg_ctl, "start", "--log=log", "--options", settings], **options)
        try:
            yield f"postgres://tasklease@localhost/postgres?host={directory}"
        finally:
            subprocess.check_output([*pg_ctl, "stop", "--mode=immediate"], **options)
