"""`saliency fit` on 100 pictures of a domain that the shipped weights get wrong.

The pictures are made here: photographs with a crack across them. The crack is the object, and
what the photograph shows is not. Another 100, on other photographs, are scored.
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from benchmarks.timing import print_table, sample
from flows import run
from storage.decoding import encode_jpeg, encode_png
from storage.folder import Folder

COUNT = 100
METRICS = ["s_measure", "weighted_f", "max_f", "mae"]


def cracked(photograph: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    mask = np.zeros(photograph.shape[:2], np.uint8)
    start, heading = random.uniform(0.3, 0.7, 2) * mask.shape[::-1], random.uniform(0, 2 * np.pi)
    for branch in (heading, heading + np.pi):
        angles = branch + np.cumsum(random.normal(0, 0.35, 16))
        steps = 10 * np.column_stack([np.cos(angles), np.sin(angles)])
        path = start + np.cumsum([(0, 0), *steps], axis=0)
        cv2.polylines(mask, [path.astype(np.int32)], False, 255, int(random.integers(3, 8)))
    shade = 1 - random.uniform(0.5, 0.8) * cv2.GaussianBlur(mask, (0, 0), 1)[..., None] / 255
    return (photograph * shade).astype(np.uint8), mask


def main(data: Path) -> None:
    random, rows = np.random.default_rng(0), []
    with TemporaryDirectory() as scratch:
        for number, photograph in enumerate(sample(data / "DUTS-TR-2500/images", 2 * COUNT)):
            image, mask = cracked(photograph, random)
            folder = Folder(scratch) / ("test" if number % 2 else "train")
            folder.write(f"images/{number}.jpg", encode_jpeg(image, 92))
            folder.write(f"masks/{number}.png", encode_png(mask))
        for method in ("neural", "neural-large"):
            out, start = f"{scratch}/{method}", time.perf_counter()
            command = ["fit", f"{scratch}/train", "-m", method, "--device", "cpu", "--out", out]
            subprocess.run([sys.executable, "-m", "flows", *command], check=True, stdout=sys.stderr)
            seconds = time.perf_counter() - start
            methods = [{"method": f"{out}/model.onnx", "name": "fitted"}, method]
            scores = run(f"{scratch}/test", methods=methods, out=f"{out}-scores").summary
            before, after = scores.set_index("method").loc[[method, "fitted"], METRICS].to_numpy()
            changes = (f"{old:.3f} to {new:.3f}" for old, new in zip(before, after, strict=True))
            rows.append([f"`{method}`", round(seconds), *changes])
    print_table(["", "`fit`, s", *METRICS], rows)
