"""What surrounds a network: from an image to its input, and from its output to a map."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, TypeAlias

import cv2
import numpy as np
from annotated_types import Ge, Gt, Le

from saliency_tasks.arrays import ROUNDING_SLACK, Array, Image, Map, quantise, resize

Side: TypeAlias = Annotated[int, Ge(1), Le(8192)]
Spread: TypeAlias = Annotated[float, Gt(0)]
Normalisation: TypeAlias = Literal["imagenet", "unit", "symmetric", "none"]
Activation: TypeAlias = Literal["none", "sigmoid", "softmax", "minmax"]
Resizing: TypeAlias = Literal["area", "bilinear", "pillow", "skimage"]

# The mean and standard deviation, of values in [0, 1].
_NORMALISATIONS = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "unit": ((0.0,) * 3, (1.0,) * 3),
    "symmetric": ((0.5,) * 3, (0.5,) * 3),
    "none": ((0.0,) * 3, (1 / 255,) * 3),
}


@dataclass(frozen=True)
class Framing:
    """`prepare` and `finish` need no network, so other workers can run them beside a GPU.

    Attributes:
        by_maximum: Whether the resized image is divided by its largest value, and not by 255.
        stretches_last: Whether `minmax` comes after the map is resized.
    """

    size: tuple[int, int] | None = None
    mean: tuple[float, ...] = _NORMALISATIONS["imagenet"][0]
    std: tuple[float, ...] = _NORMALISATIONS["imagenet"][1]
    bgr: bool = False
    activation: Activation = "none"
    output: int = 0
    resizing: Resizing = "area"
    by_maximum: bool = False
    stretches_last: bool = False

    def prepare(self, image: Image) -> Array:
        """(H, W, 3) in levels of 0 to 255. Bytes travel to a GPU faster than floats would."""
        pixels = _resized(image, self.size or image.shape, self.resizing)
        if self.by_maximum:
            pixels = pixels * np.float32(255 / (float(pixels.max()) or 1))
        return np.ascontiguousarray(pixels[..., ::-1] if self.bgr else pixels)

    @property
    def factors_and_offsets(self) -> Array:
        """(2, 3, 1, 1): what normalises prepared pixels whose channels come first."""
        mean, std = np.array([self.mean, self.std])[:, :: -1 if self.bgr else 1, None, None]
        return np.array([1 / (255 * std), -mean / std], np.float32)

    def finish(self, name: str, result: Array, image: Image) -> Map:
        """From the output of the network `name` for one image."""
        what, activation = f"the output of the model {name}", self.activation
        values = _plane(result.astype(np.float32, copy=False), activation == "softmax", what)
        low, high = values.min(), values.max()
        if np.isnan(low):
            raise ValueError(f"{what} holds NaN")
        if activation in ("sigmoid", "softmax"):
            values = (1 + np.tanh(values / 2)) / 2
        elif activation == "none" and (low < -ROUNDING_SLACK or high > 1 + ROUNDING_SLACK):
            raise ValueError(f"{what} spans {low:g} to {high:g}: set activation=sigmoid or minmax")
        # U2-Net's authors resize the image with scikit-image, and the map with Pillow.
        resizing = "pillow" if self.resizing == "skimage" else self.resizing
        values = _resized(values, image.shape, resizing)
        if activation == "minmax":
            low, high = (values.min(), values.max()) if self.stretches_last else (low, high)
            values = (values - low) / ((high - low) or 1)
        return quantise(values, what)


_ISNET = Framing(
    (1024, 1024), (0.5,) * 3, (1.0,) * 3, False, "minmax", 0, "bilinear", stretches_last=True
)
PRESETS = {
    "u2net": Framing((320, 320), activation="minmax", resizing="skimage", by_maximum=True),
    "isnet": _ISNET,
    "rmbg": _ISNET,  # RMBG 1.4 is an IS-Net, and RMBG 2.0 a BiRefNet
    "birefnet": Framing((1024, 1024), activation="sigmoid", output=-1, resizing="pillow"),
}


def framing_from(
    _model: Any = None,
    *,
    preset: Literal["u2net", "isnet", "rmbg", "birefnet"] | None = None,
    size: Side | tuple[Side, Side] | None = None,
    normalisation: Normalisation | None = None,
    mean: tuple[float, float, float] | None = None,
    std: tuple[Spread, Spread, Spread] | None = None,
    channels: Literal["rgb", "bgr"] = "rgb",
    activation: Activation | None = None,
    output: int | None = None,
    resizing: Resizing | None = None,
) -> Framing:
    """These are the parameters of every network. Each overrides the preset's."""
    usual_mean, usual_std = _NORMALISATIONS[normalisation] if normalisation else (None, None)
    given: dict[str, Any] = {
        "size": (size, size) if isinstance(size, int) else size,
        "mean": mean or usual_mean,
        "std": std or usual_std,
        "bgr": channels == "bgr",
        "activation": activation,
        "output": output,
        "resizing": resizing,
    }
    stated = {name: value for name, value in given.items() if value is not None}
    return replace(PRESETS[preset] if preset else Framing(), **stated)


def _plane(result: Array, has_two_classes: bool, what: str) -> Array:
    classes = 1 + has_two_classes
    planes = result.reshape((1,) * (4 - result.ndim) + result.shape)
    if planes.shape[1] != classes:
        planes = np.moveaxis(planes, -1, 1)
    if result.ndim not in (2, 3, 4) or planes.shape[:2] != (1, classes):
        wanted = "two classes" if has_two_classes else "one map (or two, with activation=softmax)"
        raise ValueError(f"{what} has shape {result.shape}, but must be {wanted}")
    return planes[0, 1] - planes[0, 0] if has_two_classes else planes[0, 0]


def _resized(values: Array, shape: tuple[int, ...], resizing: Resizing) -> Array:
    """All four are bilinear. They differ in how they smooth what they reduce."""
    height, width = shape[:2]
    if values.shape[:2] == (height, width):
        return values
    factors = values.shape[1] / width, values.shape[0] / height
    if resizing == "area" and max(factors) > 2:
        return cv2.resize(values, (width, height), interpolation=cv2.INTER_AREA)
    if resizing == "pillow":
        from PIL.Image import Resampling, fromarray

        return np.asarray(fromarray(values).resize((width, height), Resampling.BILINEAR))
    if resizing == "skimage":
        across, down = (max((factor - 1) / 2, 1e-3) for factor in factors)
        floats, border = values.astype(np.float32), cv2.BORDER_CONSTANT
        values = cv2.GaussianBlur(floats, (0, 0), across, sigmaY=down, borderType=border)
    return resize(values, shape)
