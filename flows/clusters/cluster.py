"""Any Dask cluster, behind the engine's `Workers` interface."""

import secrets
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Set
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from threading import Lock
from typing import Any, cast

import cloudpickle
import distributed
from dask.highlevelgraph import HighLevelGraph
from dask.local import get_sync
from dask.task_spec import Task
from distributed.utils import sync

from flows.clusters.resources import CORE
from flows.clusters.tuning import keep_freed_memory, use_one_thread_per_task
from flows.engine.failures import describe
from flows.engine.partition import Kit
from flows.engine.watchdog import WorkerDied
from flows.engine.workers import Graph
from flows.errors import RunFailed

CROWDED_SLOTS = 200  # from here on, a task for each stage would keep the scheduler too busy
_KITS = "saliency-kits"
_RECOUNT_SECONDS = 2


class DaskWorkers(ABC):
    """Connects on first use, so a run with nothing to compute needs no cluster."""

    def __init__(self) -> None:
        self.cleanup = ExitStack()
        self._slots, self._counted = 0, float("-inf")
        self._offered: set[str] = set()

    @abstractmethod
    def connect(self) -> distributed.Client:
        """Make the client, and leave whatever must be closed with `self.cleanup`."""

    @cached_property
    def client(self) -> distributed.Client:
        return self.connect()

    @property
    def slots(self) -> int:
        if time.monotonic() > self._counted + _RECOUNT_SECONDS:
            with _reaching_scheduler():
                self._slots = self.client.scheduler_info(n_workers=0)["total_threads"]
            self._counted = time.monotonic()
        return self._slots

    def start(self) -> None:
        _ = self.client

    @contextmanager
    def share(self, kit: Kit) -> Iterator[Callable[[], Kit]]:
        # Workers ask the scheduler for it, so those that join late or restart get it too.
        name = secrets.token_hex(8)
        with _reaching_scheduler():
            self.client.set_metadata([_KITS, name], cloudpickle.dumps(kit))
        try:
            yield partial(_shared_kit, name)
        finally:
            if self.client.status == "running":
                with suppress(OSError):  # the scheduler is gone, and the kit with it
                    self.client.set_metadata([_KITS, name], None)

    @property
    def offered(self) -> Set[str]:
        return self._offered

    def submit(self, graph: Graph) -> Future[Any]:
        if graph.may_merge and not graph.resources and self.slots >= CROWDED_SLOTS:
            graph = _in_one_task(graph)
        resources = None
        if graph.resources or CORE in self.offered:
            usual = {CORE: 1.0} if CORE in self.offered else {}
            resources = defaultdict(lambda: usual, graph.resources).__getitem__
        with _reaching_scheduler():
            # Dask would name a plain dictionary by pickling all in it several times over.
            tasks = HighLevelGraph.from_collections(secrets.token_hex(8), graph.tasks)
            remote = self.client.get(tasks, graph.result, sync=False, resources=resources)
        local: Future[Any] = Future()
        remote.add_done_callback(partial(_settle, local))
        local.add_done_callback(lambda _: remote.release())
        return local

    def close(self) -> None:
        self.cleanup.close()


def _in_one_task(graph: Graph) -> Graph:
    """As bytes, which the scheduler passes on unopened."""
    key = "batch", graph.result[1]
    return Graph({key: Task(key, _compute, _Pickled(cloudpickle.dumps(graph)))}, key)


@dataclass(repr=False)  # Dask logs the arguments of a failed task, and links hold secrets
class _Pickled:
    graph: bytes


def _compute(pickled: _Pickled) -> Any:
    graph = cloudpickle.loads(pickled.graph)
    return get_sync(graph.tasks, graph.result)


def _settle(local: Future[Any], remote: distributed.Future) -> None:
    with suppress(InvalidStateError):  # cancelled meanwhile
        if local.cancelled():
            return
        try:
            local.set_result(remote.result())
        except distributed.KilledWorker as death:
            local.set_exception(WorkerDied(cast(tuple[str, str], death.task)[0]))
        except CancelledError as error:
            local.set_exception(RunFailed(f"the Dask scheduler dropped the run's tasks: {error}"))
        except BaseException as error:
            local.set_exception(error)


@contextmanager
def _reaching_scheduler() -> Iterator[None]:
    try:
        yield
    except (OSError, distributed.client.ClosedClientError) as error:
        raise RunFailed(f"lost the Dask scheduler: {error}") from error


_fetching = Lock()


def _shared_kit(name: str) -> Kit:
    with _fetching:
        return _fetch_kit(name)


@lru_cache(4)
def _fetch_kit(name: str) -> Kit:
    worker = distributed.get_worker()
    pickled = sync(worker.loop, worker.scheduler.get_metadata, keys=[_KITS, name])
    try:
        kit = cloudpickle.loads(pickled)
    except Exception as error:
        raise RunFailed(f"a worker cannot load the job's methods: {describe(error)}") from None
    use_one_thread_per_task()
    keep_freed_memory()
    return kit
