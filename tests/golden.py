"""A coarse record of what each built-in stage gives for one image, by recipe.

`python -m tests.golden` writes it anew, and names the stages whose output has changed.
"""

import json
from pathlib import Path

import numpy as np
from skimage import data

from flows.graph.sources import IMAGE_FILE, LIGHT, MASK_FILE, File, digest_of
from flows.graph.stages import IMAGE, MASK, boxes_of, scores_of
from saliency_tasks.lighting import KINDS, Light
from saliency_tasks.methods.fused.training import example
from saliency_tasks.metrics import METRICS
from saliency_tasks.registry import METHODS, build_method, method_parameters
from saliency_tasks.stage import compute, in_order
from storage.decoding import encode_png

RECORD = Path(__file__).with_name("golden.json")
# Of the largest value of each kind: processors and libraries round differently.
TOLERANCES = {"means": 0.01, "roughness": 0.015}
# Thresholds and 8-bit arithmetic magnify that by up to these factors.
MAGNIFIED = {"neural-large": 6, "sddlc": 15, "sddlc.iif": 4, "sddlc.iif.map": 4}


def signature(value):
    """The means of a grid of blocks show where things are, and their roughness how sharp."""
    plane = np.atleast_2d(np.asarray(value, np.float64))
    plane = np.hstack(np.moveaxis(plane, -1, 0)) if plane.ndim == 3 else plane
    steps = sum(np.diff(plane, axis=axis, append=plane.take([-1], axis)) ** 2 for axis in (0, 1))
    parts = {"means": _block_means(plane, 8), "roughness": np.sqrt(_block_means(steps, 3))}
    return {kind: [float(f"{x:.4g}") for x in values] for kind, values in parts.items()}


def _block_means(plane, side):
    bands = np.array_split(plane, min(side, len(plane)))
    columns = min(side * side // len(bands), plane.shape[1])
    return [block.mean() for band in bands for block in np.array_split(band, columns, axis=1)]


def agrees(name, value, recorded):
    found, factor = signature(value), MAGNIFIED.get(name.split()[0], 1)
    return all(
        len(found[kind]) == len(recorded[kind])
        and np.allclose(
            found[kind], recorded[kind], 0, factor * share * np.abs(recorded[kind]).max()
        )
        for kind, share in TOLERANCES.items()
    )


def outputs():
    """By each stage's name and recipe."""
    image = data.astronaut()[:, 32:-32]
    image = np.concatenate([image, image[::-1][:88]])  # larger than the working size
    y, x = np.indices(image.shape[:2])
    mask = (np.hypot(y - 260, x - 200) < 150) * np.uint8(255)
    known = {LIGHT: Light("gain", 0.8)}
    for source, pixels in {IMAGE_FILE: image, MASK_FILE: mask}.items():
        content = encode_png(pixels)
        known[source] = File(source.name, digest_of(content), *pixels.shape[:2], content)
    needs_members = {name: "of" in method_parameters(name) for name in METHODS}
    targets = [
        build_method(name, IMAGE, **({"of": ["ft", "lc"]} if members else {}))
        for name, members in needs_members.items()
    ]
    plain = build_method("ft", IMAGE)
    scores = scores_of(plain, stretch=True)
    targets += [scores, boxes_of(plain, ["16:9"]), example(IMAGE, MASK, mirrored=True)]
    found = {
        f"{stage.name} {stage.recipe}": compute(stage, known)
        for stage in in_order(targets)
        if stage.stored
    }
    found[f"evaluate {scores.recipe}"] = known[scores][: len(METRICS)]
    for name, kind in KINDS.items():
        relit = IMAGE(known[IMAGE.inputs[0]], Light(name, kind.neutral * 0.6))
        found[f"relight.{name} {IMAGE.recipe}"] = relit
    return found


def recorded():
    return json.loads(RECORD.read_text())


if __name__ == "__main__":
    old, new = recorded(), dict(sorted(outputs().items()))
    for name, value in new.items():
        if name not in old or not agrees(name, value, old[name]):
            print(f"{name}: {'changed, with no new version' if name in old else 'new'}")
    lines = (f"{json.dumps(name)}: {json.dumps(signature(value))}" for name, value in new.items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
