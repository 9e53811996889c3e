"""A stage that asks for a resource runs where it is offered, or else anywhere."""

import distributed
from dask.task_spec import Task

from flows.clusters.cluster import DaskWorkers
from flows.engine.workers import Graph
from tests.clusters import eventually

ON_LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}


def test_a_resource_is_used_once_a_worker_offers_it():
    class Workers(DaskWorkers):
        def connect(self):
            return client

    def worker_of(key):
        task = Task(key, lambda: distributed.get_worker().name)
        return workers.submit(Graph({key: task}, key, {key: {"GPU": 1}})).result(60)

    with (
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=4, processes=False, **ON_LOOPBACK
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        workers = Workers()
        assert worker_of(("early", 0)) == 0
        cluster.new_spec["options"]["resources"] = {"GPU": 1}
        cluster.scale(2)
        eventually(lambda: workers.slots == 8)
        assert {worker_of(("late", number)) for number in range(12)} == {1}
