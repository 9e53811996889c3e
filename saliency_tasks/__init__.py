"""The science: plain functions on arrays.

Names load on first use, so that a command which needs none of them does not wait for numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from saliency_tasks.boxes import find_boxes
    from saliency_tasks.detection import detect
    from saliency_tasks.lighting import relight
    from saliency_tasks.metrics import score
    from saliency_tasks.pictures.cutouts import cut_out

__all__ = ["cut_out", "detect", "find_boxes", "relight", "score"]

_HOMES = {
    "cut_out": "pictures.cutouts",
    "detect": "detection",
    "find_boxes": "boxes",
    "relight": "lighting",
    "score": "metrics",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
