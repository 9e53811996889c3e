"""What each group of cues adds to `fused`: train without it, and score held-out images.

A group is removed by zeroing its measurements, which also zeroes the distance made from them.
The trainings are short, and the scores are of superpixels, before refinement.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.timing import print_table, sample, use_one_core
from saliency_tasks.arrays import Array
from saliency_tasks.lighting import apply_light
from saliency_tasks.methods.fused.cues import relate
from saliency_tasks.methods.fused.network import forward
from saliency_tasks.methods.fused.regions import ROWS
from saliency_tasks.methods.fused.training import COPIES, train
from saliency_tasks.methods.fused.training.examples import make_example, pack, unpack
from saliency_tasks.methods.fused.weights import decode
from saliency_tasks.metrics.thresholds import BETA_SQUARED

GROUPS = {
    "OC-LTP": ["ocltp"],
    "invariant feature": ["invariant"],
    "filter bank": ["filters", "deviation"],
    "paths": ["boundaries"],
}
EPOCHS = 3
HELD_OUT = 5  # every fifth image
LIGHTS = {copy: COPIES[copy][0].label for copy in (0, 1, 4)}
THRESHOLDS = np.linspace(-4, 4, 33)[:, None]  # on the logits

Examples = Sequence[Sequence[Array]]


def main(data: Path) -> None:
    use_one_core()
    folder = data / "DUTS-TR-2500"
    pairs = zip(sample(folder / "images", 2500), sample(folder / "masks", 2500, "L"), strict=True)
    compare(
        [
            [make_example(apply_light(image, light), mask > 128, mirrored=m) for light, m in COPIES]
            for image, mask in pairs
        ]
    )


def compare(examples: Examples) -> None:
    """Each change in `max_f` comes with its standard error over the images."""
    full = scores(examples, seed=0)
    print_table(["gain", *LIGHTS.values()], [["max_f with all cues", *full.mean(axis=1).tolist()]])

    def row(name: str, other: Array) -> list[str]:
        changes = other - full
        errors = changes.std(axis=1) / changes.shape[1] ** 0.5
        cells = zip(changes.mean(axis=1), errors, strict=True)
        return [name, *(f"{change:+.3f} ± {error:.3f}" for change, error in cells)]

    rows = [row("all cues, another seed", scores(examples, seed=1))]
    for name, parts in GROUPS.items():
        reduced = [[without(parts, copy) for copy in copies] for copies in examples]
        rows.append(row(f"without {name}", scores(reduced, seed=0)))
    print_table(["change at gain", *LIGHTS.values()], rows)


def without(parts: list[str], example: Array) -> Array:
    regions, truth = unpack(example)
    for part in parts:
        (regions.boundaries if part == "boundaries" else regions.table[ROWS[part]]).fill(0)
    return pack(regions, truth)


def scores(examples: Examples, *, seed: int) -> Array:
    """(lights, held-out images): the F-measure at each light's best threshold."""
    training = [copies for index, copies in enumerate(examples) if index % HELD_OUT]
    weights = decode(train(training, seed=seed, epochs=EPOCHS, log=lambda _: None))

    def curve(example: Array) -> Array:
        regions, truth = unpack(example)
        chosen = (forward(weights, *relate(regions)).logits > THRESHOLDS) * regions.area
        total = BETA_SQUARED * regions.area @ truth + chosen.sum(axis=1)
        return (1 + BETA_SQUARED) * (chosen @ truth) / np.maximum(total, 1e-9)

    curves = np.array([[curve(copies[c]) for copies in examples[::HELD_OUT]] for c in LIGHTS])
    return np.array([light[:, light.mean(axis=0).argmax()] for light in curves])
