"""Pretrained backbones, from the model hub at a pinned revision or from the user's folder."""

import os
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.models.snapshot import digest_of

FILE = "model.safetensors"

_DINOV2_BLOCKS = 12
# Each linear layer of a block, and those of the checkpoint that lie side by side in it.
_DINOV2_PROJECTIONS = {
    "project": [f"attention.attention.{part}" for part in ("query", "key", "value")],
    "mix": ["attention.output.dense"],
    "expand": ["mlp.fc1"],
    "reduce": ["mlp.fc2"],
}
_WEIGHT_LEVELS = 63  # with more, the 16-bit sums of processors without VNNI would overflow


class Backbone(NamedTuple):
    repository: str
    revision: str
    digest: str  # of the file, so that a copy in a user's folder gives the same maps

    def __str__(self) -> str:
        return f"{self.repository}@{self.revision}"

    def locate(self, folder: str | None = None) -> Path:
        """The checkpoint in `folder`, or in the hub's cache, into which it is downloaded once."""
        path = Path(folder, FILE).expanduser() if folder else self._download()
        if not path.is_file():
            raise ValueError(f"there is no {path}: save {self._address} there")
        if digest_of(path) != self.digest:
            raise ValueError(f"{path} is damaged or another model: replace it by {self._address}")
        return path

    def load(self, folder: str | None = None) -> dict[str, Array]:
        from safetensors.numpy import load_file

        return load_file(self.locate(folder))

    @property
    def _address(self) -> str:
        return f"https://huggingface.co/{self.repository}/resolve/{self.revision}/{FILE}"

    def _download(self) -> Path:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.repository, FILE, revision=self.revision))
        except Exception as error:  # the hub's errors share no class with those of its HTTP client
            raise ValueError(
                f"{self.repository} is not on this machine, and could not be downloaded "
                f"({type(error).__name__}). Connect once, or save {self._address} in a folder "
                "and add :backbone=FOLDER to the method"
            ) from error


DINOV2 = Backbone(
    "facebook/dinov2-base",
    "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "67064677de40e02a09f6af2ecc7b9deb",
)
MOBILENET = Backbone(
    "timm/mobilenetv3_large_100.ra_in1k",
    "96f46a1c52932f27492dff66c72378eb99b443a7",
    "450e4036fa3d13541f23c2c5d0cd7080",
)


def dinov2_weights(folder: str | None = None) -> dict[str, Array]:
    """The checkpoint as `neural-large` has it: under its names, with linear layers rounded."""
    weights = DINOV2.load(folder)
    named = {
        "class_token": weights["embeddings.cls_token"],
        "positions": weights["embeddings.position_embeddings"],
        "patches.weight": weights["embeddings.patch_embeddings.projection.weight"],
        "patches.bias": weights["embeddings.patch_embeddings.projection.bias"],
    }
    for block in range(_DINOV2_BLOCKS):
        theirs, ours = f"encoder.layer.{block}", f"blocks.{block}"
        for half in (1, 2):
            named[f"{ours}.scale{half}"] = weights[f"{theirs}.layer_scale{half}.lambda1"]
            for kind in ("weight", "bias"):
                named[f"{ours}.norm{half}.{kind}"] = weights[f"{theirs}.norm{half}.{kind}"]
        for layer, parts in _DINOV2_PROJECTIONS.items():
            matrix, bias = (
                np.concatenate([weights.pop(f"{theirs}.{part}.{kind}") for part in parts])
                for kind in ("weight", "bias")
            )
            steps = np.abs(matrix).max(axis=1).clip(min=1e-30) / _WEIGHT_LEVELS
            levels = np.rint(matrix / steps[:, None]).astype(np.int8)
            named[f"{ours}.{layer}.levels"] = cv2.transpose(levels)  # NumPy's is far slower
            named[f"{ours}.{layer}.steps"], named[f"{ours}.{layer}.bias"] = steps, bias
    return {f"dinov2.{name}": array for name, array in named.items()}
