"""`boxes.parquet`: for each variant, the salient object's box and a crop for each ratio."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from flows.engine.engine import Engine
from flows.graph.methods import Method
from flows.results.layout import BOXES_FILE, ROWS_PER_GROUP
from flows.results.variants import VARIANT_FIELDS, variant_columns, variants_of
from storage.arrow import from_numpy, from_texts
from storage.folder import Folder
from storage.outputs import parquet_writer

SCHEMA = pa.schema(
    [
        *VARIANT_FIELDS,
        ("box", pa.string()),  # "object", or a ratio
        *((name, pa.int32()) for name in ("x0", "y0", "x1", "y1", "image_width", "image_height")),
        ("found", pa.bool_()),
    ]
)


def write_boxes(engine: Engine, methods: Sequence[Method], out: Folder) -> None:
    with parquet_writer(out, BOXES_FILE, SCHEMA) as writer:
        for method in methods:
            kinds = ["object", *method.boxes.params["ratios"]]
            rows, lights = variants_of(engine, method, method.boxes)
            boxes = np.full((len(rows), len(kinds), 5), -1, np.int32)
            for places, pack, pack_rows in engine.collect(method.boxes, rows, lights):
                boxes[places] = pack.table()[pack_rows]
            for start in range(0, len(rows), ROWS_PER_GROUP):
                places, kind = np.nonzero(boxes[start : start + ROWS_PER_GROUP, :, 4] >= 0)
                places += start
                *corners, found = boxes[places, kind].T
                height, width = engine.samples.own.sizes[rows[places]].T
                columns = [
                    *variant_columns(engine, method, rows[places], lights[places]),
                    from_texts(kinds, kind),
                    *map(from_numpy, (*corners, width, height, found > 0)),
                ]
                writer.write_table(pa.table(columns, schema=SCHEMA))
