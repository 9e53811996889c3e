"""A manifest of DUTS-TR without the images that also stand, nearly unchanged, in a test set."""

import argparse
import csv
from pathlib import Path

import cv2
import numpy as np

SAME_PICTURE = 0.8  # correlation of thumbnails' detail; unrelated photographs stay below 0.7


def signatures(files: list[Path]) -> np.ndarray:
    """Unit vectors of each thumbnail's detail, so that a shared horizon does not make a match."""
    rows = []
    for file in files:
        grey = cv2.imread(str(file), cv2.IMREAD_REDUCED_GRAYSCALE_4).astype(np.float32)
        small = cv2.resize(grey, (24, 24), interpolation=cv2.INTER_AREA)
        detail = small - cv2.GaussianBlur(small, (0, 0), 2)
        rows.append(detail / (np.linalg.norm(detail) + 1e-6))
    return np.array(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("duts_tr", type=Path, help="holds DUTS-TR-Image and DUTS-TR-Mask")
    parser.add_argument("test_images", type=Path, nargs="+", help="folders of test images")
    parser.add_argument("--out", type=Path, default=Path("duts-tr.csv"))
    args = parser.parse_args()

    images = sorted(args.duts_tr.resolve().glob("DUTS-TR-Image/*.jpg"))
    tests = signatures([file for folder in args.test_images for file in folder.glob("*.jpg")])
    tests = np.concatenate([tests, tests[:, :, ::-1]]).reshape(2 * len(tests), -1)
    likeness = (signatures(images).reshape(len(images), -1) @ tests.T).max(axis=1)
    kept = [image for image, most in zip(images, likeness, strict=True) if most < SAME_PICTURE]
    with args.out.open("w", newline="") as file:
        pairs = ((image, image.parents[1] / f"DUTS-TR-Mask/{image.stem}.png") for image in kept)
        csv.writer(file).writerows([("image", "mask"), *pairs])
    print(f"{args.out}: {len(kept)} of {len(images)} pairs")


if __name__ == "__main__":
    main()
