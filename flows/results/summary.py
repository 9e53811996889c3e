"""`summary.json`."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from flows.engine.engine import Engine
from flows.engine.sources import MASK_FILE
from flows.pipeline import Method
from flows.results.scores import Group

DISTRIBUTION = "saliency-flows"


def summarise(
    engine: Engine, methods: Sequence[Method], groups: Sequence[Group], seconds: float
) -> dict[str, Any]:
    samples, tally = engine.samples, engine.tally
    masks = np.bincount(samples.datasets, samples.files[MASK_FILE.name].present)
    sizes = zip(samples.dataset_names, np.bincount(samples.datasets), masks, strict=True)
    return {
        "version": version(DISTRIBUTION),
        "images": len(samples),
        "failed": len(engine.failures.first),
        "seconds": round(seconds, 2),
        "computed": dict(+tally.computed),
        "reused": dict(+tally.reused),
        "stretch": methods[0].scores.params["stretch"],
        "files_identified": tally.files_read,
        "stage_seconds": {name: round(spent, 3) for name, spent in tally.seconds.items()},
        "datasets": [{"name": name, "images": int(n), "masks": int(m)} for name, n, m in sizes],
        "methods": [
            {"name": method.name, "stage": method.map.name, "recipe": method.map.recipe}
            for method in methods
        ],
        "scores": [group.summary() for group in groups],
    }
