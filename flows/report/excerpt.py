"""Computing for a few of a job's images, at a cost that does not depend on the rest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from flows.engine.engine import Engine
from flows.engine.executor import Tally
from flows.engine.failures import Failures, NearlyAllFailed
from flows.engine.planner import Target
from flows.engine.progress import Listeners
from flows.graph.sources import keys_of, shelf_of
from flows.results.result import Result
from saliency_tasks.arrays import Array
from saliency_tasks.stage import Stage


class Request(NamedTuple):
    stage: Stage
    row: int
    light: int


@dataclass(frozen=True)
class Fetched:
    values: dict[Request, Array]
    reasons: dict[int, str]  # why a row lacks some


def fetch_all(result: Result, requests: Iterable[Request]) -> Fetched:
    """Stored results, with one round on the workers for those that are missing.

    What fails here, or is computed here, does not count for the run.
    """
    engine, wanted = result.engine, list(dict.fromkeys(requests))
    rows = sorted({request.row for request in wanted})
    few = engine.samples.only(rows)
    small = replace(engine, samples=few, failures=Failures(), tally=Tally(), progress=Listeners())
    engine.touched.update(request.stage for request in wanted)
    values = _read(small, rows, wanted)
    if missing := [request for request in wanted if request not in values]:
        result.restore_links()
        small.samples = engine.samples.only(rows)
        _produce(small, rows, missing)
        values |= _read(small, rows, missing)
    return Fetched(values, {rows[place]: f.reason for place, f in small.failures.first.items()})


def _by_stage(rows: list[int], requests: list[Request]) -> Iterator[tuple[Stage, Array, Array]]:
    """Each stage, with the places in `rows` and the lights that are asked of it."""
    variants = defaultdict(list)
    for stage, row, light in requests:
        variants[stage].append((rows.index(row), light))
    for stage, pairs in variants.items():
        places, lights = np.array(pairs).T
        yield stage, places, lights


def _read(engine: Engine, rows: list[int], requests: list[Request]) -> dict[Request, Array]:
    """Unlike `Engine.fetch`, this still gives a map's preview when its image is gone."""
    values = {}
    for stage, places, lights in _by_stage(rows, requests):
        keys = keys_of(stage, engine.key_parts, places, lights)
        for found, pack, pack_rows in engine.index(shelf_of(stage)).read(keys):
            for number, pack_row in zip(found, pack_rows, strict=True):
                request = Request(stage, rows[places[number]], int(lights[number]))
                values[request] = pack[pack_row].copy()
    return values


def _produce(engine: Engine, rows: list[int], requests: list[Request]) -> None:
    targets = [
        Target(stage, engine.variants(places, lights))
        for stage, places, lights in _by_stage(rows, requests)
    ]
    while True:  # Even if most files are gone, go on with the others.
        with suppress(NearlyAllFailed):
            return engine.produce(targets)
