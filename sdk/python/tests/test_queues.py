import pytest

from tasklease import RpcError, pb


def test_set_queue_replaces_settings(client):
    client.set_queue("limited", max_running=2, rate=(5, 1.5), max_queued_per_owner=1, fifo=True)
    queues = {queue.name: queue for queue in client.call(pb.StatsRequest()).queues}
    settings = queues["limited"].settings
    assert (settings.max_running, settings.fifo) == (2, True)
    assert (settings.rate.count, settings.rate.period.ToMilliseconds()) == (5, 1500)

    client.create("first", queue="limited")
    with pytest.raises(RpcError) as error:
        client.create("second", queue="limited")
    assert error.value.reason == "QUEUE_FULL"

    client.set_queue("limited")
    assert client.create("second", queue="limited").status == pb.TASK_STATUS_QUEUED
