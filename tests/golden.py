"""A coarse record of what each stage gives for one image, by recipe.

`python -m tests.golden` records new recipes and forgets old ones. It never changes the record of
a recipe, so the only way to a changed output is a new version.
"""

import json
from pathlib import Path

import numpy as np
from skimage import data

from flows.engine.sources import IMAGE_FILE, LIGHT, MASK_FILE, File, digest_of
from flows.stages import IMAGE, MASK, boxes_of, scores_of
from saliency_tasks.lighting import KINDS, Light
from saliency_tasks.methods.fused.training import example
from saliency_tasks.registry import METHODS, build_method, method_parameters
from saliency_tasks.stage import compute, in_order
from storage.decoding import encode_png

RECORD = Path(__file__).with_name("golden.json")
PARTS = 13


def signature(value):
    """Weighted means of consecutive parts: steady under rounding, but not under a real change."""
    parts = np.array_split(np.asarray(value, np.float64).ravel(), min(PARTS, value.size))
    means = (np.average(part, weights=np.arange(len(part)) % 7 + 1) for part in parts)
    return [float(f"{mean:.5g}") for mean in means]


def signatures(folder):
    image = data.astronaut()[:, 32:-32]
    image = np.concatenate([image, image[::-1][:88]])  # larger than the working size
    y, x = np.indices(image.shape[:2])
    mask = (np.hypot(y - 260, x - 200) < 150) * np.uint8(255)
    known = {LIGHT: Light("gain", 0.8)}
    for source, pixels in {IMAGE_FILE: image, MASK_FILE: mask}.items():
        path = Path(folder, f"{source.name}.png")
        path.write_bytes(encode_png(pixels))
        known[source] = File(str(path), digest_of(path.read_bytes()), *pixels.shape[:2])
    needs_members = {name: "of" in method_parameters(name) for name in METHODS}
    targets = [
        build_method(name, IMAGE, **({"of": ["ft", "lc"]} if members else {}))
        for name, members in needs_members.items()
    ]
    plain = build_method("ft", IMAGE)
    scores = scores_of(plain, stretch=True)
    targets += [scores, boxes_of(plain, ["16:9"]), example(IMAGE, MASK, mirrored=True)]
    found = {
        f"{stage.name} {stage.recipe}": signature(compute(stage, known))
        for stage in in_order(targets)
        if stage.stored
    }
    found[f"evaluate {scores.recipe}"] = signature(known[scores][:PARTS])  # the metrics
    for name, kind in KINDS.items():
        relit = IMAGE(known[IMAGE.inputs[0]], Light(name, kind.neutral * 0.6))
        found[f"relight.{name} {IMAGE.recipe}"] = signature(relit)
    return found


if __name__ == "__main__":
    from tempfile import TemporaryDirectory

    old = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    with TemporaryDirectory() as scratch:
        new = sorted(signatures(scratch).items())
    lines = (f"{json.dumps(name)}: {json.dumps(old.get(name, value))}" for name, value in new)
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
