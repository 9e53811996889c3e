"""Whether crops keep faces, and whether confidence and `found` tell the truth, on DUTS-TE.

Needs dlib, whose face detector has no part in the product, and smartcrop.
"""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from scipy.stats import spearmanr

from benchmarks.timing import print_table, use_one_core
from saliency_tasks import detect, find_boxes
from saliency_tasks.boxes import confidence, parse_ratio

RATIOS = ["1:1", "16:9"]
BANDS = [(0, 0.5), (0.5, 0.7), (0.7, 0.85), (0.85, 1)]
LEAST_GROUND = 96  # pixels a side


def labelled(images: Path, masks: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for path in sorted(images.iterdir()):
        mask = cv2.imread(str(masks / f"{path.stem}.png"), cv2.IMREAD_GRAYSCALE)
        yield cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), mask > 128


def ground_of(image: np.ndarray, mask: np.ndarray) -> np.ndarray | None:
    """The largest square that holds nothing of the object, unless that is small."""
    room = cv2.distanceTransform(np.pad(~mask, 1).view(np.uint8), cv2.DIST_C, 3)[1:-1, 1:-1]
    y, x = np.unravel_index(room.argmax(), room.shape)
    half = int(room[y, x]) - 1
    is_large = 2 * half >= LEAST_GROUND
    return image[y - half : y + half, x - half : x + half] if is_large else None


def faces_in(image: np.ndarray, mask: np.ndarray, detector) -> list[tuple[int, int, int, int]]:
    """The boxes, within the picture, of the faces of which at least half lies in the object."""
    height, width = mask.shape
    boxes = [
        (max(f.left(), 0), max(f.top(), 0), min(f.right(), width), min(f.bottom(), height))
        for f in detector(image, 1)
    ]
    return [(x0, y0, x1, y1) for x0, y0, x1, y1 in boxes if mask[y0:y1, x0:x1].mean() >= 0.5]


def by_smartcrop(image: np.ndarray, ratio: str) -> tuple[int, int, int, int]:
    """Its best window among the largest of that ratio, as ours are."""
    from smartcrop import SmartCrop

    size = round(100 * parse_ratio(ratio)), 100  # it analyses the picture at about this size
    best = SmartCrop().crop(Image.fromarray(image), *size, min_scale=1)["top_crop"]
    return best["x"], best["y"], best["x"] + best["width"], best["y"] + best["height"]


def holds(crop, faces) -> bool:
    return bool(
        (np.array(faces)[:, :2] >= crop[:2]).all() & (np.array(faces)[:, 2:] <= crop[2:]).all()
    )


def faces(data: Path) -> None:
    import dlib

    detector, rows = dlib.get_frontal_face_detector(), []
    for image, mask in labelled(data / "DUTS-TE/DUTS-TE-Image", data / "DUTS-TE/DUTS-TE-Mask"):
        if len(mask) > len(mask.T) and (found := faces_in(image, mask, detector)):
            ours = find_boxes(detect(image), RATIOS).crops.values()
            centred = find_boxes(np.zeros(mask.shape), RATIOS).crops.values()
            crops = [*ours, *(by_smartcrop(image, ratio) for ratio in RATIOS), *centred]
            rows.append([holds(crop, found) for crop in crops])
    shares = np.mean(rows, axis=0).reshape(-1, len(RATIOS))
    print_table(
        [f"Every face is whole, of {len(rows)} pictures", *RATIOS],
        (
            [name, *(f"{share:.1%}" for share in row)]
            for name, row in zip(["Ours", "smartcrop.py", "Centred"], shares, strict=True)
        ),
    )


def trust(data: Path) -> None:
    rows, grounds = [], []
    for image, mask in labelled(data / "DUTS-TE/DUTS-TE-Image", data / "DUTS-TE/DUTS-TE-Mask"):
        cut = (saliency := detect(image)) > 0.5
        iou = (cut & mask).sum() / max(1, (cut | mask).sum())
        rows.append((confidence(saliency), iou, find_boxes(saliency).found))
        if (ground := ground_of(image, mask)) is not None:
            grounds.append(find_boxes(detect(ground)).found)
    sure, iou, found = np.array(rows).T
    print(f"Rank correlation of confidence with IoU: {spearmanr(sure, iou).statistic:.3f}")
    print(f"Found in {found.mean():.1%} of {len(found)} pictures")
    print(f"Not found in {1 - np.mean(grounds):.1%} of {len(grounds)} backgrounds\n")
    bands = {f"{low} to {high}": (low <= sure) & (sure < high + (high == 1)) for low, high in BANDS}
    print_table(
        ["Confidence", "Pictures", "Mean IoU", "IoU above 0.8"],
        (
            [
                name,
                f"{band.mean():.0%}",
                f"{iou[band].mean():.2f}",
                f"{np.mean(iou[band] > 0.8):.0%}",
            ]
            for name, band in bands.items()
        ),
    )


def main(data: Path) -> None:
    use_one_core()
    faces(data)
    trust(data)
