"""The built-in networks, as ONNX files. `saliency_tasks.training` makes them."""

from functools import partial
from pathlib import Path

from saliency_tasks.models.framing import Framing
from saliency_tasks.models.model import Model, network_stage
from saliency_tasks.models.onnx import EIGHT_BIT_ROUNDING, RESOURCES, Network
from saliency_tasks.models.pretrained import DINOV2
from saliency_tasks.models.snapshot import digest_of
from saliency_tasks.stage import Stage

SIDES = {"neural": 320, "neural-large": 352}  # of their inputs


def build(image: Stage) -> Stage:
    return _stage("neural", image, None)


def build_large(image: Stage, *, backbone: str | None = None) -> Stage:
    """`backbone` is a folder with DINOv2's model.safetensors, in place of the model hub."""
    DINOV2.locate(backbone)  # here, so that it is downloaded once and where the user sees it
    return _stage("neural-large", image, backbone, rounding=EIGHT_BIT_ROUNDING, memory=1e9)


def shipped_file(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.onnx")


def _stage(name: str, image: Stage, backbone: str | None, **options: float) -> Stage:
    fingerprint, framing = str(digest_of(shipped_file(name))), Framing((SIDES[name],) * 2)
    model = Model(fingerprint, partial(_load, name, backbone, framing))
    return network_stage(
        name, model, image, framing, fingerprint=fingerprint, resources=RESOURCES, **options
    )


def _load(name: str, backbone: str | None, framing: Framing) -> Network:
    """Each worker reads its own installed copy, so no weights are sent."""
    return Network(shipped_file(name), name, backbone, framing)
