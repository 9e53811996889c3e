"""SDDLC's last stage."""

from saliency_tasks.arrays import Array, Image, Map
from saliency_tasks.features.priors import location_prior
from saliency_tasks.methods.sddlc.cues import enclosure, enlarged_map, stretched_lab
from saliency_tasks.methods.sddlc.growing import grow_regions


def fuse(
    image: Image, invariant: Array, warmth: Array, *, location_sigma: float, grow: bool
) -> Map:
    """Multiply the cues and grow regions from the product.

    The paper divides the product by its sum, which the final stretch would undo.
    """
    saliency = enclosure(invariant) * warmth * location_prior(warmth.shape, sigma=location_sigma)
    if grow:
        saliency = grow_regions(saliency, stretched_lab(image), invariant)
    return enlarged_map(saliency, image)
