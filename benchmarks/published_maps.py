"""How closely RC, HS and CHS follow the maps that their authors published for ECSSD."""

from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import print_table, use_one_core
from saliency_tasks import detect
from saliency_tasks.arrays import resize

METHODS = ("rc", "hs", "chs")


def correlation(method: str, published: Path, images: Path) -> float:
    """Pearson's correlation over the pixels of one map, named such as `0001_HS.png`."""
    name = published.stem.partition("_")[0]
    ours = detect(np.array(Image.open(images / f"{name}.jpg").convert("RGB")), method)
    theirs = resize(np.array(Image.open(published).convert("L")), ours.shape)
    if not np.ptp(ours) or not np.ptp(theirs):
        return 0.0  # undefined for a blank map, which counts against us
    return float(np.corrcoef(ours.ravel(), theirs.ravel())[0, 1])


def main(data: Path) -> None:
    """`data` holds `ECSSD/images` and `ECSSD-maps/<METHOD>`."""
    use_one_core()
    rows = []
    for method in METHODS:
        paths = sorted((data / "ECSSD-maps" / method.upper()).iterdir())
        values = [correlation(method, path, data / "ECSSD" / "images") for path in paths]
        rows.append((method, len(values), float(np.mean(values)), float(np.median(values))))
    print_table(("Method", "Maps", "Mean correlation", "Median"), rows)
