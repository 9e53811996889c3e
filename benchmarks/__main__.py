"""python -m benchmarks DATA [NAME...]: DATA holds ECSSD, MSRA1000 and the other data sets."""

import argparse
from importlib import import_module
from pathlib import Path

RATIOS = ["ocltp", "scoring", "methods", "main_job", "start_up"]  # about ten minutes
FUNCTIONS = ["lighting", "metrics", "extra_metrics", "renders", "exports", "first_calls"]
LONGER = [
    "sizes",
    "scale",
    "shards",
    "peers",
    "capacity",
    "faults",
    "fine_tuning",
    "devices",
    "gpu",
]
SCORES = ["accuracy", "networks", "matting", "framing", "published_maps", "ablation"]

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument(
    "names", nargs="*", help=f"by default {RATIOS}; also {FUNCTIONS + LONGER + SCORES}"
)
arguments = parser.parse_args()
for name in arguments.names or RATIOS:
    print(f"## {name}\n", flush=True)
    import_module(f"benchmarks.{name}").main(arguments.data.absolute())
