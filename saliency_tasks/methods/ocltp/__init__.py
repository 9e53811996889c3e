"""OC-LTP: local ternary patterns on opposing colour pairs, per superpixel, reduced by FastMap.

Ndayikengurukiye and Mignotte, "Salient object detection by LTP texture characterization on
opposing color pairs under SLICO superpixel constraint", Journal of Imaging 2022.

Departs from the paper, whose text alone does not give its figures:
- A centre weight multiplies each space's map before the fusion. `centre_weight=0` turns it off.
- Each pair has a FastMap of its own, and a space's map is their mean. `embedding="concatenated"`
  gives the paper's single FastMap of the joined histograms.
- Neighbours are the nearest pixels, not interpolated, and all spaces share one set of superpixels.
"""

from typing import Annotated

from annotated_types import Ge, Le, MinLen

from saliency_tasks.colour import Space
from saliency_tasks.methods.ocltp.embedding import Embedding, draw_space, fuse, space_saliency
from saliency_tasks.methods.ocltp.pairs import choose_pairs, pair_names
from saliency_tasks.methods.ocltp.texture import CODES, texture_histograms, texture_maps
from saliency_tasks.stage import Stage
from saliency_tasks.superpixels import SuperpixelCount
from saliency_tasks.superpixels import superpixels as superpixel_stage

__all__ = ["build", "pair_names", "texture_histograms", "texture_maps"]


def build(
    image: Stage,
    *,
    superpixels: SuperpixelCount = 100,
    spaces: Annotated[tuple[Space, ...], MinLen(1)] = ("rgb", "hsl", "luv", "cmy"),
    pairs: tuple[str, ...] = (),
    bins: Annotated[int, Ge(2), Le(CODES)] = 75,
    centre_weight: Annotated[float, Ge(0), Le(100)] = 6.67,
    embedding: Embedding = "per_pair",
) -> Stage:
    """One stage for the superpixels, one for each colour space, and their fusion.

    Args:
        superpixels: About how many.
        spaces: The colour spaces to fuse, in any order.
        pairs: Channel pairs by their letters: "rg" has the centre in red and the neighbours in
            green. Each space uses those that it has. By default it uses all nine.
        bins: The 243 codes are merged into this many.
        centre_weight: k in exp(-k r²), where r is a superpixel's distance from the centre in
            units of the height and width.
        embedding: One FastMap for each pair, or one for all of a space's pairs.
    """
    labels = superpixel_stage(image, superpixels)
    vectors = [
        Stage(
            f"ocltp.{space}",
            space_saliency,
            (image, labels),
            {"space": space, "pairs": chosen, "bins": bins, "embedding": embedding},
            view=draw_space,
        )
        for space, chosen in choose_pairs(spaces, pairs).items()
    ]
    return Stage("ocltp", fuse, (labels, *vectors), {"centre_weight": float(centre_weight)})
