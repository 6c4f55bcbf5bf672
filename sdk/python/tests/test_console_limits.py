"""Tests how the console parses amounts and changes limits."""

import subprocess

from console_support import (
    claim_task,
    expect_toast,
    finalize_task,
    get_button,
    get_panel,
    report_usage,
    start_task,
    submit_dialog,
)
from playwright.sync_api import expect

from tasklease import pb

AMOUNTS_BY_FLAG = {
    "--cost": [
        *["12,50", "0,500", "1234,567", "0.0000001", "€20", "1e3", "-1", "$", "99999999999999"],
        *["1,250", "$0.29", "20$", ".000001", "1,000 USD", "9223372036854.775807"],
    ],
    "--tokens": ["500k", "1.5M", "2b", "250,000", "1_000", "250.000", "1.5", "1,50", "2MB", "k"],
}


def exhaust_goal(client):
    goal = client.start_goal("Fix the build", limits=pb.Limits(tokens=100))
    lease = claim_task(client)
    finalize_task(client, lease.token, usage=[pb.Usage(model="small", input_tokens=500)])
    return goal


def test_amounts_are_parsed_as_in_cli(console, server, client):
    task = client.create("x")
    console.goto(f"/#/task/{task.id}")
    get_button(console, "Change limits").click()
    for flag, texts in AMOUNTS_BY_FLAG.items():
        field = console.locator(".field", has_text="Cost" if flag == "--cost" else "Token")
        for text in texts:
            field.get_by_role("textbox").fill(text)
            try:
                server.run_cli("task", "update", task.id, f"{flag}={text}")
            except subprocess.CalledProcessError:
                expect(field.locator("input:invalid"), text).to_be_visible()
                continue
            limits = client.get(task).spec.limits
            dollars, micros = divmod(limits.cost_micro_usd, 10**6)
            cost = f"${dollars:,}.{f'{micros:06}'.rstrip('0'):0<2}"
            expected = cost if flag == "--cost" else f"{limits.tokens:,}"
            expect(field.locator("output"), text).to_have_text(f"= {expected}")


def test_decimal_comma_is_rejected_and_confirmation_shows_saved_limits(console, client):
    task = client.create("x")
    console.goto(f"/#/task/{task.id}")
    get_button(console, "Change limits").click()
    submit_dialog(console, "Save", {"Cost": "12,50", "Token": "500k"})
    expect(console.get_by_role("dialog")).to_contain_text("Expected US dollars")
    assert not client.get(task).spec.HasField("limits")
    submit_dialog(console, "Save", {"Cost": "12.50"})
    expect_toast(console, "cost $12.50; tokens 500,000")
    assert client.get(task).spec.limits == pb.Limits(cost_micro_usd=12_500_000, tokens=500_000)


def test_note_reaches_next_turn_when_limit_is_raised(console, client):
    console.goto(f"/#/task/{exhaust_goal(client).id}")
    console.get_by_label("A note").fill("Skip the flaky test.")
    get_button(console, "Change limits").click()
    submit_dialog(console, "Save", {"Token": "10k"})
    assert "Skip the flaky test." in claim_task(client).task.spec.input


def test_message_names_changed_limit_that_is_still_reached(console, client):
    goal = exhaust_goal(client)
    task = client.create("x", limits=pb.Limits(tokens=100))
    token = start_task(client, task)
    report_usage(client, token, model="small", input_tokens=500)
    finalize_task(client, token, pb.TASK_STATUS_CANCELLED)
    for limited_task in (goal, task):
        console.goto(f"/#/task/{limited_task.id}")
        card = console.get_by_role("article", name=limited_task.id)
        expect(card).to_contain_text("limit of 100")
        get_button(card, "Change limits").click()
        submit_dialog(console, "Save", {"Token": "200"})
        expect(card).to_contain_text("limit of 200")


def test_card_of_child_raises_limit_of_parent(console, client):
    parent = client.create("x", limits=pb.Limits(tokens=100))
    start_task(client, parent)
    child = client.create("y", parent_id=parent.id)
    token = start_task(client, child)
    report_usage(client, token, model="small", input_tokens=500)
    finalize_task(client, token, pb.TASK_STATUS_CANCELLED)
    console.goto(f"/#/task/{child.id}")
    expect(get_panel(console, "Spend")).to_contain_text("500 of 100")
    get_button(console.get_by_role("article"), "Change limits").click()
    submit_dialog(console, "Save", {"Token": "1k"})
    expect(get_panel(console, "Spend")).to_contain_text("500 of 1K")
    assert client.get(parent).spec.limits.tokens == 1000


def test_queue_limits_are_saved_and_kept_by_later_edit(console, client):
    client.create("x", queue="build")
    console.goto("/#/queues")
    row = console.get_by_role("row", name="build")
    get_button(row, "Limits").click()
    submit_dialog(console, "Save", {"running": "2", "starts": "10", "in seconds": "1.5"})
    expect(row).to_contain_text("2 running, 10 starts per 1.5")
    get_button(row, "Limits").click()
    console.get_by_label("oldest first").check()
    submit_dialog(console, "Save", {"running": ""})
    expect(row).to_contain_text("FIFO")
    [queue] = client.call(pb.StatsRequest()).queues
    rate = {"count": 10, "period": {"seconds": 1, "nanos": 500_000_000}}
    assert queue.settings == pb.QueueSettings(rate=rate, fifo=True)
