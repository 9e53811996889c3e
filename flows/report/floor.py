"""The floor: what `centre` scores without looking at the pixels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from flows.graph.sources import IMAGE_FILE, File
from flows.graph.stages import scores_of
from flows.report.sample import draw
from flows.results.result import Fetched, Request, Result
from saliency_tasks.arrays import WORKING_SIDE, Array, Image, fitted_shape
from saliency_tasks.metrics import Totals
from saliency_tasks.registry import build_method
from saliency_tasks.stage import Stage

FLOOR_METHOD = "centre"
MOST_IMAGES = 100


@dataclass(frozen=True)
class Floor:
    scores: Mapping[str, float]
    images: int


def floor_name(result: Result) -> str | None:
    """What the run calls `centre`, if it has it with the default parameters."""
    plain = (spec for spec in result.job.methods if not spec.params)
    return next((spec.name for spec in plain if spec.method == FLOOR_METHOD), None)


def blank_like(file: File) -> Image:
    return np.zeros((*fitted_shape((file.height, file.width), WORKING_SIDE), 3), np.uint8)


def floor_requests(result: Result, rows: Array) -> list[Request]:
    """For a run without `centre`. Only the masks are read, and only the scores are stored."""
    if floor_name(result):
        return []
    blank = Stage("blank", blank_like, (IMAGE_FILE,), stored=False)
    centre = replace(build_method(FLOOR_METHOD, blank), stored=False)
    edition = result.methods[0].scores.edition
    scores = replace(scores_of(centre, stretch=result.job.stretch), name="floor", edition=edition)
    return [Request(scores, row, 0) for row in draw(rows, MOST_IMAGES).tolist()]


def floor_from(fetched: Fetched, requests: list[Request]) -> Floor | None:
    rows = [fetched.values[request] for request in requests if request in fetched.values]
    if not rows:
        return None
    totals = Totals()
    totals.add(np.array(rows))
    return Floor(totals.summary(), len(rows))
