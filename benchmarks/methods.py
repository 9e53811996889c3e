"""The time of every method on one core, beside its peers and beside decoding the image.

The peers show when they are installed: OpenCV's spectral residual comes with
opencv-contrib-python-headless, and SDSP with piq.
"""

import io
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from benchmarks.three_sizes import COLUMNS, at_three_sizes, milliseconds
from benchmarks.timing import print_table, reference_slico, seconds_each, use_one_core
from saliency_tasks import detect
from saliency_tasks.registry import METHODS, method_parameters
from storage.decoding import decode_image

Detector = Callable[[np.ndarray], Any]


def main(data: Path) -> None:
    use_one_core()
    photos = at_three_sizes(data / "ECSSD" / "images")
    unit = 1000 * seconds_each(reference_slico, photos[1])

    def row(name: str, function: Callable[[Any], Any], prepare: Detector = np.asarray) -> list:
        times = milliseconds(function, [list(map(prepare, each)) for each in photos])
        return [name, times[1] / unit, *times]

    rows = [row("decoding a JPEG", decode_image, to_jpeg)]
    for method in METHODS:
        if ... in method_parameters(method).values():
            continue
        rows.append(row(f"`{method}`", partial(detect, method=method)))
        rows.extend(row(name, peer) for name, peer in peers(method))
    print(f"One SLICO unit is {unit:.1f} ms.\n")
    print_table(["", "SLICO units at 400x300", *COLUMNS], rows)


def peers(method: str) -> Iterator[tuple[str, Detector]]:
    if method == "sr" and hasattr(cv2, "saliency"):
        detector = cv2.saliency.StaticSaliencySpectralResidual.create()
        yield "OpenCV's spectral residual", detector.computeSaliency
    if method == "sdsp" and find_spec("piq"):
        yield "piq's SDSP", piq_sdsp()


def piq_sdsp() -> Detector:
    import torch
    from piq.vsi import sdsp

    torch.set_num_threads(1)
    papers = partial(sdsp, omega_0=0.002, sigma_f=6.2, sigma_d=114, sigma_c=0.25)
    return lambda image: papers(torch.from_numpy(image).permute(2, 0, 1)[None])


def to_jpeg(image: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=90)
    return file.getvalue()
