"""SDDLC: an illumination-invariant cue, times colour and location priors, then region growing.

"An Improved Saliency Detection for Different Light Conditions". This is a reconstruction from the
paper's prose, which names the steps but gives no rule for the growing and few constants. Ours were
chosen on DUTS-TR.

Departures:
- The feature is taken on L, a and b, each stretched over its range, not on intensity alone.
- The feature becomes a saliency cue by its barrier distance from the border: what its outlines
  enclose is salient.
- The growing rule, described in `growing`, is ours.
- All steps work on an image of at most 160 pixels a side.
"""

from typing import Annotated, TypeAlias

from annotated_types import Ge, Le

from saliency_tasks.arrays import Array, Image, Map
from saliency_tasks.features.priors import location_prior
from saliency_tasks.methods.centre import centred_gaussian
from saliency_tasks.methods.sddlc import cues
from saliency_tasks.methods.sddlc.growing import grow_regions
from saliency_tasks.stage import Stage

Bins: TypeAlias = Annotated[int, Ge(2), Le(256)]
Width: TypeAlias = Annotated[float, Ge(0.02), Le(10)]

_BINS = 32
_SIGMA = 0.05
_KAPPA = 0.1
_COLOUR_SIGMA = 0.25
_LOCATION_SIGMA = 0.35


def build(
    image: Stage,
    *,
    bins: Bins = _BINS,
    sigma: Width = _SIGMA,
    kappa: Width = _KAPPA,
    colour_sigma: Width = _COLOUR_SIGMA,
    location_sigma: Width = _LOCATION_SIGMA,
    grow: bool = True,
) -> Stage:
    """The whole method.

    Args:
        bins: Of the locality-sensitive histograms.
        sigma: Their reach, as a share of the image's height and width.
        kappa: Values that differ by this share of a pixel's own count as about equal to it.
        colour_sigma: How far from the image's coldest colour the colour prior stays low.
        location_sigma: The width of the location prior, as a share of height and width.
        grow: Without it, the map is the product of the three cues.
    """
    inputs = image, _feature(image, bins, sigma, kappa), _colour(image, colour_sigma)
    params = {"location_sigma": location_sigma, "grow": grow}
    return Stage("sddlc", fuse, inputs, params, rounding=1)  # growing magnifies small differences


def build_feature(
    image: Stage, *, bins: Bins = _BINS, sigma: Width = _SIGMA, kappa: Width = _KAPPA
) -> Stage:
    """The invariant cue as a map, from the stage that `build` stores."""
    return Stage("sddlc.iif.map", cues.feature_map, (_feature(image, bins, sigma, kappa), image))


def build_colour(image: Stage, *, colour_sigma: Width = _COLOUR_SIGMA) -> Stage:
    """The colour prior as a map, from the stage that `build` stores."""
    return Stage("sddlc.colour.map", cues.enlarged_map, (_colour(image, colour_sigma), image))


def build_location(image: Stage, *, location_sigma: Width = _LOCATION_SIGMA) -> Stage:
    """The location prior as a map."""
    return Stage("sddlc.location", centred_gaussian, (image,), {"sigma": location_sigma})


def _feature(image: Stage, bins: int, sigma: float, kappa: float) -> Stage:
    params = {"bins": bins, "sigma": sigma, "kappa": kappa}
    return Stage("sddlc.iif", cues.feature, (image,), params, view=cues.enlarged)


def _colour(image: Stage, sigma: float) -> Stage:
    return Stage("sddlc.colour", cues.warmth, (image,), {"sigma": sigma}, view=cues.warmth_view)


def fuse(
    image: Image, invariant: Array, warmth: Array, *, location_sigma: float, grow: bool
) -> Map:
    """Multiply the cues and grow regions from the product.

    The paper divides the product by its sum, which the final stretch would undo.
    """
    saliency = cues.enclosure(invariant) * warmth
    saliency *= location_prior(warmth.shape, sigma=location_sigma)
    if grow:
        saliency = grow_regions(saliency, cues.stretched_lab(image), invariant)
    return cues.enlarged_map(saliency, image)
