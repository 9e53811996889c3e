"""Keeping out workers that would fill the store with wrong results, or write to another store."""

import asyncio
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import distributed
import xxhash

from flows.clusters.cluster import DaskWorkers
from flows.clusters.resources import worker_resources
from flows.clusters.tls import isolate_tls_errors
from flows.engine.partition import Kit
from flows.errors import RunFailed
from saliency_tasks.models.devices import GPU
from storage.errors import BadInput
from storage.folder import Folder

MOST_NAMED = 5  # refused workers in one message
PYTHON = "{}.{}".format(*sys.version_info)
PACKAGES = ("flows", "saliency_tasks", "storage")
SUFFIXES = (".py", ".npz", ".onnx")  # code and weights


@cache
def release() -> str:
    """The version and a digest of the source, since two builds from git can share a version.

    It is kept from the first call on, as the imported code is. A worker that outlives an upgrade
    of its files therefore still counts as the old release.
    """
    root = Path(__file__).parents[2]
    files = [p for name in PACKAGES for p in (root / name).rglob("[!.]*") if p.suffix in SUFFIXES]
    digest = xxhash.xxh3_64()
    for name in sorted(file.relative_to(root).as_posix() for file in files):
        if "/." not in name:  # such as an editor's backups
            content = (root / name).read_bytes()
            if name.endswith(".py"):
                content = content.replace(b"\r\n", b"\n")
            digest.update(f"{name}\0{len(content)}\0".encode() + content)
    return f"{version('saliency-flows')}+{digest.hexdigest()[:10]}"


@dataclass(frozen=True)
class Requirements:
    """What a worker must have in common with the driver."""

    store: str
    run_id: str
    release: str = field(default_factory=release)


class GuardedWorkers(DaskWorkers):
    """Workers on other machines. Each checks the requirements before its first task."""

    def __init__(self, requirements: Requirements, note: Callable[[str], None]) -> None:
        super().__init__()
        self.requirements, self.note = requirements, note
        isolate_tls_errors()

    @contextmanager
    def share(self, kit: Kit) -> Iterator[Callable[[], Kit]]:
        with super().share(kit) as fetch:
            yield partial(_kit_if_admitted, self.requirements, fetch)


def check_cluster(client: distributed.Client, requirements: Requirements) -> None:
    """Refuse, by name, the workers that are there now and do not meet the requirements."""
    _check_python(client)
    answers = client.run(_objection_in_thread, requirements, on_error="return")
    workers = client.scheduler_info(n_workers=-1)["workers"]
    refusals = sorted(
        f"worker {workers[address]['name']} at {address} {_in_words(answer, requirements)}"
        for address, answer in answers.items()
        if answer and address in workers  # a worker that has just left does not matter
    )
    if refusals:
        more = f"; and {len(refusals) - MOST_NAMED} more" if len(refusals) > MOST_NAMED else ""
        raise RunFailed("; ".join(refusals[:MOST_NAMED]) + more)
    try:  # the scheduler unpickles every graph
        answer = _other_release(client.run_on_scheduler(release), requirements)
    except Exception as error:
        answer = _in_words(error, requirements)
    if answer:
        raise RunFailed(f"the scheduler at {client.scheduler.address} {answer}")


def watch_newcomers(client: distributed.Client, requirements: Requirements) -> list[str]:
    """A list that gains a refusal for each worker that joins without the package.

    Such a worker cannot check itself. Its first task kills it, and an image would get the blame.
    """
    needed, topic, refusals = f"{__name__}:{Requirements.__name__}", "saliency-missing", []
    offer = f"{__name__}:{offer_resources.__name__}"

    class Announce(distributed.WorkerPlugin):  # a local class needs no package to unpickle
        idempotent = True  # all runs on the cluster share one

        async def setup(self, worker: distributed.Worker) -> None:
            try:
                await asyncio.to_thread(resolve_name, needed)
            except (ImportError, AttributeError):
                name = f"{worker.name} at {worker.address}"
                await worker.scheduler.log_event(topic=topic, msg=name)
            else:
                await resolve_name(offer)(worker)

    client.subscribe_topic(
        topic, lambda event: refusals.append(f"worker {event[1]} {_lacks_package(requirements)}")
    )
    client.register_plugin(Announce(), name=topic)
    return refusals


async def offer_resources(dask_worker: distributed.Worker) -> None:
    """Add those that follow from a worker's `--resources GPU=N`, or from its having none."""
    gpus, threads = dask_worker.state.total_resources.get(GPU, 0), dask_worker.state.nthreads
    await dask_worker.set_resources(**worker_resources(gpus, threads))


def _check_python(client: distributed.Client) -> None:
    """Before any code is sent: another minor version's bytecode crashes whatever loads it."""
    versions: Any = client.get_versions()
    nodes = {f"the scheduler at {client.scheduler.address}": versions["scheduler"]}
    nodes |= {f"the worker at {address}": found for address, found in versions["workers"].items()}
    for node, found in nodes.items():
        if (python := ".".join(found["host"]["python"].split(".")[:2])) != PYTHON:
            raise RunFailed(f"{node} has Python {python}, not {PYTHON}: use the same on both")


def _lacks_package(requirements: Requirements) -> str:
    return f"lacks saliency-flows {requirements.release}: install it there"


def _in_words(answer: str | Exception, requirements: Requirements) -> str:
    # Dask sends these on as the text of another error. An older release gives the second.
    if any(error.__name__ in repr(answer) for error in (ModuleNotFoundError, AttributeError)):
        return _lacks_package(requirements)
    return f"could not be checked ({answer!r})" if isinstance(answer, Exception) else answer


def _other_release(found: str, requirements: Requirements) -> str | None:
    if found == (needed := requirements.release):
        return None
    return f"has saliency-flows {found}, not {needed}: install the same and restart it"


def _objection(requirements: Requirements) -> str | None:
    if other := _other_release(release(), requirements):
        return other
    try:
        Folder(requirements.store).read(f"runs/{requirements.run_id}.json")
    except FileNotFoundError:
        return f"does not see this run in {requirements.store}: use a store that all machines share"
    except (OSError, BadInput) as error:
        return f"cannot read the store ({error})"
    return None


async def _objection_in_thread(requirements: Requirements) -> str | None:
    """A slow store must not stop the worker's heartbeats."""
    return await asyncio.to_thread(_objection, requirements)


@lru_cache(16)
def _admit(requirements: Requirements) -> None:
    if objection := _objection(requirements):
        name = distributed.get_worker().name
        raise RunFailed(f"worker {name} on {socket.gethostname()} {objection}")


def _kit_if_admitted(requirements: Requirements, fetch: Callable[[], Kit]) -> Kit:
    _admit(requirements)
    return fetch()
