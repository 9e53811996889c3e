"""What the engine needs from whatever runs its graphs, and the simplest such thing."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import dask.local
from dask.system import CPU_COUNT

from flows.engine.tasks import Kit


class Graph(NamedTuple):
    tasks: dict[Any, Any]
    result: Any  # a key of `tasks`


class WorkerDied(Exception):
    """A worker was lost while it had a task of the graph. Its argument names the task."""


class Workers(Protocol):
    @property
    def slots(self) -> int:
        """How many tasks can run at once, as of now."""

    def start(self) -> None:
        """Begin to get ready, without waiting. Calling it is optional, and again is harmless."""

    def share(self, kit: Kit) -> AbstractContextManager[Callable[[], Kit]]:
        """A light stand-in that gives the kit on any worker."""

    def submit(self, graph: Graph) -> Future[Any]: ...

    def close(self) -> None: ...


class Threads:
    """Threads of this process: nothing to start, but no protection from a crash or a hang."""

    def __init__(self, slots: int = CPU_COUNT) -> None:
        self.slots = slots
        self._pool = ThreadPoolExecutor(slots)

    def start(self) -> None:
        pass

    @contextmanager
    def share(self, kit: Kit) -> Iterator[Callable[[], Kit]]:
        unwatched = replace(kit, deadline=None)
        yield lambda: unwatched

    def submit(self, graph: Graph) -> Future[Any]:
        return self._pool.submit(dask.local.get_sync, graph.tasks, graph.result)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
