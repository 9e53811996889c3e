"""What a researcher would write today: a pool over scikit-image, NumPy and PySODMetrics.

python -m benchmarks.baseline ECSSD_FOLDER IMAGES PROCESSES
"""

import sys
from multiprocessing import Pool
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.reference_lighting import reference_gain
from benchmarks.reference_ocltp import detect
from benchmarks.scoring import reference_scores

GAINS = np.arange(1, 21) / 10


def score_image(path: Path) -> list[dict[str, float]]:
    image = np.array(Image.open(path).convert("RGB"))
    mask_path = path.parents[1] / "ground_truth_mask" / f"{path.stem}.png"
    mask = np.array(Image.open(mask_path).convert("L"))
    maps = (detect(image if gain == 1 else reference_gain(image, gain)) for gain in GAINS)
    return [reference_scores(np.rint(saliency * 255).astype(np.uint8), mask) for saliency in maps]


if __name__ == "__main__":
    paths, count = sorted(Path(sys.argv[1], "images").iterdir()), int(sys.argv[2])
    with Pool(int(sys.argv[3])) as pool:
        scores = pool.map(score_image, paths[:: len(paths) // count][:count], chunksize=1)
    print(np.mean([row["mae"] for rows in scores for row in rows]))
