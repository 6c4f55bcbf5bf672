"""Tests the console's roles, sign-out and connection status."""

import signal

import pytest
from console_support import get_button
from playwright.sync_api import expect

from tasklease import pb


@pytest.mark.parametrize(
    ("role", "expected_sections", "expected_buttons"),
    [
        ("viewer", ["tasks", "goals", "schedules", "inbox1", "spend", "SOPs"], []),
        ("approver", ["inbox1", "SOPs"], ["Approve", "Deny"]),
    ],
)
def test_pages_follow_role(page, client, create_token, role, expected_sections, expected_buttons):
    run = client.call(pb.SopRunRequest(name="release")).task
    denied_urls = []
    page.on(
        "response", lambda response: response.status == 403 and denied_urls.append(response.url)
    )
    page.goto(f"/#token={create_token(pb.Role.Value(f'ROLE_{role.upper()}'))}")
    expect(page.locator(".identity")).to_have_text(f"role_{role} ({role})")
    expect(page.locator("#bar nav a")).to_have_text(expected_sections)

    page.goto("/#/inbox")
    card = page.get_by_role("article")
    expect(card).to_contain_text("Publish")
    expect(card.get_by_role("button")).to_have_text(expected_buttons)
    expect(card.get_by_role("link")).to_have_count(1 if role == "viewer" else 0)

    for path in ("tasks", f"task/{run.id}", "goals", "spend", "sops", "sop/release", "queues"):
        page.goto(f"/#/{path}")
        expect(page.locator(f"main > [data-key^='{path}']")).to_be_visible()
        expect(page.locator("main").get_by_role("button")).to_have_count(0)
    expect(page.get_by_text("Your role cannot open this page")).to_be_visible()
    assert not denied_urls


def test_signed_out_tab_does_not_take_token_of_other_tab(console, server):
    viewer_tab = console.context.new_page()
    viewer_tab.goto(server.run_cli("console", "--read-only").strip())
    expect(viewer_tab.locator(".identity")).to_contain_text("viewer")
    get_button(viewer_tab, "Sign out").click()
    viewer_tab.reload()
    # The operator's tab offers its token to every tab, in response to this one's request.
    new_tab = console.context.new_page()
    new_tab.goto("/")
    expect(new_tab.locator(".identity")).to_contain_text("operator")
    expect(viewer_tab.get_by_role("heading", name="Sign in")).to_be_visible()
    assert viewer_tab.evaluate("() => sessionStorage.getItem('tasklease-token')") is None


def test_revocation_closes_dialog_and_is_explained_in_each_tab(console, client):
    second_tab = console.context.new_page()
    second_tab.goto("/")
    get_button(second_tab, "New task").click()
    expect(second_tab.get_by_role("dialog")).to_be_visible()
    client.call(pb.TokenRevokeRequest(name=console.locator(".identity bdi").inner_text()))
    for tab in (console, second_tab):
        expect(tab.locator("main").get_by_role("alert")).to_contain_text("was revoked")
    expect(second_tab.get_by_role("dialog")).to_be_hidden()


def test_stalled_server_is_not_shown_as_live(console, server, client):
    status = console.locator("#bar .status")
    expect(status).to_have_text("live")
    server.process.send_signal(signal.SIGSTOP)
    # After the request's own timeout, the status would be "reconnecting".
    expect(status).to_have_text("not responding")
    server.process.send_signal(signal.SIGCONT)
    client.create("After the stall")
    expect(console.get_by_role("row", name="After the stall")).to_be_visible()
    expect(status).to_have_text("live")
