"""Tests the console over TLS, against two replicas that share a Postgres database."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import trustme
from console_support import append_output, get_button, get_panel, open_page, start_task
from playwright.sync_api import expect
from support import Server

from tasklease import Client, pb

# The uid of `nobody`. Postgres does not run as root.
NOBODY_ID = 65534
ROOT_TOKEN = "the-root-token-of-both-replicas-0123456789"


@pytest.fixture
def database_url():
    debian_directories = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    default_path = os.pathsep.join([os.environ["PATH"], *map(str, debian_directories)])
    pg_ctl = shutil.which("pg_ctl", path=os.environ.get("PG_BIN", default_path))
    assert pg_ctl, "install Postgres, or set PG_BIN to the directory that has pg_ctl"
    user_id = NOBODY_ID if os.geteuid() == 0 else None
    # The parents of pytest's tmp_path are not accessible to another user.
    with tempfile.TemporaryDirectory() as directory:

        def run_pg_ctl(*arguments):
            command = [pg_ctl, "--silent", "--pgdata", directory, *arguments]
            subprocess.run(command, user=user_id, cwd=directory, check=True)

        os.chown(directory, user_id or -1, -1)
        run_pg_ctl("init", "-o", "--username=tasklease --auth=trust -E UTF8 --no-locale --no-sync")
        run_pg_ctl("start", "--log", "log", "-o", f"-F -h '' -k {directory}")
        yield f"postgres:///postgres?user=tasklease&host={directory}"
        run_pg_ctl("stop", "--mode", "immediate")


def test_console_on_one_replica_operates_task_of_another(
    browser, database_url, tmp_path, monkeypatch
):
    authority = trustme.CA()
    ca_path = tmp_path / "ca.pem"
    key_pair_path = tmp_path / "key-pair.pem"
    authority.cert_pem.write_to_path(ca_path)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key_pair_path)
    monkeypatch.setenv("TASKLEASE_CA_CERT", str(ca_path))
    monkeypatch.setenv("TASKLEASE_ROOT_TOKEN", ROOT_TOKEN)
    monkeypatch.setenv("TASKLEASE_TOKEN", ROOT_TOKEN)
    flags = ["--db", database_url, "--tls-cert", key_pair_path, "--tls-key", key_pair_path]
    with (
        Server(tmp_path / "first", flags=flags) as browser_replica,
        Server(tmp_path / "second", flags=flags) as worker_replica,
        Client(worker_replica.address, ROOT_TOKEN) as client,
        # Chromium does not trust the test's CA.
        open_page(browser, f"https://{browser_replica.address}", ignore_https_errors=True) as page,
    ):
        token = start_task(client, client.create("x", label="Deploy"))
        page.goto(browser_replica.run_cli("console").strip())
        page.get_by_role("link", name="Deploy").click()
        expect(get_panel(page, "Output")).to_contain_text("No output yet.")
        append_output(client, token, 0, [{"text": "building"}])
        expect(get_panel(page, "Output")).to_contain_text("building")

        page.get_by_label("Your message").fill("Use the canary.")
        get_button(page, "Send").click()
        request = pb.ReceiveMessagesRequest(lease_token=token, wait={"seconds": 60})
        assert [message.text for message in client.call(request).messages] == ["Use the canary."]

        blocker = pb.Blocker(reason=pb.PAUSE_REASON_APPROVAL, message="Roll out?")
        client.call(pb.PauseRequest(lease_token=token, blocker=blocker))
        get_button(page, "Approve").click()
        assert client.call(pb.ClaimRequest(wait={"seconds": 60})).leases

        client.call(pb.TokenRevokeRequest(name=page.locator(".identity bdi").inner_text()))
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
