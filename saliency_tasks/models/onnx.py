"""An ONNX network as a method. It takes one image, channels first or last, and gives one map."""

import os
import re
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import cv2
import numpy as np
from annotated_types import Ge, Gt, Le

from saliency_tasks.arrays import ROUNDING_SLACK, Array, Image, resize
from saliency_tasks.models.model import Model
from saliency_tasks.models.pretrained import DINOV2, dinov2_weights
from saliency_tasks.models.snapshot import Copy, Snapshot, absolute
from saliency_tasks.stage import Stage

Side: TypeAlias = Annotated[int, Ge(1), Le(8192)]
Spread: TypeAlias = Annotated[float, Gt(0)]
Normalisation: TypeAlias = Literal["imagenet", "unit", "symmetric", "none"]
Activation: TypeAlias = Literal["none", "sigmoid", "softmax", "minmax"]

EIGHT_BIT_ROUNDING = 1
"""The `Stage.rounding` of a network that may be quantised, as any ONNX file may."""

# The mean and standard deviation, of values in [0, 1].
_NORMALISATIONS = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "unit": ((0.0,) * 3, (1.0,) * 3),
    "symmetric": ((0.5,) * 3, (0.5,) * 3),
    "none": ((0.0,) * 3, (1 / 255,) * 3),
}
_INPUT_TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}
# How protobuf writes the key "location" of a tensor kept in another file, and its value's length.
_EXTERNAL_DATA = re.compile(rb"\n\x08location\x12([\x01-\x7f])")


@dataclass(frozen=True)
class _Settings:
    size: tuple[int, int] | None = None
    mean: tuple[float, ...] = _NORMALISATIONS["imagenet"][0]
    std: tuple[float, ...] = _NORMALISATIONS["imagenet"][1]
    bgr: bool = False
    activation: Activation = "none"
    output: int = 0


def build(
    image: Stage,
    file: str,
    name: str,
    /,
    *,
    size: Side | tuple[Side, Side] | None = None,
    normalisation: Normalisation = "imagenet",
    mean: tuple[float, float, float] | None = None,
    std: tuple[Spread, Spread, Spread] | None = None,
    channels: Literal["rgb", "bgr"] = "rgb",
    activation: Activation = "none",
    output: Annotated[int, Ge(0)] = 0,
    backbone: str | None = None,
) -> Stage:
    """The stage of an ONNX file, which is loaded at once so that a mistake shows before a run."""
    path = absolute(file)
    if not path.is_file():
        raise ValueError(f"the model's file does not exist: {path}")
    if not (files := _files(path)).is_current():
        _files.cache_clear()
        files = _files(path)
    usual_mean, usual_std = _NORMALISATIONS[normalisation]
    shape = (size, size) if isinstance(size, int) else size
    bgr = channels == "bgr"
    settings = _Settings(shape, mean or usual_mean, std or usual_std, bgr, activation, output)
    load = partial(_load_snapshot, files, name, backbone, settings)
    model = Model(name, f"{files.fingerprint} {settings}", load)
    model.predictor()
    return replace(model.stage(image), rounding=EIGHT_BIT_ROUNDING)


@lru_cache(maxsize=4)
def _files(path: Path) -> Snapshot:
    """The graph, and the files beside it that hold its larger tensors."""
    graph = path.read_bytes()
    names = (graph[key.end() : key.end() + key[1][0]] for key in _EXTERNAL_DATA.finditer(graph))
    beside = (absolute(path.parent / os.fsdecode(name)) for name in names)
    return Snapshot.take([path, *(file for file in beside if file.is_relative_to(path.parent))])


def _load_snapshot(
    files: Snapshot, name: str, backbone: str | None, settings: _Settings
) -> "Network":
    graph, *_ = files.contents
    copy = Copy(files)  # the session holds or maps all that it needs, so the files may go
    return Network(copy.locate(graph), name, backbone, settings)


def _session(path: Path, name: str, backbone: str | None) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError:  # a Python that is newer than its wheels
        raise ValueError(f"{name} needs onnxruntime: install it, or use the method fused") from None
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # errors arrive as exceptions
    options.add_free_dimension_override_by_name("batch", 1)  # known shapes fuse better
    # A file made from `neural-large` names the hub's model as the place of its frozen tensors.
    if str(DINOV2).encode() in path.read_bytes():
        weights = dinov2_weights(backbone)  # copied into the session as it is made
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
        options.add_external_initializers(list(weights), values)
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise ValueError(
            f"the model {name} did not load: {' '.join(str(error).split())}"
        ) from error


class Network:
    """A loaded network, with the resizing, normalisation and activation around it."""

    def __init__(
        self, path: Path, name: str, backbone: str | None, settings: _Settings | None = None
    ) -> None:
        self.settings = settings = settings or _Settings()
        self.name, self.session = name, _session(path, name, backbone)

        inputs, outputs = self.session.get_inputs(), self.session.get_outputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in _INPUT_TYPES:
            found = ", ".join(f"{each.type} {each.shape}" for each in inputs)
            raise ValueError(f"the model {name} must take one float or uint8 image, not {found}")
        if settings.output >= len(outputs):
            raise ValueError(f"the model {name} has outputs 0 to {len(outputs) - 1} only")
        self.input, self.output = inputs[0], outputs[settings.output]
        self.channels_last = self.input.shape[3] == 3 != self.input.shape[1]
        sides = tuple(self.input.shape[1:3] if self.channels_last else self.input.shape[2:])
        fixed = sides if all(isinstance(side, int) for side in sides) else None
        if fixed and settings.size not in (None, fixed):
            raise ValueError(f"the model {name} takes size {fixed}, not {settings.size}")
        self.size = fixed or settings.size

    def __call__(self, image: Image) -> Array:
        settings, size = self.settings, self.size or image.shape
        dtype = _INPUT_TYPES[self.input.type]
        if dtype is np.uint8:  # such a network normalises the pixels itself
            values = _resample(image, size)
        else:
            mean, std = np.array([settings.mean, settings.std], np.float32)
            values = (_resample(image.astype(np.float32), size) / 255 - mean) / std
        values = values[..., ::-1] if settings.bgr else values
        values = values if self.channels_last else values.transpose(2, 0, 1)
        batch = np.ascontiguousarray(values[np.newaxis], dtype)
        (result,) = self.session.run([self.output.name], {self.input.name: batch})
        return _resample(self._activated(result.astype(np.float32)), image.shape)

    def _activated(self, result: Array) -> Array:
        activation, what = self.settings.activation, f"the output of the model {self.name}"
        classes = 2 if activation == "softmax" else 1
        planes = result.reshape((1,) * (4 - result.ndim) + result.shape)
        if planes.shape[1] != classes:
            planes = np.moveaxis(planes, -1, 1)
        if result.ndim not in (2, 3, 4) or planes.shape[:2] != (1, classes):
            wanted = "two classes" if classes == 2 else "one map (or two, with activation=softmax)"
            raise ValueError(f"{what} has shape {result.shape}, but must be {wanted}")
        values = planes[0, 1] - planes[0, 0] if classes == 2 else planes[0, 0]
        if np.isnan(values).any():
            raise ValueError(f"{what} holds NaN")
        if activation in ("sigmoid", "softmax"):
            return (1 + np.tanh(values / 2)) / 2
        low, high = values.min(), values.max()
        if activation == "minmax":
            return (values - low) / ((high - low) or 1)
        if low < -ROUNDING_SLACK or high > 1 + ROUNDING_SLACK:
            raise ValueError(f"{what} spans {low:g} to {high:g}: set activation=sigmoid or minmax")
        return values


def _resample(values: Array, shape: tuple[int, ...]) -> Array:
    """Bilinear, or by area where that would skip pixels."""
    if values.shape[0] > 2 * shape[0] or values.shape[1] > 2 * shape[1]:
        return cv2.resize(values, (shape[1], shape[0]), interpolation=cv2.INTER_AREA)
    return resize(values, shape)
