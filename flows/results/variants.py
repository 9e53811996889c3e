"""The columns that say which image, method and light a row of a table is about."""

import numpy as np
import pyarrow as pa

from flows.engine.engine import Engine
from flows.graph.methods import Method
from saliency_tasks.stage import Stage
from storage.arrow import from_numpy, from_texts, take

VARIANT_FIELDS = [
    ("dataset", pa.string()),
    ("image", pa.string()),
    ("method", pa.string()),
    ("light", pa.float64()),
    ("light_kind", pa.string()),
]


def variants_of(engine: Engine, method: Method, stage: Stage) -> tuple[np.ndarray, np.ndarray]:
    """The sample and light numbers for which a stage of the method can be had."""
    wanted = engine.variants(lights=method.lights)
    rows, lights = np.nonzero(wanted & engine.available(stage)[:, None])
    return rows.astype(np.int32), lights.astype(np.int16)


def variant_columns(
    engine: Engine, method: Method, rows: np.ndarray, lights: np.ndarray
) -> list[pa.Array | pa.ChunkedArray]:
    samples = engine.samples
    return [
        from_texts(samples.dataset_names, samples.datasets[rows]),
        take(samples.names, rows),
        from_texts([method.name], np.zeros(len(rows), np.int8)),
        from_numpy(np.array([light.level for light in engine.lights])[lights]),
        from_texts([light.kind for light in engine.lights], lights),
    ]
