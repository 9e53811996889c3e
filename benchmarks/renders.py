"""Boxes, the pictures made from a map, and their PNGs, on one core."""

from pathlib import Path

import cv2

from benchmarks.three_sizes import COLUMNS, at_three_sizes, milliseconds
from benchmarks.timing import print_table, use_one_core
from saliency_tasks import find_boxes
from saliency_tasks.arrays import shrink
from saliency_tasks.pictures import render
from storage.decoding import encode_png


def main(data: Path) -> None:
    use_one_core()
    photos = at_three_sizes(data / "ECSSD" / "images")
    maps = at_three_sizes(data / "ECSSD-maps" / "HS", "L")
    # The pictures are made from maps at the working size, as a run stores them.
    cases = [
        [(photo, saliency, shrink(saliency)) for photo, saliency in zip(*sized, strict=True)]
        for sized in zip(photos, maps, strict=True)
    ]
    work = {
        "Copying the image": lambda case: case[0].copy(),
        "`find_boxes`, two crops": lambda case: find_boxes(case[1], "1:1,16:9"),
        "`binary_mask`": lambda case: render.binary_mask(case[2], case[1].shape),
        "`overlay`": lambda case: render.overlay(case[0], case[2]),
        "The image as a PNG": lambda case: encode_png(case[0]),
        "The same in OpenCV": lambda case: cv2.imencode(".png", case[0]),
        "The map as a PNG": lambda case: encode_png(case[1]),
        "The map in OpenCV": lambda case: cv2.imencode(".png", case[1]),
    }
    print_table(["", *COLUMNS], ([name, *milliseconds(each, cases)] for name, each in work.items()))
