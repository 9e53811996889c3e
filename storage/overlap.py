"""Hiding an object store's latency."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from storage.folder import Folder
from storage.folder.locations import is_url

Item = TypeVar("Item")
Result = TypeVar("Result")


def overlapped(
    place: Folder | str, request: Callable[[Item], Result], items: Iterable[Item], ahead: int = 16
) -> Iterator[Result]:
    """`map(request, items)`, with up to `ahead` requests in flight unless `place` is a disk."""
    if not is_url(place if isinstance(place, str) else place.url):
        yield from map(request, items)
        return
    pool = ThreadPoolExecutor(ahead)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(request, item))
            if len(pending) == ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
