"""Each function's first call in a new process, imports included, before and after compilation."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import print_table
from saliency_tasks.lighting import KINDS
from saliency_tasks.registry import METHODS, method_parameters

SCRIPT = """
import time, numpy, saliency_tasks
image = numpy.random.default_rng(0).integers(0, 256, (300, 400, 3), numpy.uint8)
grey = image[..., 0].copy()
saliency_tasks.{call}
print(time.process_time())
"""


def seconds(call: str) -> list[float]:
    """Processor time with an empty numba cache, and then with the cache that this left."""
    command = [sys.executable, "-c", SCRIPT.format(call=call)]
    with TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache, "OPENBLAS_NUM_THREADS": "1"}
        return [float(subprocess.check_output(command, env=environment)) for _ in range(2)]


def main(data: Path) -> None:
    whole = [name for name in METHODS if "." not in name and "of" not in method_parameters(name)]
    calls = [
        *(f"detect(image, {name!r})" for name in whole),
        *(f"relight(image, {0.6 * kind.neutral:g}, {name!r})" for name, kind in KINDS.items()),
        "score(grey, grey)",
        "find_boxes(grey)",
    ]
    rows = ([f"`{call}`", *seconds(call)] for call in calls)
    print_table(["", "s with an empty cache", "s with a full one"], rows)
