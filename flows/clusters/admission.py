"""Keeping out workers that would fill the store with wrong results, or write to another store."""

import asyncio
import importlib
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import distributed

from flows.clusters.dask_workers import DaskWorkers
from flows.clusters.release import release
from flows.clusters.tls import isolate_tls_errors
from flows.engine.tasks import Kit
from flows.errors import RunFailed
from storage.errors import BadInput
from storage.folder import Folder

MOST_NAMED = 5  # refused workers in one message
PYTHON = "{}.{}".format(*sys.version_info)


@dataclass(frozen=True)
class Ticket:
    """What a worker must have in common with the driver."""

    store: str
    run_id: str
    release: str = field(default_factory=release)


class GuardedWorkers(DaskWorkers):
    """Workers on other machines. Each checks the ticket before its first task, however late."""

    def __init__(self, ticket: Ticket, note: Callable[[str], None]) -> None:
        super().__init__()
        self.ticket, self.note = ticket, note
        isolate_tls_errors()

    @contextmanager
    def share(self, kit: Kit) -> Iterator[Callable[[], Kit]]:
        with super().share(kit) as fetch:
            yield partial(_kit_if_admitted, self.ticket, fetch)


def check_cluster(client: distributed.Client, ticket: Ticket) -> None:
    """Refuse, by name, the workers that are there now and do not fit the ticket."""
    _check_python(client)
    answers = client.run(_objection_in_thread, ticket, on_error="return")
    workers = client.scheduler_info(n_workers=-1)["workers"]
    refusals = sorted(
        f"worker {workers[address]['name']} at {address} {_in_words(answer, ticket)}"
        for address, answer in answers.items()
        if answer and address in workers  # one that has just left is no concern
    )
    if refusals:
        more = f"; and {len(refusals) - MOST_NAMED} more" if len(refusals) > MOST_NAMED else ""
        raise RunFailed("; ".join(refusals[:MOST_NAMED]) + more)
    try:  # the scheduler unpickles every graph
        answer = _other_release(client.run_on_scheduler(release), ticket)
    except Exception as error:
        answer = _in_words(error, ticket)
    if answer:
        raise RunFailed(f"the scheduler at {client.scheduler.address} {answer}")


def watch_newcomers(client: distributed.Client, ticket: Ticket) -> list[str]:
    """A list that gains a refusal for each worker that joins without the package.

    Such a worker cannot check the ticket. Its first task kills it, as a bad image would.
    """
    module, topic, refusals = __name__, "saliency-missing", []

    class Announce(distributed.WorkerPlugin):  # local, so that it is pickled whole
        idempotent = True  # all runs on the cluster share one

        async def setup(self, worker: distributed.Worker) -> None:
            try:
                await asyncio.to_thread(importlib.import_module, module)
            except ImportError:
                name = f"{worker.name} at {worker.address}"
                await worker.scheduler.log_event(topic=topic, msg=name)

    client.subscribe_topic(
        topic, lambda event: refusals.append(f"worker {event[1]} {_lacks_package(ticket)}")
    )
    client.register_plugin(Announce(), name=topic)
    return refusals


def _check_python(client: distributed.Client) -> None:
    """Before any code is sent: another minor version's bytecode crashes whatever loads it."""
    versions: Any = client.get_versions()
    nodes = {f"the scheduler at {client.scheduler.address}": versions["scheduler"]}
    nodes |= {f"the worker at {address}": found for address, found in versions["workers"].items()}
    for node, found in nodes.items():
        if (python := ".".join(found["host"]["python"].split(".")[:2])) != PYTHON:
            raise RunFailed(f"{node} has Python {python}, not {PYTHON}: use the same on both")


def _lacks_package(ticket: Ticket) -> str:
    return f"lacks saliency-flows {ticket.release}: install it there"


def _in_words(answer: str | Exception, ticket: Ticket) -> str:
    if "ModuleNotFoundError" in repr(answer):  # Dask sends it on as the text of another error
        return _lacks_package(ticket)
    return f"could not be checked ({answer!r})" if isinstance(answer, Exception) else answer


def _other_release(found: str, ticket: Ticket) -> str | None:
    if found == ticket.release:
        return None
    return f"has saliency-flows {found}, not {ticket.release}: install the same and restart it"


def _objection(ticket: Ticket) -> str | None:
    if other := _other_release(release(), ticket):
        return other
    try:
        Folder(ticket.store).read(f"runs/{ticket.run_id}.json")
    except FileNotFoundError:
        return f"does not see this run in {ticket.store}: use a store that all machines share"
    except (OSError, BadInput) as error:
        return f"cannot read the store ({error})"
    return None


async def _objection_in_thread(ticket: Ticket) -> str | None:
    return await asyncio.to_thread(_objection, ticket)  # heartbeats go on while a store is slow


@lru_cache(16)
def _admit(ticket: Ticket) -> None:
    if objection := _objection(ticket):
        name = distributed.get_worker().name
        raise RunFailed(f"worker {name} on {socket.gethostname()} {objection}")


def _kit_if_admitted(ticket: Ticket, fetch: Callable[[], Kit]) -> Kit:
    _admit(ticket)
    return fetch()
