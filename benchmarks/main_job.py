"""OC-LTP and all metrics over ECSSD under 20 lights, beside a bare loop and a plain script."""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.baseline import GAINS
from benchmarks.commands import measure, saliency, summary_of
from benchmarks.timing import print_table, use_one_core
from flows.clusters.tuning import ONE_THREAD
from saliency_tasks import detect, relight, score
from saliency_tasks.detection import IMAGE, map_of
from saliency_tasks.metrics import evaluate, prepare_mask
from saliency_tasks.registry import build_method
from storage.decoding import decode_image, decode_mask

LOOP_IMAGES = 100
BASELINE_IMAGES = 20
WORKERS = 2


def loop_rate(ecssd: Path, *, shares_mask: bool) -> float:
    """Variants per second on one core, with no store and no start-up."""
    method = build_method("ocltp", IMAGE)

    def score_image(path: Path) -> None:
        image = decode_image(path.read_bytes())
        mask = decode_mask((ecssd / "ground_truth_mask" / f"{path.stem}.png").read_bytes())
        prepared = prepare_mask(mask) if shares_mask else None
        for gain in GAINS:
            if prepared:
                evaluate(map_of(method, relight(image, gain)), prepared)
            else:
                score(detect(relight(image, gain), "ocltp"), mask)

    paths = sorted((ecssd / "images").iterdir())
    paths = paths[:: len(paths) // LOOP_IMAGES]
    score_image(paths[0])
    start = time.perf_counter()
    for path in paths:
        score_image(path)
    return len(paths) * len(GAINS) / (time.perf_counter() - start)


def ceiling(ecssd: Path) -> float:
    """The sharing loop on every core at once."""
    with ProcessPoolExecutor(WORKERS, initializer=use_one_core) as pool:
        return sum(pool.map(partial(loop_rate, shares_mask=True), [ecssd] * WORKERS))


def baseline_rate(ecssd: Path) -> float:
    """On a sample, and without its imports, which the whole set would hide."""
    script = [sys.executable, "-m", "benchmarks.baseline", ecssd, BASELINE_IMAGES, WORKERS]
    start_up = measure([sys.executable, "-c", "import benchmarks.baseline"]).seconds
    return BASELINE_IMAGES * len(GAINS) / (measure(script, **ONE_THREAD).seconds - start_up)


def main(data: Path) -> None:
    use_one_core()
    ecssd = data / "ECSSD"
    peers = {
        "one core: `score(detect(relight(...)))`": loop_rate(ecssd, shares_mask=False),
        "one core: the same, preparing each mask once": loop_rate(ecssd, shares_mask=True),
        "two processes: that loop in each": ceiling(ecssd),
        "two processes: scikit-image, NumPy, PySODMetrics": baseline_rate(ecssd),
    }
    with TemporaryDirectory() as out:
        job = ecssd, "-m", "ocltp", "--light", "0.1:2.0:0.1", "--workers", WORKERS, "--out", out
        run = saliency("run", *job)
        rate = summary_of(Path(out))["computed"]["evaluate"] / run.seconds
        rerun = saliency("run", *job)
    rows = [(name, round(peer), rate / peer) for name, peer in peers.items()]
    print_table(
        ["", "variants/s", "`saliency run` is faster by"],
        [("`saliency run`, two workers, start-up to report", round(rate), ""), *rows],
    )
    print(
        f"{run.seconds:.1f} s and {run.total_bytes / 1e9:.2f} GB in all processes. "
        f"The same command again: {rerun.seconds:.1f} s.\n"
    )
