"""The README's picture: what `saliency detect` writes for two of scikit-image's photographs.

python -m benchmarks.showcase docs/images/pictures.jpg
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image, ImageOps
from skimage import data

from flows.commands.detect import detect_files

HEIGHT, GAP = 300, 8
GROUNDS = ["#181c26", "#f1ede4"]
SIZES = [f"170x{HEIGHT}", "256x144"]


def tiles(photograph: Path) -> list[Image.Image]:
    def made(kind: str, name: str, **style: object) -> Image.Image:
        out = photograph.with_suffix("")
        detect_files(
            [str(photograph)], str(out), "neural", [kind], {"picture_format": "png", **style}
        )
        return Image.open(out / f"{photograph.stem}{name}.png").copy()

    cutouts = [made("cutouts", "", background=ground) for ground in GROUNDS]
    upright, wide = (made("thumbnails", f"-{size}", size=size) for size in SIZES)
    stacked = Image.new("RGB", (wide.width, HEIGHT), "white")
    stacked.paste(wide)
    padded = made("thumbnails", f"-{SIZES[1]}", size=SIZES[1], pad=True, background=GROUNDS[1])
    stacked.paste(padded, (0, HEIGHT - padded.height))
    whole = [Image.open(photograph), *cutouts]
    return [*(ImageOps.contain(each, (4 * HEIGHT, HEIGHT)) for each in whole), upright, stacked]


def main(out: Path) -> None:
    photographs = {"astronaut": data.astronaut(), "coffee": data.coffee()[:, 90:490]}
    with TemporaryDirectory() as folder:
        for name, pixels in photographs.items():
            Image.fromarray(pixels).save(f"{folder}/{name}.png")
        rows = [tiles(Path(folder, f"{name}.png")) for name in photographs]
    width = max(sum(tile.width + GAP for tile in row) for row in rows) - GAP
    sheet = Image.new("RGB", (width, len(rows) * (HEIGHT + GAP) - GAP), "white")
    for number, row in enumerate(rows):
        for at, tile in enumerate(row):
            sheet.paste(tile, (sum(t.width + GAP for t in row[:at]), number * (HEIGHT + GAP)))
    sheet.save(out, quality=88, subsampling=0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
