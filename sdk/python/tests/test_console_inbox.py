"""Tests that the inbox acts on the intended request, and keeps drafts."""

import json

from console_support import expect_toast, get_button, pause_with_question, start_task
from playwright.sync_api import expect

from tasklease import pb


def open_gate(client, prompt):
    blocker = pb.Blocker(reason=pb.PAUSE_REASON_APPROVAL, message=prompt)
    client.call(
        pb.PauseRequest(lease_token=start_task(client, client.create("x")), blocker=blocker)
    )


def list_gates(client):
    return client.call(pb.SopPendingRequest()).gates


def wait_for_enabled_buttons(page):
    page.wait_for_function("() => document.getAnimations().length === 0")


def test_double_click_answers_one_question(console, client):
    tasks = [client.create("x") for _ in range(2)]
    for task in tasks:
        pause_with_question(client, task, "Continue?")
    console.goto("/#/inbox")
    for index in range(len(tasks)):
        console.get_by_label("Your answer").nth(index).fill("yes")
    get_button(console, "Answer").first.click()
    expect(console.get_by_role("article")).to_have_count(1)
    wait_for_enabled_buttons(console)
    expect(console.locator("button:hover")).to_have_text("Answer")
    requests = []
    console.on("request", lambda request: requests.append(request.url))
    console.mouse.down(click_count=2)
    with console.expect_response("**/GetCredential"):
        console.mouse.up(click_count=2)
    assert not any(url.endswith("/Resume") for url in requests)
    statuses = [client.get(task).status for task in tasks]
    assert statuses == [pb.TASK_STATUS_QUEUED, pb.TASK_STATUS_PAUSED]


def test_click_does_not_approve_gate_that_moved_under_pointer(console, client):
    for prompt in ("Fix a typo?", "Drop the database?"):
        open_gate(client, prompt)
    console.goto("/#/inbox")
    get_button(console, "Approve").first.hover()
    gate_id = list_gates(client)[0].id
    client.call(pb.SopDecideRequest(gate_id=gate_id, decision=pb.DECISION_APPROVE))
    expect(console.get_by_text("Fix a typo?")).to_be_hidden()
    wait_for_enabled_buttons(console)
    console.mouse.down()
    console.mouse.up()
    expect_toast(console, "A different request moved under the pointer")
    assert [gate.prompt for gate in list_gates(client)] == ["Drop the database?"]
    get_button(console, "Approve").click()
    expect(console.get_by_text("Nothing needs you")).to_be_visible()


def test_card_that_appears_ignores_pointer_briefly(console, client):
    console.goto("/#/inbox")
    expect(console.get_by_text("Nothing needs you")).to_be_visible()
    console.evaluate(
        """() => new MutationObserver(() => {
          const button = document.querySelector(".request button");
          window.firstPointerEvents ??= button && getComputedStyle(button).pointerEvents;
        }).observe(document.body, { childList: true, subtree: true })"""
    )
    open_gate(client, "Deploy?")
    expect(console.get_by_text("Deploy?")).to_be_visible()
    assert console.evaluate("() => window.firstPointerEvents") == "none"


def test_draft_survives_navigation_and_new_link(console, server, client):
    task = client.create("x", label="Migrate")
    pause_with_question(client, task, "Which database?")
    console.goto("/#/inbox")
    console.get_by_label("Your answer").fill("Postgres")
    console.get_by_role("link", name="Migrate").click()
    expect(console.get_by_role("heading", name="Migrate")).to_be_visible()
    expect(console.get_by_label("Your answer")).to_have_value("Postgres")

    name = console.locator(".identity bdi").inner_text()
    client.call(pb.TokenRevokeRequest(name=name))
    expect(console.get_by_role("heading", name="Sign in")).to_be_visible()
    new_tab = console.context.new_page()
    new_tab.goto(server.run_cli("console").strip())
    new_tab.get_by_role("link", name="inbox").click()
    get_button(new_tab, "Answer").click()
    expect(new_tab.get_by_text("Nothing needs you")).to_be_visible()
    assert client.get(task).resume_input == "Postgres"

    pause_with_question(client, task, "Which database?")
    expect(new_tab.get_by_label("Your answer")).to_have_value("")


def test_inbox_is_paged_oldest_first(console, client):
    for index in range(52):
        pause_with_question(client, client.create("x"), f"Question {index}?")
    console.goto("/#/inbox")
    messages = console.locator(".request .message")
    expect(messages).to_have_text([f"Question {index}?" for index in range(50)])
    expect(console.locator(".badge")).to_have_text("50+")
    console.get_by_role("link", name="Next page").click()
    expect(messages).to_have_text(["Question 50?", "Question 51?"])


def test_gate_shows_multi_line_json_string_as_text(console, client):
    draft = 'Dear "all",\n\nVersion 2 is out.'
    payload = json.dumps({"draft": draft, "id": 2**63 - 1})
    client.call(pb.SopRunRequest(name="release", payload=payload))
    console.goto("/#/inbox")
    assert console.locator(".request .decoded").inner_text() == draft
    expect(console.get_by_role("article")).to_contain_text(str(2**63 - 1))
