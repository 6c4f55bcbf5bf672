"""Tests the console's Spend page."""

import pytest
from console_support import (
    claim_task,
    expect_toast,
    get_button,
    get_panel,
    report_usage,
    start_task,
    submit_dialog,
)
from playwright.sync_api import expect

from tasklease import pb


def record_call(client, owner_key, agent_id="default", **usage):
    task = client.create("x", owner_key=owner_key, agent_id=agent_id)
    report_usage(client, start_task(client, task), input_tokens=10, **usage)


def test_cost_is_grouped_and_marks_unknown_and_estimated_usage(console, client):
    estimated = pb.USAGE_ACCURACY_ESTIMATED
    record_call(client, "ann", model="large", cost_micro_usd=3_000_000)
    record_call(client, "bob", "plain", model="small", cost_micro_usd=1_000_000, accuracy=estimated)
    record_call(client, "cy", "plain", model="unpriced")
    console.get_by_role("link", name="spend").click()
    panel = get_panel(console, "Cost")
    expect(panel.locator(".total")).to_have_text("at least about $4.00")
    expect(panel.locator(".marker")).to_have_text(["~?"])
    heights = [panel.locator(f"rect.series-{index}").bounding_box()["height"] for index in (0, 1)]
    assert heights[0] / heights[1] == pytest.approx(3, abs=0.1)
    for link_name, expected_keys, expected_costs in [
        ("24 hours", ["ann", "bob", "cy"], ["$3.00", "about $1.00", "unknown"]),
        ("Agent", ["default", "plain"], ["$3.00", "at least about $1.00"]),
        ("Model", ["large", "small", "unpriced"], ["$3.00", "about $1.00", "unknown"]),
    ]:
        console.get_by_role("link", name=link_name).click()
        expect(panel.locator("td:first-child")).to_have_text(expected_keys)
        expect(panel.locator("td:last-child")).to_have_text(expected_costs)


def test_goal_with_unpriced_usage_has_unknown_cost(console, client):
    client.start_goal("Fix the build")
    lease = claim_task(client)
    report_usage(client, lease.token, model="unpriced", input_tokens=10)
    console.goto("/#/goals")
    row = console.get_by_role("row", name="Fix the build")
    expect(row).to_contain_text("unknown")
    expect(row).not_to_contain_text("$0.00")


def test_quota_is_created_edited_and_deleted(console, client):
    record_call(client, "acme:ann", model="small", cost_micro_usd=1_500_000)
    console.goto("/#/spend")
    get_button(console, "New quota").click()
    console.get_by_label("Period").select_option("month")
    submit_dialog(console, "Save", {"Name": "acme", "Owner": "acme:*", "Cost": "5"})
    expect_toast(console, "cost $5.00")
    card = console.get_by_role("article", name="Quota acme")
    expect(card).to_contain_text("$1.50 of $5.00")

    get_button(console, "New quota").click()
    submit_dialog(console, "Save", {"Name": "acme", "Cost": "1"})
    expect(console.get_by_role("alert")).to_contain_text("already exists")
    get_button(console, "Back").click()

    get_button(card, "Edit").click()
    console.get_by_label("separately").check()
    submit_dialog(console, "Save", {"Token": "2M"})
    expect(card).to_contain_text("limit 2M per owner")
    [quota] = client.call(pb.ListQuotasRequest()).quotas
    assert quota.owner_key == "acme:*"
    assert quota.period == pb.QUOTA_PERIOD_MONTH
    assert quota.cost_micro_usd == 5_000_000

    get_button(card, "Delete").click()
    submit_dialog(console, "Delete quota", {})
    expect(card).to_be_hidden()
    assert not client.call(pb.ListQuotasRequest()).quotas
