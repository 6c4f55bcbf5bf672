"""Checks webhooks in both directions against the official Standard Webhooks library."""

import base64
import json
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue

import pytest
from standardwebhooks import Webhook, WebhookVerificationError
from support import CONFIG, SOP_TOML, TEST_TIMEOUT, Server, wait_until

from tasklease import pb

OLD_SECRET = "whsec_" + base64.b64encode(b"the old secret of the webhook").decode()
NEW_SECRET = base64.b64encode(b"a new secret, without the prefix").decode()


class RecordingHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.requests.put((body, dict(self.headers)))
        self.send_response(204)
        self.end_headers()


@pytest.fixture
def receiver(run_in_background):
    with ThreadingHTTPServer(("127.0.0.1", 0), RecordingHandler) as receiver:
        receiver.requests = Queue()
        run_in_background(receiver.serve_forever, 0.05)
        yield receiver
        receiver.shutdown()


@pytest.fixture
def secret_file(tmp_path):
    path = tmp_path / "webhook.secret"
    path.write_text(OLD_SECRET)
    return path


@pytest.fixture
def server(tmp_path, clear_environment, receiver, secret_file):
    config = f"""{CONFIG}
        [[webhooks]]
        name = "app"
        url = "http://127.0.0.1:{receiver.server_port}/hook"
        owner_keys = ["ann"]
        secret_file = "{secret_file}"

        [[inbound_webhooks]]
        path = "/sop/release"
        secret_file = "{secret_file}"
    """
    with Server(tmp_path / "server", config=config) as server:
        trigger = '[[triggers]]\ntype = "webhook"\npath = "/sop/release"\n'
        (server.directory / "sops/release/SOP.toml").write_text(SOP_TOML + trigger)
        server.run_cli("reload")
        yield server


@pytest.fixture
def deliver_result(client, receiver):
    """Returns a function that completes a task, and returns the request with its result."""

    def complete_task(result):
        lease = client.call(pb.CreateRunningRequest(task=pb.TaskSpec(owner_key="ann"))).lease
        status = pb.TASK_STATUS_SUCCEEDED
        client.call(pb.FinalizeRequest(lease_token=lease.token, status=status, result=result))
        return receiver.requests.get(timeout=TEST_TIMEOUT)

    return complete_task


def is_verified(secret, request):
    try:
        Webhook(secret).verify(*request)
    except WebhookVerificationError:
        return False
    return True


def send_signed_request(server, message_id, secret=OLD_SECRET, age=timedelta(), extra_headers=()):
    time = datetime.now(UTC) - age
    body = json.dumps({"revision": "abc"})
    headers = {
        "webhook-id": message_id,
        "webhook-timestamp": str(int(time.timestamp())),
        "webhook-signature": "v1,b3RoZXI= " + Webhook(secret).sign(message_id, time, body),
    }
    connection = HTTPConnection(server.address, timeout=TEST_TIMEOUT)
    connection.request("POST", "/sop/release", body, headers | dict(extra_headers))
    status = connection.getresponse().status
    connection.close()
    return status


def test_library_verifies_delivery(deliver_result):
    result = 'naïve "text"\n\x00😀'
    body, headers = deliver_result(result)
    payload = Webhook(OLD_SECRET).verify(body, headers)
    assert payload["type"] == "task.ended"
    assert datetime.fromisoformat(payload["timestamp"]).tzinfo == UTC
    assert payload["data"]["id"] == headers["webhook-id"]
    assert payload["data"]["task"]["result"] == result
    assert not is_verified(OLD_SECRET, (body + b" ", headers))


def test_both_secrets_verify_during_rotation(deliver_result, secret_file):
    def deliver_until(expected):
        def has_expected_signatures():
            request = deliver_result("done")
            return [is_verified(secret, request) for secret in (OLD_SECRET, NEW_SECRET)] == expected

        wait_until(has_expected_signatures)

    deliver_until([True, False])
    secret_file.write_text(f"{NEW_SECRET}\n{OLD_SECRET}\n")
    deliver_until([True, True])
    secret_file.write_text(NEW_SECRET)
    deliver_until([False, True])


def test_signed_request_starts_one_run(server, client):
    assert send_signed_request(server, "first") == 200
    # The signature does not cover this header, so it cannot make a replay start a run.
    assert send_signed_request(server, "first", extra_headers={"x-idempotency-key": "new"}) == 200
    assert send_signed_request(server, "forged", secret=NEW_SECRET) == 401
    assert send_signed_request(server, "stale", age=timedelta(minutes=10)) == 401
    assert send_signed_request(server, "early", age=timedelta(minutes=-10)) == 401
    assert send_signed_request(server, "first", extra_headers={"webhook-id": "other"}) == 401
    runs = client.call(pb.ListRequest(filter=pb.TaskFilter(kinds=[pb.TASK_KIND_SOP_RUN]))).tasks
    assert [run.spec.run_id for run in runs] == ["first"]
