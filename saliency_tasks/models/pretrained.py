"""Files from the model hub: users' networks, and backbones at a pinned revision."""

import os
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import cv2
import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.models.snapshot import digest_of
from saliency_tasks.registry.text import HubFile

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
        advice = f"Connect once, or save {self._address} in a folder and add :backbone=FOLDER"
        return _download(HubFile(self.repository, FILE, self.revision), f"{advice} to the method")


def from_hub(
    url: str, revision: str | None, names_beside: Callable[[Path], list[str]]
) -> tuple[Path, str]:
    """The file `hf://OWNER/REPO/FILE`, with those that it needs beside it, and its commit."""
    file, advice = HubFile.at(url), "Check the name, the revision and your access"
    if revision:
        file = file._replace(revision=str(revision))
    path, inside = _download(file, advice), PurePosixPath(file.path)
    commit = path.parents[len(inside.parts) - 1].name  # the hub's cache has a folder for each
    for name in names_beside(path):
        _download(file._replace(path=str(inside.parent / name), revision=commit), advice)
    return path, commit


def _download(file: HubFile, advice: str) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    repository, path, revision, kind = file
    try:
        return Path(hf_hub_download(repository, path, revision=revision, repo_type=kind))
    except Exception as error:  # the hub's errors share no class with those of its HTTP client
        raise ValueError(
            f"{repository}/{path} is not on this machine, and could not be downloaded "
            f"({type(error).__name__}). {advice}"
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
