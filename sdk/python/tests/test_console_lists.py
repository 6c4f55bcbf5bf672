"""Tests the console's search, filters, bulk actions, labels and start forms."""

from console_support import (
    claim_task,
    expect_toast,
    finalize_task,
    get_button,
    get_panel,
    open_page,
    report_usage,
    start_task,
    submit_dialog,
)
from playwright.sync_api import expect

from tasklease import pb

PHONE_VIEWPORT = {"width": 360, "height": 740}


def create_failed_task(client, error):
    task = client.create("x")
    finalize_task(client, start_task(client, task), pb.TASK_STATUS_FAILED, error=error)
    return task


def get_open_task_id(page, title):
    expect(page.get_by_role("heading", name=title, exact=True)).to_be_visible()
    expect(get_panel(page, "Timeline")).to_be_visible()
    return page.url.rpartition("/")[2]


def test_search_finds_name_and_run_id_and_is_cleared(console, client):
    client.create("Summarize the report\nin French")
    client.create("x", label="Nightly build", run_id="date=2030-01-31")
    client.create_many(range(600))
    rows = console.locator("tbody .row-link")
    search_box = console.get_by_label("Find")
    for text, expected_name in [
        ("summarize the report", "Summarize the report"),
        ("date=2030-01-31", "Nightly build"),
        ("Nightly", "Nightly build"),
    ]:
        search_box.fill(text)
        search_box.press("Enter")
        expect(rows).to_have_text([expected_name])
        search_box.fill("")
        expect(rows).to_have_count(50)


def test_time_filters_select_by_creation_time(console, client):
    create_time = client.create("x").create_time.ToSeconds()
    console.clock.set_fixed_time(create_time + 7200)
    for label, age, expected_row_count in [
        ("since", "1h", 0),
        ("since", "8h", 1),
        ("until", "8h", 0),
        ("until", "1h", 1),
    ]:
        console.get_by_label(label).select_option(age)
        expect(console.locator("tbody tr" if expected_row_count else ".empty a")).to_have_count(1)


def test_bulk_retry_counts_error_matches_before_it_retries(console, client):
    tasks = [create_failed_task(client, error) for error in ("HTTP 529", "http 529", "disk full")]
    console.get_by_label("Error contains").fill("529")
    console.keyboard.press("Enter")
    expect(console.locator("tbody tr")).to_have_count(2)
    get_button(console, "Retry matching").click()
    expect(console.get_by_role("heading", name="Retry 2 tasks?")).to_be_visible()
    assert client.get(tasks[0]).status == pb.TASK_STATUS_FAILED
    submit_dialog(console, "Retry 2 tasks", {})
    expect_toast(console, "Retried 2 tasks.")
    expected_statuses = [pb.TASK_STATUS_QUEUED, pb.TASK_STATUS_QUEUED, pb.TASK_STATUS_FAILED]
    assert [client.get(task).status for task in tasks] == expected_statuses


def test_bulk_cancel_covers_every_page_but_no_later_task(console, client):
    other_task = client.create("x", queue="other")
    client.create_many(range(60))
    expect(console.locator("tbody tr")).to_have_count(50)
    expect(get_button(console, "Cancel matching")).to_be_hidden()
    console.goto("/#/tasks?queue=default")
    get_button(console, "Cancel matching").click()
    expect(console.get_by_role("heading", name="Cancel 60 tasks?")).to_be_visible()
    later_task = client.create("y")
    submit_dialog(console, "Cancel 60 tasks", {"Reason": "wrong input"})
    expect_toast(console, "Cancel requested for 60 tasks.")
    for task in (other_task, later_task):
        assert client.get(task).status == pb.TASK_STATUS_QUEUED


def test_forms_start_task_and_goal(console, client):
    get_button(console, "New task").click()
    submit_dialog(console, "Start", {"Input": "Translate\nthis", "Queue": "text", "Cost": "$2"})
    spec = client.get(get_open_task_id(console, "Translate")).spec
    assert spec.input == "Translate\nthis"
    assert spec.queue == "text"
    assert spec.limits == pb.Limits(cost_micro_usd=2_000_000)

    console.goto("/#/goals")
    get_button(console, "New goal").click()
    submit_dialog(console, "Start", {"Objective": "Fix the build", "Agent": "absent", "Turn": "3"})
    expect(console.get_by_role("dialog").get_by_role("alert")).to_contain_text("absent")
    submit_dialog(console, "Start", {"Agent": ""})
    goal_id = get_open_task_id(console, "Fix the build")
    assert client.call(pb.GoalGetRequest(goal_id=goal_id)).goal.budget.limits.turns == 3


def test_sop_page_shows_definition_and_starts_run(console, client):
    client.create("x", label="release", labels={"sop": "release"})
    console.get_by_role("link", name="SOPs").click()
    expect(console.get_by_role("row", name="release")).to_contain_text("Ships a release")
    console.get_by_role("link", name="release").click()
    expect(get_panel(console, "Steps")).to_contain_text("Publish the release.")
    expect(get_panel(console, "Runs")).to_contain_text("No runs yet.")
    get_button(console, "Run").click()
    submit_dialog(console, "Start", {"Payload": "version 2"})
    run_id = get_open_task_id(console, "release")
    assert client.get(run_id).spec.input == "version 2"
    console.go_back()
    expect(get_panel(console, "Runs").get_by_role("row", name=run_id)).to_contain_text("paused")


def test_sops_page_lists_problems(console, server):
    (server.directory / "sops/release/SOP.toml").write_text("[sop")
    server.kill()
    server.start()
    console.goto("/#/sops")
    expect(get_panel(console, "Problems")).to_contain_text("SOP.toml")


def test_blocked_outcome_is_not_shown_as_succeeded(console, client):
    schedule = pb.Schedule(name="deploy", expression="* * * * * *", task=pb.TaskSpec(input="x"))
    client.call(pb.ScheduleSetRequest(schedule=schedule))
    lease = claim_task(client)
    client.call(pb.SchedulePauseRequest(name="deploy", paused=True))
    finalize_task(client, lease.token, outcome=pb.OUTCOME_BLOCKED)
    for path in ("tasks", "schedule/deploy"):
        console.goto(f"/#/{path}")
        expect(console.locator(f"main > [data-key^='{path}']")).to_be_visible()
        expect(console.get_by_role("row", name=lease.task.id)).to_contain_text("blocked")
    console.get_by_role("link", name=lease.task.id).click()
    expect(get_panel(console, "Timeline")).to_contain_text("blocked")
    expect(console.locator("main")).not_to_contain_text("succeeded")


def test_schedule_shows_next_time_in_its_zone_and_locally(browser, server, client):
    schedule = pb.Schedule(
        name="yearly", expression="0 3 2 1 *", time_zone="Asia/Tokyo", task=pb.TaskSpec(input="x")
    )
    client.call(pb.ScheduleSetRequest(schedule=schedule))
    with open_page(browser, f"http://{server.address}", timezone_id="Europe/Berlin") as page:
        page.goto(f"/#token={server.token}")
        page.goto("/#/schedule/yearly")
        expect(get_panel(page, "Details")).to_contain_text("-01-02 03:00:00 Asia/Tokyo")
        expect(page.locator("dt:text-is('Next, local') + dd")).to_contain_text("-01-01 19:00:00")


def test_controls_and_spend_fit_phone_width(console, client):
    client.start_goal("Fix the build", limits=pb.Limits(cost_micro_usd=1_000_000))
    lease = claim_task(client)
    report_usage(client, lease.token, model="small", cost_micro_usd=1_250_000)
    console.set_viewport_size(PHONE_VIEWPORT)
    for path, element in [
        ("tasks", console.get_by_role("link", name="failed")),
        ("inbox", get_button(console, "Cancel")),
        ("goals", console.get_by_text("$1.25 of $1.00")),
        ("spend", console.get_by_role("cell", name="$1.25")),
        ("sops", console.get_by_role("link", name="SOPs")),
    ]:
        console.goto(f"/#/{path}")
        expect(element).to_be_in_viewport(ratio=1)
        scroll_width = console.evaluate("() => document.documentElement.scrollWidth")
        assert scroll_width == PHONE_VIEWPORT["width"], path
