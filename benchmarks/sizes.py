"""Every command and source, on few and many images and on small and large ones, beside floors.

python -m benchmarks.sizes [CASE...] runs some of `CASES`. Each starts with no store. Exports and
sources use `ft`, so that a method's own time hides nothing.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

from benchmarks.collages import write_collages
from benchmarks.commands import SALIENCY, measure
from benchmarks.timing import print_table
from tests.packing import parquet, tarred

FLOOR = [sys.executable, "-m", "benchmarks.floors"]
TINY, USUAL, HUGE = (64, 64), (300, 400), (4000, 6000)
SHARD_BYTES, ROW_GROUP_BYTES = 200e6, 5e6
OWN_MODEL = """
class Net:
    def predict_batch(self, images):
        return [image[..., 0] for image in images]
"""


class Case(NamedTuple):
    count: int
    shape: tuple[int, int]
    is_cold: bool = False  # each command starts with an empty numba cache


CASES = {
    "1": Case(1, USUAL),
    "50-cold": Case(50, USUAL, is_cold=True),
    "50": Case(50, USUAL),
    "1000": Case(1000, USUAL),
    "10000": Case(10_000, USUAL),
    "1000-tiny": Case(1000, TINY),
    "10000-tiny": Case(10_000, TINY),
    "10-2MP": Case(10, (1155, 1732)),
    "10-24MP": Case(10, HUGE),
}


def write_sources(data: Path) -> None:
    """The folder's pairs again, as shards and as a catalogue beside it."""
    images = sorted((data / "images").iterdir())
    pairs = [(image, data / f"masks/{image.stem}.png") for image in images]
    each = images[0].stat().st_size
    for kind in ("tar", "parquet"):
        (data.parent / kind).mkdir()
    for start in range(0, len(pairs), step := int(SHARD_BYTES // each)):
        some = {i.stem: (i.read_bytes(), m.read_bytes()) for i, m in pairs[start : start + step]}
        members = [
            (key + ending, content)
            for key, files in some.items()
            for ending, content in zip((".jpg", ".mask.png"), files, strict=True)
        ]
        (data.parent / f"tar/{start}.tar").write_bytes(tarred(members))
        columns = dict(zip(("image", "mask"), zip(*some.values(), strict=True), strict=True))
        content = parquet(columns, row_group_size=max(1, int(ROW_GROUP_BYTES // each)))
        (data.parent / f"parquet/{start}.parquet").write_bytes(content)
    rows = (json.dumps({"sku": i.stem, "image": str(i), "mask": str(m)}) for i, m in pairs)
    (data.parent / "catalogue.jsonl").write_text("\n".join(rows))


def commands(scratch: Path) -> dict[str, list[object]]:
    data, ft, net = scratch / "data", scratch / "ft", scratch / "neural"
    images, masks, maps = data / "images", data / "masks", ft / "exports/maps/ft/1"
    two_sizes = "--size=400x400,1280x720"
    (scratch / "own.py").write_text(OWN_MODEL)

    def run(source: Path, out: Path, *options: object) -> tuple[object, ...]:
        return "run", source, *options, "--out", out

    def export(run: Path, *options: str) -> tuple[object, ...]:
        return "export", run, *options, "--out", mkdtemp(dir=scratch)

    ours = {
        "`plan`": ("plan", data, "--out", net),
        "`run`, `neural`, with cut-outs": (job := run(images, net, "--export=cutouts")),
        "The same again": job,
        "`detect`, `neural`, cut-outs": ("detect", images, "-wcutouts", "--out", scratch / "cut"),
        "`export`, thumbnails": export(net, "-wthumbnails", two_sizes),
        "`run`, `ft`, with scores": run(data, ft, "-mft"),
        "The same from tar": run(scratch / "tar", scratch / "a", "-mft"),
        "The same from Parquet": run(scratch / "parquet", scratch / "b", "-mft"),
        "The same from a catalogue": run(scratch / "catalogue.jsonl", scratch / "c", "-mft"),
        "`run`, own model, full size": run(data, scratch / "own", f"-m{scratch}/own.py:Net"),
        "`export`, maps": ("export", ft),
        **{
            f"`export`, {f}": export(ft, f"--format={f}") for f in ("webdataset", "parquet", "zarr")
        },
        "`score`": ("score", maps, "--masks", masks),
        "`score`, all extra metrics": (
            *("score", maps, "--masks", masks),
            "--metrics=dice,iou,boundary_iou,mba,boundary_f,hce",
        ),
        "`report`, for a paper": ("report", ft, scratch / "own"),
        "`compare`": ("compare", ft, scratch / "own"),
    }
    return {name: [*SALIENCY, *arguments] for name, arguments in ours.items()} | {
        "Floor: decode images and masks": [*FLOOR, "-", images, masks],
        "Floor: decode maps and masks": [*FLOOR, "-", maps, masks],
        "Floor: decode and write maps": [*FLOOR, mkdtemp(dir=scratch), maps],
    }


def column(case: Case) -> dict[str, str]:
    with TemporaryDirectory() as scratch:
        write_collages(data := Path(scratch, "data"), case.count, case.shape)
        write_sources(data)
        cells = {}
        for name, command in commands(Path(scratch)).items():
            environment = {"NUMBA_CACHE_DIR": mkdtemp(dir=scratch)} if case.is_cold else {}
            usage = measure(command, **environment)
            cells[name] = f"{usage.seconds:.1f} s, {usage.total_bytes / 1e9:.2f} GB"
        return cells


def main(_data: Path, *names: str) -> None:
    columns = {name: column(CASES[name]) for name in names or CASES}
    rows = next(iter(columns.values()))
    print_table(["", *columns], ([row, *(each[row] for each in columns.values())] for row in rows))


if __name__ == "__main__":
    main(Path(), *sys.argv[1:])
