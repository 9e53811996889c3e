"""A job that needs nothing but this package."""

import numpy as np

from flows.settings import Job, make_job
from saliency_tasks.pictures.scenes import scenes
from storage.decoding import encode_jpeg, encode_png
from storage.folder import Folder
from storage.outputs import claim_folder

METHODS = ["neural", "ocltp", "sddlc", "ft", "centre"]
GAINS = [0.2, 0.5, 1, 1.5, 2]
CAUTION = "These pictures are collages made for the demo. Their scores are not a benchmark."


def demo_job(out: str) -> Job:
    """Write the pictures under `out`, and describe a run over them."""
    pictures = Folder(out) / "demo-pictures"
    claim_folder(pictures)
    for name, image, mask in scenes():
        pictures.write(f"images/{name}.jpg", encode_jpeg(image, 92))
        pictures.write(f"masks/{name}.png", encode_png(mask * np.uint8(255)))
    dataset = {"images": pictures.url, "name": "demo (not a benchmark)"}
    return make_job([dataset], methods=METHODS, light=GAINS, out=out)
