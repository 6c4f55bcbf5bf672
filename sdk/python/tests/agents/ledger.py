"""Reads what the server recorded, and compares it with what the scripted model served."""

import pytest

from tasklease import pb


def list_children(client, task_id):
    return client.call(pb.ListRequest(filter={"parent_id": task_id})).tasks


def wait_for_task(client, task_id):
    return client.call(pb.WaitRequest(task={"id": task_id}, wait={"seconds": 60})).task


def list_output(client, task_id):
    """Omits stderr, which has the agent's own log."""
    records = client.call(pb.ListOutputRequest(task={"id": task_id})).records
    return [record for record in records if record.channel != pb.OUTPUT_CHANNEL_STDERR]


def list_usage_records(client):
    return [record.usage for record in client.call(pb.UsageListRequest()).records]


def assert_served_near_limit(client, model, field_name, limit):
    served = model.sum_usage()
    ledger_total = client.call(pb.UsageListRequest()).total
    assert 0.75 * limit <= getattr(served, field_name) <= 1.02 * limit
    assert ledger_total.tokens == pytest.approx(served.tokens, rel=0.01)
    assert ledger_total.cost_micro_usd == pytest.approx(served.cost_micro_usd, rel=0.01)
