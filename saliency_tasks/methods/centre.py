"""A centred Gaussian, the baseline of Judd et al., "Learning to Predict Where Humans Look", 2009.

It ignores the pixels, so no change of light moves it: a claim of robustness must clear this floor.
Unlike the paper's, it is stretched to the image's proportions.
"""

from typing import Annotated

from annotated_types import Ge, Le

from saliency_tasks.arrays import Image, Map, to_map
from saliency_tasks.features.priors import LOCATION_SIGMA, location_prior
from saliency_tasks.stage import Stage


def build(image: Stage, *, sigma: Annotated[float, Ge(0.05), Le(10)] = LOCATION_SIGMA) -> Stage:
    """The map falls to 1/e at `sigma` times the height or width from the centre."""
    return Stage("centre", centred_gaussian, (image,), {"sigma": sigma})


def centred_gaussian(image: Image, *, sigma: float) -> Map:
    return to_map(location_prior(image.shape, sigma=sigma))
