"""Tests the console's sign-in, lists and inbox in Chromium."""

import pytest
from console_support import HTML, finalize_task, pause_with_question, start_task
from playwright.sync_api import expect
from support import TEST_TIMEOUT

from tasklease import pb


def test_link_signs_in_with_expiring_revocable_token(console, client):
    assert "token" not in console.url
    credentials = client.call(pb.TokenListRequest()).credentials
    [credential] = [
        credential for credential in credentials if credential.name.startswith("console-")
    ]
    assert credential.HasField("expire_time")
    second_tab = console.context.new_page()
    second_tab.goto("/#/goals")
    expect(second_tab.get_by_text("No goals yet")).to_be_visible()
    client.call(pb.TokenRevokeRequest(name=credential.name))
    expect(console.get_by_role("heading", name="Sign in")).to_be_visible()


def test_sign_in_accepts_valid_token_and_rejects_invalid_token(page, server):
    policy = page.goto("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    for token, expected_text in [("wrong", "That token is wrong"), (server.token, "No tasks yet")]:
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text(expected_text)).to_be_visible()


def test_task_view_updates_across_server_restart(console, server, client):
    task = client.create("x", label="Summarize the report")
    row = console.get_by_role("row", name="Summarize the report")
    expect(row).to_contain_text("queued")
    token = start_task(client, task)
    client.call(pb.ProgressRequest(lease_token=token, summary="on page 3"))
    expect(row).to_contain_text("on page 3")
    row.get_by_role("link").click()
    expect(console.get_by_role("region", name="Timeline")).to_contain_text("on page 3")
    server.kill()
    expect(console.get_by_text("reconnecting")).to_be_visible()
    server.start()
    client.get(task)
    finalize_task(client, token, result="All is well.")
    expect(console.get_by_role("region", name="Result")).to_contain_text("All is well.")


def test_inbox_approves_and_denies_gates(console, client, start_worker):
    start_worker(lambda attempt: "published")
    console.get_by_role("link", name="inbox").click()
    approved = client.call(pb.SopRunRequest(name="release")).task
    console.get_by_role("button", name="Approve").click()
    assert client.result(approved, TEST_TIMEOUT) == "published"
    expect(console.get_by_text("Nothing needs you")).to_be_visible()

    denied = client.call(pb.SopRunRequest(name="release")).task
    console.get_by_role("button", name="Deny").click()
    console.get_by_label("Reason").fill("not on a Friday")
    console.keyboard.press("Enter")
    expect(console.get_by_text("Denied.")).to_be_visible()
    assert "not on a Friday" in client.get(denied).cancel_reason


def test_approver_starts_in_inbox_and_approves_gate(page, client, create_token):
    run = client.call(pb.SopRunRequest(name="release")).task
    page.goto(f"/#token={create_token(pb.ROLE_APPROVER)}")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    assert client.get(run).status == pb.TASK_STATUS_RUNNING


def test_queue_resume_warns_when_agent_is_disabled(console, server, client):
    client.create("x", queue="retired")
    with (server.directory / "tasklease.toml").open("a") as config:
        config.write("\n[agents.retired]\nenabled = false\n")
    server.run_cli("reload")
    console.goto("/#/queues")
    console.get_by_role("row", name="retired").get_by_role("button", name="Resume").click()
    expect(console.get_by_text("It still hands out nothing")).to_be_visible()


def test_html_is_rendered_as_text(console, client):
    task = client.create(
        HTML, label=HTML, queue=HTML, run_id=HTML, owner_key=HTML, labels={HTML: HTML}
    )
    child = client.create(HTML, parent_id=task.id)
    pause_with_question(client, child, HTML)
    token = start_task(client, task)
    client.call(pb.ProgressRequest(lease_token=token, summary=HTML, checkpoint=HTML))
    finalize_task(client, token, result=HTML)

    for section in ("tasks", "queues", "inbox", f"task/{task.id}"):
        console.goto(f"/#/{section}")
        expect(console.locator(f"main > [data-key^='{section}']")).to_contain_text(HTML)
        expect(console.locator("main :is(img, script, marquee)")).to_have_count(0)
    for name in ("Input", "Result", "Checkpoint", "Tree", "Timeline", "Details"):
        expect(console.get_by_role("region", name=name, exact=True)).to_contain_text(HTML)


def test_keyboard_answer_survives_refresh(console, client):
    task = client.create("x", label="Migrate")
    pause_with_question(client, task, "Which database?")
    console.keyboard.press("5")
    expect(console.get_by_text("Which database?")).to_be_visible()
    for key in ("j", "Tab"):
        console.keyboard.press(key)
    console.keyboard.type("Post")
    other = client.create("y")
    pause_with_question(client, other, "Which region?")
    expect(console.get_by_text("Which region?")).to_be_visible()
    console.keyboard.type("gres")
    console.keyboard.press("Control+Enter")
    expect(console.get_by_text("Which database?")).to_be_hidden()
    assert client.get(task).resume_input == "Postgres"

    console.get_by_role("button", name="Cancel").click()
    console.get_by_role("button", name="Cancel task").click()
    expect(console.get_by_text("Nothing needs you")).to_be_visible()
    assert client.get(other).status == pb.TASK_STATUS_CANCELLED


def test_task_list_filters_searches_and_paginates(console, client):
    expected_task = client.cancel(client.create("needle", queue="rare", labels={"team": "red"}))
    client.create_many(range(60))
    rows = console.locator("tbody tr")
    console.get_by_role("link", name="Next page").click()
    expect(rows).to_have_count(11)

    def submit_search(text):
        console.keyboard.press("/")
        console.keyboard.type(f"{text}\n")

    for apply_filter in (
        lambda: console.get_by_role("link", name="cancelled").click(),
        lambda: submit_search("team=red"),
        lambda: submit_search(expected_task.id),
        lambda: console.get_by_label("kind").select_option("GOAL"),
    ):
        console.keyboard.press("Escape")
        console.keyboard.press("1")
        expect(rows).to_have_count(50)
        apply_filter()
        expect(rows).to_have_count(0 if "kind" in console.url else 1)


def test_goal_view_shows_usage_against_limit(console, client):
    client.start_goal("Fix the build", limits=pb.Limits(tokens=10_000))
    [lease] = client.call(pb.ClaimRequest(wait={"seconds": 60})).leases
    usage = pb.Usage(call_id="1", model="small", input_tokens=2500)
    client.call(pb.UsageReportRequest(lease_token=lease.token, usage=[usage]))
    console.goto("/#/goals")
    expect(console.get_by_role("row", name="Fix the build")).to_contain_text("2.5K of 10K")
    console.get_by_role("link", name="Fix the build").click()
    chart = console.get_by_role("img", name="Tokens over time")
    axis = chart.locator(".grid").first.bounding_box()
    limit = chart.locator("line.limit").first.bounding_box()
    line = chart.locator(".area").first.bounding_box()
    assert line["height"] / (axis["y"] - limit["y"]) == pytest.approx(0.25, abs=0.01)


def test_goal_view_marks_unknown_and_estimated_usage(console, client):
    client.start_goal("Fix the build")
    [lease] = client.call(pb.ClaimRequest(wait={"seconds": 60})).leases
    usage = [
        pb.Usage(accuracy=pb.USAGE_ACCURACY_UNKNOWN),
        pb.Usage(accuracy=pb.USAGE_ACCURACY_ESTIMATED, input_tokens=2500),
    ]
    client.call(pb.UsageReportRequest(lease_token=lease.token, usage=usage))
    console.goto("/#/goals")
    row = console.get_by_role("row", name="Fix the build")
    expect(row).to_contain_text("at least about 2.5K")
    expect(row).to_contain_text("unknown")
    console.get_by_role("link", name="Fix the build").click()
    expect(console.get_by_text("Calls whose usage is an estimate: 1.")).to_be_visible()


def test_inbox_raises_goal_limit_and_accepts_completion(console, client, start_worker):
    def run_turn(attempt):
        with attempt.model_call("small", max_cost_usd=0.5) as call:
            call.used(10, 10, cost_usd=0.5)
        attempt.verdict("complete")
        return "The build is green."

    start_worker(run_turn)
    goal = client.start_goal(
        "Fix the build", limits=pb.Limits(tokens=900, cost_micro_usd=250_000, turns=7)
    )
    console.goto("/#/inbox")
    console.get_by_role("button", name="Change limits").click()
    expect(console.get_by_label("Cost")).to_have_value("$0.25")
    console.get_by_label("Cost").fill("1.10")
    console.get_by_label("Token limit").fill("")
    console.get_by_role("button", name="Save").click()
    expect(console.get_by_label("The last turn")).to_have_text("The build is green.")
    console.get_by_role("button", name="Accept as complete").click()
    assert client.result(goal, TEST_TIMEOUT) == "The build is green."
    limits = client.call(pb.GoalGetRequest(goal_id=goal.id)).goal.budget.limits
    assert limits == pb.Limits(cost_micro_usd=1_100_000, turns=7)


def test_schedule_pause_is_not_offered_with_read_only_link(page, server, client):
    schedule = pb.Schedule(
        name="nightly/a b+c", expression="0 3 1 1 *", task=pb.TaskSpec(input="x")
    )
    client.call(pb.ScheduleSetRequest(schedule=schedule))
    pause_button = page.get_by_role("button", name="Pause")
    for options, role, expected_button_count in [
        (["--read-only"], "viewer", 0),
        ([], "operator", 1),
    ]:
        page.goto(server.run_cli("console", *options).strip())
        expect(page.locator(".identity")).to_contain_text(role)
        page.get_by_role("link", name="schedules").click()
        page.get_by_role("link", name=schedule.name).click()
        expect(page.get_by_role("heading", name=schedule.name)).to_be_visible()
        expect(pause_button).to_have_count(expected_button_count)
    pause_button.click()
    expect(page.get_by_text("The schedule is paused.")).to_be_visible()
    assert client.call(pb.ScheduleGetRequest(name=schedule.name)).schedule.paused
