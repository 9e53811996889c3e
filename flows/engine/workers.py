"""What the engine needs from whatever runs its graphs, and the simplest such things."""

from collections.abc import Callable, Iterator, Mapping, Set
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, NamedTuple, Protocol

import cloudpickle
import dask.local
from dask.system import CPU_COUNT

from flows.engine.partition import Kit


class Graph(NamedTuple):
    tasks: dict[Any, Any]
    result: Any  # a key of `tasks`
    resources: Mapping[Any, Mapping[str, float]] = {}  # by key, for the tasks that need any
    may_merge: bool = True  # into one task, whose name then no longer says which stage killed it


class Workers(Protocol):
    @property
    def slots(self) -> int:
        """How many tasks can run at once, as of now."""

    @property
    def offered(self) -> Set[str]:
        """The resources that tasks may ask for. One that has been offered stays so."""

    def start(self) -> None:
        """Begin to get ready, without waiting. Calling it is optional, and again is harmless."""

    def share(self, kit: Kit) -> AbstractContextManager[Callable[[], Kit]]:
        """A light stand-in that gives the kit on any worker."""

    def submit(self, graph: Graph) -> Future[Any]:
        """The future fails with `WorkerDied` if a worker is lost while it has one of the tasks."""

    def close(self) -> None: ...


class Pool:
    """An executor's threads or processes: no scheduler to start. Only processes survive a crash."""

    offered: Set[str] = frozenset()

    def __init__(self, executor: Executor, slots: int = CPU_COUNT) -> None:
        self._executor, self.slots = executor, slots

    def start(self) -> None:
        pass

    @contextmanager
    def share(self, kit: Kit) -> Iterator[Callable[[], Kit]]:
        if isinstance(self._executor, ThreadPoolExecutor):
            unwatched = replace(kit, deadline=None)
            yield lambda: unwatched
            return
        with NamedTemporaryFile(prefix="saliency-") as file:
            cloudpickle.dump(kit, file)
            file.flush()
            yield partial(_load_kit, file.name)

    def submit(self, graph: Graph) -> Future[Any]:
        return self._executor.submit(dask.local.get_sync, graph.tasks, graph.result)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


class Threads(Pool):
    def __init__(self, slots: int = CPU_COUNT) -> None:
        super().__init__(ThreadPoolExecutor(slots), slots)


@lru_cache(1)
def _load_kit(path: str) -> Kit:
    return cloudpickle.loads(Path(path).read_bytes())
