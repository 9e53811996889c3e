"""Methods by name.

A method is a function `build(image: Stage, *, parameter=default, ...) -> Stage` whose last stage
gives a `Map` of the image's size. Its module loads on first use.
"""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any, NamedTuple

from saliency_tasks.stage import Stage

DEFAULT_METHOD = "fused"


class Entry(NamedTuple):
    builder: str  # "module:function" under saliency_tasks.methods
    summary: str


METHODS = {
    "fused": Entry("fused:build", "Texture, invariant and contrast cues in a small learned model"),
    "ocltp": Entry("ocltp:build", "Opposing-colour local ternary patterns and FastMap"),
    "sddlc": Entry("sddlc:build", "Illumination-invariant feature, priors and region growing"),
    "sddlc.iif": Entry("sddlc:build_feature", "SDDLC's illumination-invariant cue alone"),
    "sddlc.colour": Entry("sddlc:build_colour", "SDDLC's colour prior alone"),
    "sddlc.location": Entry("sddlc:build_location", "SDDLC's location prior alone"),
    "centre": Entry("centre:build", "A centred Gaussian that ignores the image: the floor"),
    "ac": Entry("ac:build", "Centre-surround colour contrast (Achanta 2008)"),
    "ca": Entry("ca:build", "Context-aware patch distinctness (Goferman 2010)"),
    "chs": Entry("chs:build", "Hierarchical saliency with local consistency (Shi 2016)"),
    "ft": Entry("ft:build", "Frequency-tuned distance to the mean colour (Achanta 2009)"),
    "gbvs": Entry("gbvs:build", "Graph-based visual saliency (Harel 2006)"),
    "gmr": Entry("gmr:build", "Graph-based manifold ranking (Yang 2013)"),
    "hc": Entry("hc:build", "Histogram contrast (Cheng 2011)"),
    "hs": Entry("hs:build", "Hierarchical saliency (Yan 2013)"),
    "lc": Entry("lc:build", "Luminance contrast (Zhai and Shah 2006)"),
    "rbd": Entry("rbd:build", "Robust background detection (Zhu 2014)"),
    "rc": Entry("rc:build", "Region contrast (Cheng 2015, or its 2011 form)"),
    "sdsp": Entry("sdsp:build", "Frequency, colour and location priors (Zhang 2013)"),
    "sr": Entry("sr:build", "Spectral residual (Hou and Zhang 2007)"),
}


def build_method(method: str | Callable[..., Any], image: Stage, /, **params: Any) -> Stage:
    """The last stage of `method`, reading from `image`."""
    builder = resolve_name(f"saliency_tasks.methods.{METHODS[str(method)].builder}")
    return builder(image, **params)
