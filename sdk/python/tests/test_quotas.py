import asyncio

import pytest
from support import wait_until

from tasklease import RpcError, pb


def test_quota_is_set_listed_and_deleted(client):
    quota = client.set_quota("team", "week", owner_key="acme:*", per_owner=True, cost_usd=0.5)
    assert (quota.period, quota.cost_micro_usd) == (pb.QUOTA_PERIOD_WEEK, 500_000)
    assert not quota.HasField("tokens")
    assert list(client.quotas(owner_key="acme:ann")) == [quota]
    assert list(client.quotas(owner_key="bob")) == []
    client.delete_quota("team")
    with pytest.raises(RpcError, match="no quota is named"):
        client.delete_quota("team")


def test_model_call_waits_for_minute_quota(client, start_worker):
    calls = []

    async def handler(attempt):
        async def call_model():
            async with attempt.model_call("small") as call:
                calls.append(call)
                call.used(1, 1)
            await attempt.progress("called")

        await asyncio.gather(call_model(), call_model())

    client.set_quota("rate", "minute", calls=1)
    start_worker(handler)
    task = client.create()
    wait_until(lambda: client.get(task).progress_summary)
    assert len(calls) == 1
    client.set_quota("rate", "minute", calls=2)
    ended = client.wait(task)
    assert (ended.status, ended.attempt, len(calls)) == (pb.TASK_STATUS_SUCCEEDED, 1, 2)


def test_exhausted_quota_pauses_task_until_deleted(client, start_worker):
    def handler(attempt):
        with attempt.model_call("small", max_tokens=400) as call:
            call.used(300, 0)
        return "done"

    client.set_quota("monthly", "month", tokens=100)
    start_worker(handler)
    task = client.create()
    wait_until(lambda: client.get(task).blockers)
    assert client.get(task).blockers[0].reason == pb.PAUSE_REASON_QUOTA_EXHAUSTED
    assert [quota.usage.calls for quota in client.quotas()] == [0]
    client.delete_quota("monthly")
    assert client.result(task) == "done"
