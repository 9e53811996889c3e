"""Where a method fails: its scores on groups of like images.

The groups have fixed bounds, so that they mean the same in every data set.
"""

from typing import NamedTuple

import numpy as np

from flows.report.bootstrap import Estimate, margins, mean_of
from flows.report.comparison import Comparison
from flows.report.wording import TRAITS


class Part(NamedTuple):
    """The images of one group."""

    label: str
    images: int
    estimates: dict[tuple[str, str], Estimate]  # by method and metric


def breakdown_of(comparison: Comparison) -> dict[str, list[Part]]:
    """By trait, the groups that have an image, under the comparison's light."""
    keys = [(row.method, metric) for row in comparison.main_rows for metric in comparison.compared]
    if not keys:
        return {}
    scores, sample = np.stack([comparison.per_image(*key) for key in keys], 1), comparison.sample
    parts: dict[str, list[Part]] = {}
    for name, values in sample.traits.items():
        trait = TRAITS[name]
        groups = np.digitize(values, np.array(trait.bounds, values.dtype))
        for group in np.unique(groups[known := np.isfinite(values)]).tolist():
            own = scores[known & (groups == group)]
            estimates = {
                key: Estimate.around(mean, margin)
                for key, mean, margin in zip(keys, mean_of(own), margins(own).T, strict=True)
                if np.isfinite(mean)
            }
            parts.setdefault(name, []).append(Part(trait.groups[group], len(own), estimates))
    return parts
