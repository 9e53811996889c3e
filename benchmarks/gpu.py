"""Networks on a GPU with scores, beside a plain DataLoader loop, and beside the processor's scores.

The loops score in their main process, with PySODMetrics or with this project's `score`.
python -m benchmarks.gpu METHOD SCORER FOLDER COUNT runs one of them.
"""

import os
import sys
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image

from saliency_tasks.methods.neural import SIDES, shipped_file
from saliency_tasks.training.networks import Small

IMAGES, SLOW_IMAGES, COMPARED, BATCH = 20_000, 640, 200, 32
TORCH = f"{__name__}:Net:size=320,normalisation=none,activation=sigmoid,weights="


class Net(torch.nn.Module):
    """`neural` as a researcher would have it: channels first, and logits."""

    def __init__(self) -> None:
        super().__init__()
        self.network = Small()

    def forward(self, images: torch.Tensor) -> Any:
        return self.network(images.permute(0, 2, 3, 1))


class Pairs(torch.utils.data.Dataset):
    def __init__(self, folder: Path, count: int, side: int) -> None:
        self.paths, self.side = sorted((folder / "images").iterdir())[:count], side

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        image = np.asarray(Image.open(path := self.paths[index]).convert("RGB"))
        mask = Image.open(path.parents[1] / f"masks/{path.stem}.png").convert("L")
        return cv2.resize(image, (self.side, self.side)), np.asarray(mask)


def collate(pairs: list[tuple[np.ndarray, np.ndarray]]) -> tuple[torch.Tensor, list[np.ndarray]]:
    return torch.from_numpy(np.stack([image for image, _ in pairs])), [mask for _, mask in pairs]


def network_on_gpu(method: str, folder: Path) -> Callable[[torch.Tensor], np.ndarray]:
    if method in SIDES:
        from saliency_tasks.models.onnx import open_session

        session = open_session(
            file := shipped_file(method), file.read_bytes(), method, None, "cuda"
        )
        return lambda images: session.run(["saliency"], {"images": images.numpy()})[0]
    (net := Net()).load_state_dict(torch.load(folder / "net.pth"))
    net.cuda().eval().requires_grad_(False)
    return lambda images: net(images.cuda().permute(0, 3, 1, 2).float())[0].sigmoid().cpu().numpy()


def scorer_of(name: str) -> Callable[[np.ndarray, np.ndarray], Any]:
    if name == "score":
        from saliency_tasks import score

        return score
    import py_sod_metrics as field

    metrics = field.MAE(), field.Fmeasure(), field.Smeasure(), field.Emeasure()
    every = [*metrics, field.WeightedFmeasure()]
    return lambda saliency, mask: [metric.step(saliency, mask) for metric in every]


def loop(method: str, scorer: str, folder: Path, count: int) -> None:
    """Leaves the seconds of each image after the first batch in a file."""
    cv2.setNumThreads(0)
    pairs, workers = Pairs(folder, count, SIDES.get(method, 320)), (os.cpu_count() or 2) - 1
    batches = iter(
        torch.utils.data.DataLoader(pairs, BATCH, num_workers=workers, collate_fn=collate)
    )
    network, score, ends = network_on_gpu(method, folder), scorer_of(scorer), []
    for images, masks in batches:
        for saliency, mask in zip(network(images), masks, strict=True):
            score(cv2.resize(saliency[0] * 255 + 0.5, mask.shape[::-1]).astype(np.uint8), mask)
        ends.append(time.perf_counter())
    (folder / "each.txt").write_text(str((ends[-1] - ends[0]) / (count - BATCH)))


def write_inputs(ecssd: Path, folder: Path, count: int) -> None:
    """A number after the end of each JPEG makes the files differ."""
    from saliency_tasks.training.designs import DESIGNS

    for kind in ("images", "masks"):
        (folder / kind).mkdir(parents=True)
    for number, path in islice(enumerate(cycle(sorted((ecssd / "images").iterdir()))), count):
        (folder / f"images/{number:05d}.jpg").write_bytes(path.read_bytes() + b"%d" % number)
        mask = ecssd / f"ground_truth_mask/{path.stem}.png"
        (folder / f"masks/{number:05d}.png").write_bytes(mask.read_bytes())
    net = Net()
    net.network = DESIGNS["neural"].first_network(shipped_file("neural"), backbone=None, seed=0)
    torch.save(net.state_dict(), folder / "net.pth")


def main(data: Path, count: int = IMAGES, names: tuple[str, ...] = (*SIDES, "PyTorch")) -> None:
    from benchmarks.commands import measure, saliency, summary_of
    from benchmarks.timing import print_table

    def row(name: str, folder: Path) -> list[Any]:
        method = name if name in SIDES else f"{TORCH}{folder}/net.pth"
        job, scores = ("run", folder, "-m", method, "--out"), []
        for device in ("cpu", "cuda"):  # which also compiles the kernels
            saliency(*job, out := folder.parent / name / device, "--device", device, *few)
            scores.append(summary_of(out)["scores"][0]["s_measure"])
        ours = saliency(*job, out := folder.parent / name / "all", "--device=cuda").seconds
        assert summary_of(out)["scores"][0]["n"] == count
        peer = [sys.executable, "-m", __name__, name]
        fast = measure([*peer, "score", folder, count]).seconds
        measure([*peer, "field", folder, SLOW_IMAGES])
        slow = count * float((folder / "each.txt").read_text())
        return [name, ours, fast, fast / ours, slow / ours, *(f"{each:.4f}" for each in scores)]

    few = "--limit", COMPARED
    with TemporaryDirectory() as scratch:
        write_inputs(data / "ECSSD", folder := Path(scratch, "data"), count)
        header = ["", "run, s", "loop with score, s", "times as fast", "as with PySODMetrics"]
        print_table([*header, "S, processor", "S, GPU"], (row(name, folder) for name in names))


if __name__ == "__main__":
    loop(sys.argv[1], sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]))
