import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from console_support import open_page
from playwright.sync_api import expect, sync_playwright
from support import TEST_TIMEOUT, Server

from tasklease import Client, Worker, pb


@pytest.fixture(autouse=True)
def clear_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("TASKLEASE_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def server(tmp_path, clear_environment):
    with Server(tmp_path / "server") as server:
        yield server


@pytest.fixture
def client(server):
    with Client(server.address, server.token, retry_for=TEST_TIMEOUT) as client:
        yield client


@pytest.fixture
def create_token(client):
    """Returns a function that creates a token with one role."""

    def create_role_token(role, **fields):
        credential = pb.Credential(name=pb.Role.Name(role).lower(), roles=[role], **fields)
        return client.call(pb.TokenCreateRequest(credential=credential)).token

    return create_role_token


@pytest.fixture
def run_in_background():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


@pytest.fixture
def start_worker(server, create_token, run_in_background):
    """Returns a function that runs `handler` under the worker role until the test ends."""
    worker_token = create_token(pb.ROLE_WORKER)
    workers = []

    def start_worker_thread(handler, queue="default", **options):
        worker = Worker(server.address, worker_token, **{"drain": 0} | options)
        worker.handler(queue)(handler)
        worker_future = run_in_background(worker.run)
        workers.append((worker, worker_future))
        return worker, worker_future

    yield start_worker_thread
    for worker, worker_future in workers:
        worker.stop()
        worker_future.result(TEST_TIMEOUT)


@pytest.fixture(scope="module")
def browser():
    """Playwright runs an event loop in this thread, so it must stop before an asyncio test."""
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert chromium, "install chromium, or set CHROMIUM to its path"
    expect.set_options(timeout=TEST_TIMEOUT * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, server):
    with open_page(browser, f"http://{server.address}") as page:
        yield page


@pytest.fixture
def console(page, server):
    """A page that is signed in as an operator."""
    page.goto(server.run_cli("console").strip())
    expect(page.get_by_role("heading", name="Tasks")).to_be_visible()
    return page
