import asyncio
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest
from support import wait_until

from tasklease import pb


def get_total_usage(client, task):
    return client.call(pb.UsageListRequest(root_id=task.id)).total


def get_blocker_reasons(task):
    return [blocker.reason for blocker in task.blockers]


def test_turn_reports_usage_and_verdict(client, start_worker):
    def run_turn(attempt):
        with attempt.model_call("small", max_tokens=500) as call:
            reserved = client.call(
                pb.GoalGetRequest(goal_id=attempt.task.root_id)
            ).goal.budget.reserved
            call.used(100, 50)
        attempt.verdict("complete")
        return reserved.tokens

    start_worker(run_turn)
    goal = client.wait(client.start_goal("Finish", limits=pb.Limits(tokens=1000)))
    assert get_blocker_reasons(goal) == [pb.PAUSE_REASON_COMPLETION_REVIEW]
    assert get_total_usage(client, goal) == pb.Amount(tokens=150, cost_micro_usd=200)
    assert [task.result for task in client.tasks(parent_id=goal.id)] == ["500"]


def test_model_call_exceeding_budget_is_not_made(client, start_worker):
    calls = []

    def run_turn(attempt):
        while True:
            with attempt.model_call("small", max_tokens=400) as call:
                calls.append(call)
                call.used(300, 0)

    start_worker(run_turn)
    goal = client.wait(client.start_goal("Spend", limits=pb.Limits(tokens=950)))
    assert get_blocker_reasons(goal) == [pb.PAUSE_REASON_BUDGET_EXHAUSTED]
    assert len(calls) == 2
    assert get_total_usage(client, goal).tokens == 600


def test_concurrent_model_calls_wait_for_reservations(client, start_worker):
    async def run_turn(attempt):
        active_calls = []

        async def call_model():
            async with attempt.model_call("small", max_tokens=600) as call:
                active_calls.append(call)
                await attempt.progress("calling")
                call.used(10, 0)
                assert active_calls == [call]
                active_calls.remove(call)

        await asyncio.gather(call_model(), call_model(), call_model())
        attempt.verdict("complete")
        return "done"

    start_worker(run_turn)
    goal = client.wait(client.start_goal("Share", limits=pb.Limits(tokens=1000)))
    assert get_blocker_reasons(goal) == [pb.PAUSE_REASON_COMPLETION_REVIEW]
    assert get_total_usage(client, goal).tokens == 30


def test_unknown_usage_is_charged_as_reservation(client, start_worker):
    def handler(attempt):
        with attempt.model_call("small", max_tokens=400, max_cost_usd=0.25):
            raise TimeoutError("the provider did not answer")

    start_worker(handler)
    task = client.wait(client.create())
    assert task.error.startswith("TimeoutError: the provider did not answer")
    usage = client.call(pb.UsageListRequest(root_id=task.id))
    assert usage.total == pb.Amount(tokens=400, cost_micro_usd=250_000)
    assert usage.estimated_calls == 1


def test_unknown_usage_without_reservation_is_recorded_as_unknown(client, start_worker):
    def handler(attempt):
        with attempt.model_call("small"):
            raise TimeoutError

    start_worker(handler)
    task = client.wait(client.create())
    [record] = client.call(pb.UsageListRequest(root_id=task.id)).records
    assert record.usage.accuracy == pb.USAGE_ACCURACY_UNKNOWN
    assert not record.usage.HasField("cost_micro_usd")


@pytest.mark.parametrize(("status_code", "expected_tokens"), [(400, 0), (529, 0), (504, 400)])
def test_rejected_call_costs_nothing(client, start_worker, status_code, expected_tokens):
    def handler(attempt):
        error = OSError("the provider returned an error")
        error.response = SimpleNamespace(status_code=status_code)
        with attempt.model_call("small", max_tokens=400):
            raise error

    start_worker(handler)
    task = client.create()
    [record] = wait_until(lambda: client.call(pb.UsageListRequest(root_id=task.id)).records)
    assert record.usage.input_tokens == expected_tokens


def test_summarize_usage_groups_and_filters(client, start_worker):
    def handler(attempt):
        with attempt.model_call("small") as call:
            call.used(attempt.json(), 0)

    start_worker(handler)
    for owner_key, token_count in [("ann", 1), ("bob", 2), ("ann", 4)]:
        client.run(token_count, owner_key=owner_key)
    an_hour_ago = datetime.now().astimezone() - timedelta(hours=1)
    summary = client.summarize_usage("owner", since=an_hour_ago)
    assert {group.key: group.totals.input_tokens for group in summary.groups} == {
        "ann": 5,
        "bob": 2,
    }
    assert summary.total.calls == 3
    assert not client.summarize_usage(until=an_hour_ago).groups


def test_task_limit_pauses_handler_until_it_is_raised(client, start_worker):
    def handler(attempt):
        with attempt.model_call("small", max_tokens=400) as call:
            call.used(300, 0)
        return "done"

    start_worker(handler)
    task = client.wait(client.create(limits=pb.Limits(tokens=100)))
    assert get_blocker_reasons(task) == [pb.PAUSE_REASON_BUDGET_EXHAUSTED]
    client.call(pb.UpdateLimitsRequest(task=pb.TaskRef(id=task.id), limits=pb.Limits(tokens=500)))
    assert client.wait(task).result == "done"
