"""Methods by name.

A method is a function `build(image: Stage, *, parameter=default, ...) -> Stage` whose last stage
gives a `Map` of the image's size. Its module loads on first use.
"""

from collections.abc import Callable, Mapping
from functools import cache
from inspect import signature
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from saliency_tasks.registry.parameters import checked, defaults_of, suggestion
from saliency_tasks.registry.text import (
    Method,
    is_own_model,
    method_label,
    parse_method,
    with_paths_from,
)
from saliency_tasks.stage import Stage

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

__all__ = [
    "DEFAULT_METHOD",
    "METHODS",
    "Method",
    "build_method",
    "list_methods",
    "method_label",
    "method_parameters",
    "parse_method",
    "with_paths_from",
]

DEFAULT_METHOD = "neural"
PLUGIN_GROUP = "saliency.methods"


class Entry(NamedTuple):
    builder: str  # "module:function" under saliency_tasks.methods
    summary: str
    fixed: Mapping[str, Any] = {}  # parameters that the name itself sets


METHODS = {
    "neural": Entry("neural:build", "A small network: MobileNetV3 with a fine decoder"),
    "neural-large": Entry("neural:build_large", "The most accurate: DINOv2 with a fine decoder"),
    "fused": Entry("fused:build", "Texture, invariant and contrast cues in a small learned model"),
    "ocltp": Entry("ocltp:build", "Opposing-colour local ternary patterns and FastMap"),
    **{
        f"ocltp.{space}": Entry("ocltp:build", f"OC-LTP in {space} alone", {"spaces": (space,)})
        for space in ("rgb", "hsl", "luv", "cmy", "lab", "hsv", "ycbcr", "opponent")
    },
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
    "mean": Entry("combine:build_mean", "The mean of other methods' maps: mean:of=ocltp+rc"),
    "product": Entry("combine:build_product", "The product of other methods' maps"),
    "fastmap": Entry("combine:build_fastmap", "The main FastMap axis of other methods' maps"),
}


def build_method(method: Method, image: Stage, /, **params: Any) -> Stage:
    """The last stage of `method`, reading from `image`.

    `method` is a callable, or text as `parse_method` reads it. `params` override the text's.
    Whatever is wrong with either is a ValueError of one line.
    """
    method, written = parse_method(method)
    params = written | params
    if isinstance(method, str) and (head := method.partition(":")[0]) in METHODS and head != method:
        raise ValueError(f"{method}: write parameters as {head}:name=value,name=value")
    if not isinstance(method, str) or is_own_model(method):
        return _own_model(method, image, params, method_label(method, {}))
    if method in METHODS:
        entry, builder = METHODS[method], _built_in(method)
        return builder(image, **entry.fixed, **checked(method, builder, params, entry.fixed))
    reference, target = _plugin(method)
    if _is_builder(target):
        return target(image, **checked(method, target, params))
    return _own_model(reference, image, params, method)


def is_built_in(method: Method) -> bool:
    return parse_method(method)[0] in tuple(METHODS)  # a user's callable may have no hash


def list_methods() -> dict[str, str]:
    """The summary of every method by its name, plug-ins included."""
    summaries = {name: entry.summary for name, entry in METHODS.items()}
    for point in _plugins():
        summaries.setdefault(point.name, f"Plug-in: {point.value}")
    return summaries


def method_parameters(name: str) -> dict[str, Any]:
    """The default of each parameter of a listed method; `...` where one must be given."""
    if name in METHODS:
        defaults = defaults_of(_built_in(name))
        return {key: value for key, value in defaults.items() if key not in METHODS[name].fixed}
    return defaults_of(_plugin(name)[1])


def _own_model(model: Method, image: Stage, params: dict[str, Any], name: str) -> Stage:
    image = image.whole or image
    if isinstance(model, str) and model.lower().endswith(".onnx"):
        from saliency_tasks.models import onnx

        return onnx.build(image, model, name, params)
    from saliency_tasks.models import python

    return python.build(image, model, name, params)


@cache
def _built_in(name: str) -> Callable[..., Stage]:
    return resolve_name(f"saliency_tasks.methods.{METHODS[name].builder}")


def _plugins() -> "EntryPoints":
    from importlib.metadata import entry_points

    return entry_points(group=PLUGIN_GROUP)


@cache
def _plugin(name: str) -> tuple[str, Callable[..., Any]]:
    """The "module:attribute" of a plug-in, and the thing that it names."""
    for point in _plugins().select(name=name):
        try:
            return f"{point.module}:{point.attr}", point.load()
        except Exception as error:
            raise ValueError(f"the plug-in {name} ({point.value}) fails: {error!r}") from error
    hint = suggestion(name, list_methods())
    raise ValueError(f"unknown method {name!r}{hint} (`saliency methods` lists them all)")


def _is_builder(target: Callable[..., Any]) -> bool:
    return signature(target).return_annotation in (Stage, "Stage")
