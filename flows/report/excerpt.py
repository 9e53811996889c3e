"""Computing for a few of a job's images, at a cost that does not depend on the rest."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from flows.engine.engine import Engine, Tally
from flows.engine.failures import Failures, NearlyAllFailed
from flows.engine.planner import Target
from flows.engine.progress import Listeners
from flows.engine.samples import Samples
from saliency_tasks.arrays import Array
from saliency_tasks.stage import Stage
from storage.arrow import from_texts


class Request(NamedTuple):
    stage: Stage
    row: int
    light: int


@dataclass(frozen=True)
class Fetched:
    values: dict[Request, Array]
    reasons: dict[int, str]  # why a row lacks some


def fetch_all(engine: Engine, requests: Iterable[Request]) -> Fetched:
    """Stored results, with one round on the workers for those that are missing.

    What fails here, or is computed here, does not count for the run.
    """
    requests = list(dict.fromkeys(requests))
    rows = sorted({request.row for request in requests})
    if not rows:
        return Fetched({}, {})
    places = {row: place for place, row in enumerate(rows)}
    few = _only(engine.samples, rows)
    small = replace(engine, samples=few, failures=Failures(), tally=Tally(), progress=Listeners())
    variants = defaultdict(list)
    for stage, row, light in requests:
        variants[stage].append((places[row], light))
    targets = [Target(stage, ~small.everywhere()) for stage in variants]
    for target in targets:
        target.wanted[tuple(zip(*variants[target.stage], strict=True))] = True
    while True:  # Even if most files are gone, go on with the others.
        with suppress(NearlyAllFailed):
            small.produce(targets)
            break
    values = {
        Request(stage, rows[place], light): value
        for stage, wanted in variants.items()
        for (place, light), value in small.fetch(stage, wanted).items()
    }
    engine.touched.update(small.touched)
    return Fetched(values, {rows[place]: f.reason for place, f in small.failures.first.items()})


def _only(samples: Samples, rows: list[int]) -> Samples:
    def texts(column: pa.ChunkedArray) -> pa.ChunkedArray:
        return pa.chunked_array([from_texts([column[row].as_py() for row in rows])])

    files = {name: copy(each) for name, each in samples.files.items()}
    for each in files.values():
        each.urls, each.present = texts(each.urls), each.present[rows]
        each.stamps, each.digests = each.stamps[rows], each.digests[rows]
        each.sizes = each.sizes[rows]
    return Samples(texts(samples.names), samples.dataset_names, samples.datasets[rows], files)
