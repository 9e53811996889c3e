"""The learned methods in the columns that papers on networks print, outlines included."""

from pathlib import Path

import cv2
import numpy as np

from benchmarks.accuracy import JOBS, show
from benchmarks.reference_metrics import boundary_f
from flows import run

MASKS = {"DUTS-TE": "DUTS-TE/DUTS-TE-Mask", "ECSSD": "ECSSD/ground_truth_mask"}
THIN = 7  # pixels


def thin_parts(mask: np.ndarray) -> np.ndarray:
    """What a disc of `THIN` pixels across cannot reach inside the mask."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (THIN, THIN))
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_TOPHAT, disc).view(bool)


def further_scores(maps: Path, masks: Path) -> tuple[float, float, float]:
    """The mean boundary F, the share of all thin parts found, and of images with IoU below 0.5."""
    rows = []
    for file in masks.glob("*.png"):
        found = cv2.imread(str(maps / file.name), cv2.IMREAD_GRAYSCALE) > 127
        truth = cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) > 128
        thin, is_missed = thin_parts(truth), 2 * (found & truth).sum() < (found | truth).sum()
        rows.append((boundary_f(found, truth), (found & thin).sum(), thin.sum(), is_missed))
    boundary, thin_found, thin_pixels, missed = np.mean(rows, axis=0)
    return boundary, thin_found / thin_pixels, missed


def main(data: Path) -> None:
    result = run(JOBS / "networks.toml", data=data)
    table = result.summary.set_index(["dataset", "method"])
    table = table[["s_measure", "weighted_f", "mae", "max_f", "max_e"]].copy()
    table[["boundary F", "thin parts found", "IoU below 0.5"]] = [
        further_scores(Path(result.out.url, "maps", method, "1", name), data / MASKS[name])
        for name, method in table.index
    ]
    show(table)
