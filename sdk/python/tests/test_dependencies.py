from datetime import datetime, timedelta

import pytest
from support import TEST_TIMEOUT

from tasklease import Fatal, pb


def test_handler_receives_complete_dependency_results(client, start_worker):
    def handler(attempt):
        if attempt.input:
            return attempt.input * (600 << 10)
        return [f"{result[0]}{len(result) >> 10}" for result in attempt.dependency_results()]

    first = client.create("a")
    second = client.create("b")
    join = client.create(depends_on=[first, second.id])
    assert join.waiting_for == pb.WAITING_FOR_DEPENDENCIES
    start_worker(handler)
    assert client.result(join, TEST_TIMEOUT) == '["a600", "b600"]'


def test_depends_on_rejects_single_string(client):
    with pytest.raises(TypeError, match="depends_on must be a list"):
        client.create(depends_on=client.create().id)


def test_retry_many_restarts_matches_and_their_dependents(client, start_worker):
    def handler(attempt):
        if attempt.input and attempt.task.attempt == 1:
            raise Fatal(attempt.input)
        return "done"

    overloaded = client.create("overloaded")
    invalid = client.create("invalid")
    dependent = client.create(depends_on=[overloaded])
    start_worker(handler)
    assert client.wait(dependent).status == pb.TASK_STATUS_CANCELLED
    assert client.wait(invalid).status == pb.TASK_STATUS_FAILED

    hour_ago = datetime.now() - timedelta(hours=1)
    assert list(client.tasks(until=hour_ago)) == []
    assert client.retry_many(since=hour_ago, dry_run=True).retried == 2
    assert client.retry_many(since=hour_ago, error="overloaded").retried == 1
    assert client.result(dependent, TEST_TIMEOUT) == "done"
    assert client.get(invalid).status == pb.TASK_STATUS_FAILED


def test_second_goal_waits_for_concurrency_key(client):
    options = {"labels": {"team": "web"}, "priority": 2, "concurrency": pb.Concurrency(key="repo")}
    first = client.start_goal("first", **options)
    second = client.start_goal("second", **options)
    assert first.spec.priority == 2
    assert second.waiting_for == pb.WAITING_FOR_CONCURRENCY
    assert [goal.id for goal in client.tasks(labels={"team": "web"})] == [second.id, first.id]
